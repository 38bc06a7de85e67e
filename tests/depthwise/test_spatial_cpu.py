"""Images and volumes on the CPU."""

import pytest
from support import backends
from support.spatial import check_backward, check_forward, drawn

NUMPY = backends.get("numpy")


@pytest.mark.parametrize("seed", range(40))
def test_drawn_layers_in_numpy(seed):
    check_forward(NUMPY, drawn(seed))
    check_backward(NUMPY, drawn(seed))
    check_forward(NUMPY, drawn(seed, transposed=True), transposed=True)
