"""The CPU's two kernels. Rates, lengths and taps are all given at the call."""

import functools

from halotile import te
from halotile.ops.resample.cpu_blocks import Array
from halotile.ops.resample.problem import Rates
from halotile.runtime import jit
from halotile.runtime.dtypes import DType
from halotile.runtime.native.code import Code, Kernel
from halotile.runtime.native.values import DOUBLE

TILE_ROWS, _TILE_VECTORS = 4, 2  # Of sums in registers: enough to hide the latency of a multiply-add.


def tile_columns(dtype: DType) -> int:
    return _TILE_VECTORS * jit.vector_bytes() // dtype.size


def multiply(dtype: DType, a: Array, b: Array, c: Array) -> None:
    """c = a @ b, over three batch axes. It reads vectors along b's rows, and single elements of a."""
    columns, tile = c.shape[-1], tile_columns(dtype)
    whole = columns - columns % tile  # A program that needs no masks is over twice as quick.
    if whole:
        _products(dtype, tile)(a, b[..., :whole], c[..., :whole])
    if whole < columns:
        _products(dtype, 1)(a, b[..., whole:], c[..., whole:])


@functools.cache
def _products(dtype: DType, multiple: int) -> te.Function:
    *batch, rows, depth, columns = map(te.var, ("p", "q", "g", "rows", "depth", "columns"))
    columns = columns * multiple
    a = te.placeholder((*batch, rows, depth), dtype, "a")
    b = te.placeholder((*batch, depth, columns), dtype, "b")
    j = te.reduce_axis((0, depth), "j")
    c = te.compute(
        (*batch, rows, columns), lambda p, q, g, m, n: te.sum(a[p, q, g, m, j] * b[p, q, g, j, n], j), "c"
    )
    s = te.create_schedule(c.op)
    *_, row, column = c.op.axis
    row_tile, column_tile, row, column = s[c].tile(row, column, TILE_ROWS, tile_columns(dtype))
    vector, lane = s[c].split(column, tile_columns(dtype) // _TILE_VECTORS)
    s[c].reorder(row_tile, column_tile, j, row, vector, lane)
    s[c].unroll(row)
    s[c].unroll(vector)
    s[c].vectorize(lane)
    return te.build(s, [a, b, c], "llvm", "resample_bands")


def sizes_of(rates: Rates) -> tuple[int, ...]:
    """For ``terms``. It can divide nothing negative, so the offset comes as samples and a phase."""
    return rates.up, rates.down, *divmod(rates.offset, rates.up)


@functools.cache
def terms(x_type: DType, h_type: DType, y_type: DType) -> Kernel:
    """Each output from exactly its own terms, with nothing beyond the signal.

    Its indices are products of sizes, so as a te program it would need a proof for every length and ratio.
    """
    code = Code()
    x, h = code.array("x", x_type.name, 3, False), code.array("h", h_type.name, 1, False)
    y, (up, down, ahead, phase) = code.array("y", y_type.name, 3, False), code.integers("sizes", 4)
    for *row, m in code.box(y.shape):
        position = m * down + phase
        latest = (position // up + ahead).at_most(x.shape[-1] - 1)
        first_tap = position - (latest - ahead) * up
        sample, total = code.variable(latest), code.variable(code.constant(DOUBLE, 0))
        for tap in code.range(first_tap, h.shape[0].at_most(first_tap + (latest + 1) * up), up):
            total.now += x.moved([*row, sample.now])[0].to(DOUBLE) * h.moved([tap])[0].to(DOUBLE)
            sample.now -= 1
        y.moved([*row, m])[0] = total.now.to(y.origin.element)
    return code.compile()
