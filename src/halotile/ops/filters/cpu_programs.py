"""The two te programs that every filter is made of: a window's sums, and a copy.

Neither knows of a boundary, a rank or a filter's size, so there are few variants.
"""

import functools
import operator
from typing import Any

import numpy as np

from halotile import te
from halotile.ops.depthwise.cpu_stages import rounded_up
from halotile.ops.filters.cpu_methods import SIGNS, Order
from halotile.ops.filters.cpu_tiles import ROWS, SLIDE, TAP_AXES, VECTORS, lanes_of
from halotile.runtime import dtypes
from halotile.te import nodes
from halotile.te.routines import Routine


@functools.cache
def window_sums(dtype: str, order: Order, finishes: bool) -> Routine:
    """Its arguments are those that ``_Sums`` adds for that order, with y as the last array.

    If it ``finishes``, it also takes a divisor and an addend, with a flag for each. A box has no addend.
    """
    own = _Sums(dtype)
    if order in SIGNS:
        own.add_pairs(is_symmetric=order is Order.SYMMETRIC)
    elif order is Order.BOX:
        own.add_box()
    elif order is Order.ANY:
        own.add_terms("single")  # In this order, LLVM spills fewer sums.
        own.add_terms("sliding", SLIDE)
    else:
        own.add_terms("single", skips_zeros=order is Order.SKIPPING)
    divisor = addend = None
    if finishes:
        divisor, divides = own.array("divisor", (1,), "dense"), own.scalar("divides")
    if finishes and order is not Order.BOX:
        addend, adds = own.array("addend", own.shape, "rows"), own.scalar("adds")

    def result(*at: te.Expr) -> te.Expr:
        z: te.Expr = functools.reduce(operator.add, [stage(*at) for stage in own.stages])
        z = te.if_then_else(adds > 0, z + addend(*at), z) if addend else z
        return te.if_then_else(divides > 0, z / divisor[0], z) if divisor and "float" in dtype else z

    y = te.compute(own.shape, result, "y")
    arrays, packings = zip(*own.inputs, (y, "rows"), strict=True)
    return Routine(own.schedule(y), [*arrays, *own.scalars], "window_sums", packings, order is Order.ANY)


class _Sums:
    """y is (planes, rows, columns), and a tile of it is summed in registers.

    The samples come as a view with more axes, for the taps. So any axes may have taps, at any dilation. That
    view has whole tiles, and so reaches further, into samples whose sums are thrown away.
    """

    def __init__(self, dtype: str) -> None:
        self.dtype, self.lanes = dtype, lanes_of(dtype)
        self.shape = planes, rows, columns = te.var("planes"), te.var("rows"), te.var("columns")
        self.held = planes, rounded_up(rows, ROWS), rounded_up(columns, VECTORS * self.lanes)
        self.inputs: list[tuple[te.Tensor, str]] = []  # With their packings.
        self.scalars: list[te.Expr] = []
        self.stages: list[te.Tensor] = []

    def array(self, name: str, shape: tuple[Any, ...], packing: str) -> te.Tensor:
        self.inputs.append((tensor := te.placeholder(shape, self.dtype, name), packing))
        return tensor

    def scalar(self, name: str) -> te.Expr:
        self.scalars.append(te.var(name))
        return self.scalars[-1]

    def add_terms(self, name: str, slide: int = 1, skips_zeros: bool = False) -> None:
        """The taps come ``slide`` at a time, a row apart, so that a vector of samples serves several."""
        (planes, rows, columns), taps = self.held, [te.var(f"{name}{n}") for n in range(TAP_AXES)]
        x = self.array(f"x_{name}", (planes, *taps, rows + slide - 1, columns), "rows")
        h = self.array(f"h_{name}", (planes, *taps, slide), "any")
        *ks, down = (te.reduce_axis((0, count), f"k{n}") for n, count in enumerate((*taps, slide)))

        def total(plane: te.Expr, row: te.Expr, column: te.Expr) -> te.Expr:
            tap = h(plane, *ks, down)
            return te.sum(
                x(plane, *ks, row + down, column) * tap, [*ks, down], tap != 0 if skips_zeros else None
            )

        self.stages.append(te.compute(self.held, total, name))

    def add_pairs(self, is_symmetric: bool) -> None:
        """The tap after the pairs comes first, with one sample. With a sign of 0, each term has just one."""
        (planes, rows, columns), pairs, rest = self.held, self.scalar("pairs"), self.scalar("rest")
        taps = pairs + 1 + rest
        x, h = self.array("x", (planes, taps, rows, columns), "rows"), self.array("h", (pairs + 1,), "dense")
        signs = self.array("signs", (2,), "dense")  # 0 for the first term, and then the pairs'.
        turn, down = te.reduce_axis((0, pairs + 1), "turn"), te.reduce_axis((0, 1), "down")
        k = te.if_then_else(turn == 0, pairs, turn - 1)

        def total(plane: te.Expr, *at: te.Expr) -> te.Expr:
            one, other = x(plane, k, *at), x(plane, taps - 1 - k, *at)
            if is_symmetric:  # The centre is a pair with half its tap, which rounds the same.
                return te.sum((one + other) * te.if_then_else(turn == 0, h[k] * 0.5, h[k]), [turn, down])
            return te.sum((one + signs[te.min(turn, 1)] * other) * h[k], [turn, down])

        self.stages.append(te.compute(self.held, total, "pairs"))

    def add_box(self) -> None:
        """Some samples, and then some sums of runs. Both are in one view, so that they share registers."""
        (planes, rows, columns), samples, runs = self.held, self.scalar("samples"), self.scalar("runs")
        x = self.array("x", (planes, samples + 1, 2, runs + 1, rows, columns), "rows")
        k, down = te.reduce_axis((0, samples + runs), "k"), te.reduce_axis((0, 1), "down")
        term = [te.if_then_else(k < samples, *places) for places in ((k, 0), (0, 1), (0, k - samples))]
        self.stages.append(
            te.compute(self.held, lambda plane, *at: te.sum(x(plane, *term, *at), [k, down]), "box")
        )

    def schedule(self, y: te.Tensor) -> te.Schedule:
        s = te.create_schedule(y.op)
        plane, row, column = y.op.axis
        _, tile, row, column = s[y].tile(row, column, ROWS, VECTORS * self.lanes)
        vector, lane = s[y].split(column, self.lanes)
        _in_registers(s[y], [row, vector], lane)
        for tensor in self.stages:
            stage, (plane, row, column), (*ks, down) = s[tensor], tensor.op.axis, tensor.op.reduce_axis
            stage.compute_at(s[y], tile)
            vector, lane = stage.split(column, self.lanes)
            # Going down one column of vectors at a time keeps few samples in registers.
            stage.reorder(plane, *ks, vector, row, down, lane)
            _in_registers(stage, [vector, row, down], lane)
        return s


def _in_registers(stage: te.Stage, unrolled: list[te.IterVar], lane: te.IterVar) -> None:
    for loop in unrolled:
        stage.unroll(loop)
    stage.vectorize(lane)


@functools.cache
def copy(source: str, through: str, target: str, is_adjacent: bool) -> Routine:
    """From x to y, which are (planes, rows, columns), by way of a third type."""
    shape = te.var("planes"), te.var("rows"), te.var("columns")
    x = te.placeholder(shape, source, "x")
    y = te.compute(shape, lambda *at: _cast(_cast(x(*at), through), target), "y")
    s = te.create_schedule(y.op)
    if is_adjacent:
        s[y].vectorize(s[y].split(y.op.axis[-1], lanes_of("float32"))[1])
    return Routine(s, [x, y], "copy", ["rows" if is_adjacent else "any"] * 2)


def _cast(value: te.Expr, name: str) -> te.Expr:
    """To an integer, a float truncates and then wraps."""
    given, wanted = dtypes.BY_NAME[value.dtype], dtypes.BY_NAME[name]
    if wanted.is_inexact or not given.is_inexact:
        return value.astype(name)
    if wanted is dtypes.INT64:
        return value.astype(name)
    if wanted.size == 8:
        return te.if_then_else(value < 0, value.astype("int64").astype(name), value.astype(name))
    # Few CPUs have that cast for vectors. But beside this much, a whole number is the low bits of a float.
    value = value.astype("float64") if 2 * wanted.size > given.size else value
    shifted = te.trunc(value) + 1.5 * 2 ** np.finfo(value.dtype).nmant
    bits = te.Expr(nodes.make("bitcast", dtypes.BY_NAME[value.dtype.replace("float", "int")], shifted._node))
    return (bits.astype("uint8") if wanted is dtypes.BOOL else bits).astype(name)
