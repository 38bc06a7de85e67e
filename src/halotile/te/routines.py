"""Small proved programs that are called many times, on pieces of arrays, from a ``Script``."""

from collections.abc import Sequence

from halotile.runtime import jit
from halotile.runtime.scripts import STOP, Call, Piece, number
from halotile.te.expr import Expr
from halotile.te.lowering import lower_program
from halotile.te.proof import prove
from halotile.te.schedule import Schedule
from halotile.te.targets import llvm_source
from halotile.te.targets.addressing import Addressing
from halotile.te.tensor import Tensor


class Routine:
    """One kernel with no parallel loop. It is proved for all sizes at once, so a call is cheap to describe.

    Each array has a packing, as in ``packing_of``. A size that is no argument is some axis's whole extent.
    A call can't be stopped, so it must be short.
    """

    def __init__(
        self,
        schedule: Schedule,
        arguments: Sequence[Tensor | Expr],
        name: str,
        packings: Sequence[str],
        fuses: bool = True,
    ) -> None:
        program = lower_program(schedule, list(arguments), "llvm", name)
        (kernel,), is_proved = program.kernels, prove(program, {})
        assert is_proved
        assert not program.temporaries
        assert not llvm_source.parallel_loops(kernel)
        addressing = Addressing(program, packings)
        text = llvm_source.print_program(program, addressing, llvm_source.Style(fuses, is_brief=True))
        (self._function,) = jit.load(text, ["kernel0"])
        # Where each size is in the shapes, with the scalar arguments as one more shape.
        shapes = [array.shape for array in program.arrays]
        shapes.append(tuple(own._node for own in arguments if isinstance(own, Expr)))
        places = {size: (n, axis) for n, shape in enumerate(shapes) for axis, size in enumerate(shape)}
        self._sizes, self._strides = [places[size] for size in program.sizes], addressing.given

    def call(self, arrays: Sequence[Piece], scalars: Sequence[int] = ()) -> Call:
        """Nothing is checked: the caller answers for the pieces' types, packings and shapes."""
        shapes = [*(array.shape for array in arrays), scalars]
        words = [array.address for array in arrays]
        words += [number(shapes[n][axis]) for n, axis in self._sizes]
        words += [number(arrays[n].strides[axis]) for n, axis in self._strides]
        return Call(self._function, (*words, STOP))
