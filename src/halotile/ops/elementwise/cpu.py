"""Elementwise functions on the CPU: a te program, blocked and threaded, or NumPy for a small input."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from halotile import te
from halotile.ops.elementwise import by_numpy
from halotile.ops.elementwise.problem import Operand, Problem, turning_axis
from halotile.ops.elementwise.tracing import Formula
from halotile.runtime import dtypes, jit
from halotile.runtime.device import Runner
from halotile.runtime.view import CPU, ArrayView, Form
from halotile.te import expr, nodes
from halotile.te.building import within_depth
from halotile.te.executable import Executable
from halotile.te.lowering import lower_program

_ELEMENTS_WORTH_A_COMPILE = 1 << 15
_CHUNK, _SIDE = 1 << 14, 64


def prepare(p: Problem) -> Runner:
    is_small = math.prod(p.shape) < _ELEMENTS_WORTH_A_COMPILE
    if is_small and by_numpy.matches_compiled_code(p.formula.result):
        run: Runner = functools.partial(_by_numpy, p)
    else:
        run = _bind(p)
    numbers = [operand.number for operand in p.inputs if operand.number is not None]

    def run_with_numbers(pointers: Sequence[int], stream: int) -> None:
        *arrays, result = pointers
        run([*arrays, *(number.ctypes.data for number in numbers), result], stream)

    return run_with_numbers


def _bind(p: Problem) -> Runner:
    """An input is declared in its own order, and without the last axis if it does not move along it."""
    across, turned = turning_axis(p, 16)
    last = len(p.shape) - 1
    order = [*(axis for axis in range(last) if axis != across), *[across] * bool(turned), last]
    own = [
        (*range(last - 1), last, last - 1)
        if n in turned
        else tuple(range(last + bool(o.strides[-1] and o.number is None)))
        for n, o in enumerate(p.inputs)
    ]

    def form(operand: Operand, axes: Sequence[int]) -> Form:
        shape, strides = (tuple(of[order[axis]] for axis in axes) for of in (p.shape, operand.strides))
        return Form(shape, strides, operand.dtype, CPU)

    with within_depth():
        forms = [*map(form, p.inputs, own), form(p.result, range(last + 1))]
        return _program(p.formula, len(p.shape), tuple(own), tuple(turned)).bind(forms, (), None)[0]


@functools.lru_cache(maxsize=256)
def _program(
    formula: Formula, rank: int, own_axes: tuple[tuple[int, ...], ...], turned: tuple[int, ...]
) -> Executable:
    sizes = [te.var(f"n{axis}") for axis in range(rank)]
    inputs = [
        te.placeholder([sizes[a] for a in axes], load.dtype, load.value.name)
        for load, axes in zip(formula.inputs, own_axes, strict=True)
    ]

    def element(*index: te.Expr) -> te.Expr:
        loads = (
            expr.node_of(tensor(*(index[a] for a in axes)))
            for tensor, axes in zip(inputs, own_axes, strict=True)
        )
        return te.Expr(nodes.substitute(formula.result, dict(zip(formula.inputs, loads, strict=True))))

    y = te.compute(sizes, element, "y")
    s, lanes = te.create_schedule(y.op), jit.vector_bytes() // 4
    if turned:
        *tiles, _, inner = s[y].tile(y.op.axis[-2], y.op.axis[-1], _SIDE, _SIDE)
        for source in (inputs[n] for n in turned if inputs[n] in y.op.input_tensors):
            tile = s.cache_read(source, "local", [y])
            s[tile].compute_at(s[y], tiles[1])
            s[tile].storage_align(
                tile.op.axis[-2], _SIDE, lanes
            )  # So that a column does not fall in one cache set.
            s[tile].vectorize(s[tile].split(tile.op.axis[-1], lanes)[1])
    else:
        *tiles, inner = s[y].split(y.op.axis[-1], _CHUNK)
    for loop in s[y].leaf_iter_vars[:rank]:
        s[y].parallel(loop)
    s[y].vectorize(s[y].split(inner, lanes)[1])
    return Executable(lower_program(s, [*inputs, y], "llvm", "elementwise"))


def _by_numpy(p: Problem, pointers: Sequence[int], stream: int) -> None:
    *inputs, result = (
        ArrayView(
            pointer, Form(p.shape, o.strides if o.number is None else (0,) * len(p.shape), o.dtype, CPU)
        ).numpy()
        for pointer, o in zip(pointers, (*p.inputs, p.result), strict=True)
    )
    loads = {
        load: dtypes.decode(stored, load.dtype).astype(by_numpy.held_type(load.dtype), copy=False)
        for load, stored in zip(p.formula.inputs, inputs, strict=True)
    }
    with np.errstate(all="ignore"):
        result[...] = dtypes.encode(by_numpy.evaluate(p.formula.result, loads), p.result.dtype)
