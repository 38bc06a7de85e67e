"""Work and memory stay in proportion to the result, or the call is refused."""

import tracemalloc

import numpy as np
import pytest
from support.depthwise import assert_matches, operands

import halotile as ht


@pytest.mark.parametrize("length", [0, 5])
def test_padding_costs_no_more_than_its_outputs(length):
    """As sums, these would be 10^12 products."""
    x, weight, bias = np.ones((1, 2, length), "f4"), np.ones((2, 50_000), "f4"), np.float32([1, 2])
    tracemalloc.start()
    y = ht.depthwise_conv1d(x, weight, bias, padding=5_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * y.nbytes
    assert (y[0, :, :4_900_000] == bias[:, None]).all()
    assert (y - bias[:, None]).sum(dtype=float) == 2 * length * 50_000


@pytest.mark.parametrize(("stride", "padding"), [(1, (9, 0)), (2, (30, 41)), (7, (11, 20)), (50, (60, 100))])
def test_outputs_beside_the_padding(stride, padding):
    inputs = operands((2, 3, 20), 3, "float32")
    options = {"stride": stride, "padding": padding, "activation": "silu"}
    assert_matches(ht.depthwise_conv1d(*inputs, **options), *inputs, **options)


def test_lags_with_no_overlap_cost_no_products():
    x = np.ones(100_000, "f4")
    y = ht.signal.correlate(x, x, method="direct", lags=(99_999, 30_000_000))
    assert y[0] == 1
    assert not y[1:].any()


@pytest.mark.parametrize("method", ["features", "gram"])
def test_pooling_an_endless_padding_is_refused(method):
    with pytest.raises(ht.ArgumentValueError, match="nearly all padding"):
        getattr(ht.RandomConv2d(3, 8, padding=2**24), method)(np.ones((1, 3, 8, 8), "f4"))
