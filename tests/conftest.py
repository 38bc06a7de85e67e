import os

import pytest
from hypothesis import HealthCheck, settings

# Several test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_ENABLE_X64", "true")

from support import backends

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    os.environ.setdefault("HALOTILE_CACHE_DIR", str(config.cache.mkdir("kernels")))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # The kernels differ little between architectures, so only marked tests repeat on a second one.
    items[:] = [
        i for i in items if "emulated-rtx3090" not in i.name or i.get_closest_marker("each_architecture")
    ]
    for item in items:
        if item.get_closest_marker("huge"):
            item.add_marker(pytest.mark.xdist_group("huge"))  # One at a time, or they don't fit.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not backends.has_gpu():
        pytest.skip("no GPU")


@pytest.fixture(params=backends.parameters(backends.DEVICES))
def device(request):
    """One framework for each place that an operation can run: for tests of values."""
    return backends.get(request.param)


@pytest.fixture(params=backends.parameters(backends.FRAMEWORKS))
def framework(request):
    """Every kind of array: for tests of how arrays go in and come out."""
    return backends.get(request.param)
