"""The CPU's code for the ends of rows: padded copies, strided lanes under a mask, and parts of vectors."""

import numpy as np
import pytest
from support import arrays

from halotile import te


def padded_rows(dtype, stride):
    """Every stride-th column, inside a frame whose top and left are given at the call."""
    rows, columns, height, width, top, left = map(
        te.var, ("rows", "columns", "height", "width", "top", "left")
    )
    x = te.placeholder((rows, columns), dtype, "x")

    def element(i, j):
        row, column = i - top, j * stride - left
        return te.if_then_else(te.all(row >= 0, row < rows, column >= 0, column < columns), x[row, column], 0)

    y = te.compute((height, width), element, "y")
    s, (i, j) = te.create_schedule(y.op), y.op.axis
    vector, lane = s[y].split(j, 8)
    s[y].reorder(vector, i)
    s[y].vectorize(lane)
    return te.build(s, [x, y, top, left], target="llvm")


@pytest.mark.parametrize(
    ("dtype", "stride", "order"), [("float32", 2, None), ("float16", 1, None), ("float64", 1, (1, 0))]
)
def test_a_padded_copy_of_any_size(dtype, stride, order):
    function, rng = padded_rows(dtype, stride), np.random.default_rng(0)
    for width in range(2, 26):
        rows, columns, height, top, left = map(int, rng.integers([2, 2, 2, 0, 0], [6, 40, 9, 10, 12]))
        x = arrays.random(rng, (rows, columns), dtype, order=order, offset=1, gaps=(1, 1))
        y = arrays.poisoned((height, width), dtype, order=order, offset=1, gaps=(1, 1))
        function(x, y, top, left)
        assert np.array_equal(
            y, np.pad(x, [(top, height), (left, stride * width)])[:height, ::stride][:, :width]
        )
        assert np.count_nonzero(~np.isnan(y.base)) == y.size, "wrote outside the result"
