"""The CPU's two te programs. Rates, lengths and taps are all given at the call."""

import functools

from halotile import te
from halotile.ops.resample.cpu_blocks import Array
from halotile.ops.resample.problem import Rates
from halotile.runtime import jit
from halotile.runtime.dtypes import DType
from halotile.te.executable import Executable
from halotile.te.loops import Program
from halotile.te.lowering import lower_program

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


def sizes_of(rates: Rates, length: int) -> tuple[int, ...]:
    """For ``_terms``. Sizes can't be negative, so the offset comes in two parts."""
    whole, phase = divmod(rates.offset, rates.up)
    return rates.up, rates.down, min(rates.terms, length), phase, max(whole, 0), max(-whole, 0)


@functools.cache
def terms(dtype: DType) -> te.Function:
    return te.Function(_terms(dtype, dtype, dtype))


@functools.cache
def terms_for_a_plan(x: DType, h: DType, y: DType) -> Executable:
    return Executable(_terms(x, h, y))


def _terms(x_type: DType, h_type: DType, dtype: DType) -> Program:
    """Each output from exactly its own terms, with nothing beyond the signal. It takes x, h, y and sizes."""
    slow, fast, length, outputs, taps = map(te.var, ("slow", "fast", "length", "outputs", "taps"))
    sizes = up, down, count, phase, ahead, behind = [
        te.var(name) for name in ("up", "down", "count", "phase", "ahead", "behind")
    ]
    x, h = te.placeholder((slow, fast, length), x_type, "x"), te.placeholder((taps,), h_type, "h")

    def output(a: te.Expr, b: te.Expr, m: te.Expr) -> te.Expr:
        term, position = te.reduce_axis((0, count), "term"), m * down + phase
        latest = position // up + ahead - behind
        beyond = te.max(latest - (length - 1), 0)  # Terms that would lie past the end.
        k, i = position % up + (beyond + term) * up, latest - beyond - term
        return te.sum(x[a, b, i].astype(dtype) * h[k].astype(dtype), term, te.all(k < taps, i >= 0))

    y = te.compute((slow, fast, outputs), output, "y")
    return lower_program(te.create_schedule(y.op), [x, h, y, *sizes], "llvm", "resample_terms")
