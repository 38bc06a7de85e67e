"""What an operation is made of, how a call of it runs, and the bridges to torch and JAX."""

from halotile.primitives.arrays import Arrays
from halotile.primitives.primitive import Primitive

__all__ = ["Arrays", "Primitive"]
