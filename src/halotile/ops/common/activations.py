"""The activations that can be fused into a convolution. Each gives 0 for 0, and NaN for NaN."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from halotile.errors import ArgumentValueError
from halotile.runtime import shelter


class Activation(NamedTuple):
    functor: str  # In activations.cuh.
    formula: Callable[[Any, Any], Any]  # Takes the module ``te`` and an expression. Its slope is derived.

    def __call__(self, z: Any) -> Any:
        return self.formula(shelter.load("halotile.te"), z)


ACTIVATIONS = {
    "silu": Activation("Silu", lambda te, z: z * te.sigmoid(z)),
    "gelu": Activation("Gelu", lambda te, z: 0.5 * z * (1 + te.erf(z * math.sqrt(0.5)))),
    "relu": Activation("Relu", lambda te, z: te.if_then_else(z <= 0, 0, z)),
    "relu6": Activation("Relu6", lambda te, z: te.if_then_else(z <= 0, 0, te.if_then_else(z >= 6, 6, z))),
}
ACTIVATIONS["swish"] = ACTIVATIONS["silu"]


def activation_named(name: str | None) -> Activation | None:
    if name is not None and name not in ACTIVATIONS:
        raise ArgumentValueError(f"activation={name!r} must be None, {', '.join(map(repr, ACTIVATIONS))}")
    return ACTIVATIONS[name] if name else None
