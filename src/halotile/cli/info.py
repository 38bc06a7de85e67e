"""``halotile info``."""

import platform
from collections.abc import Callable, Iterator
from importlib import metadata, util

import halotile as ht
from halotile.bench.suite import cpu_name
from halotile.check.compiling import nvcc
from halotile.check.machine import native
from halotile.runtime import cache, cuda, nvrtc
from halotile.runtime.gpus import OLDEST_CAPABILITY


def info() -> None:
    """Show the GPU, the compiler and the cache, and what is missing."""
    sections: dict[str, Callable[[], Iterator[str]]] = {
        "halotile": _versions,
        "CPU": _cpu,
        "GPU": _gpus,
        "compiler": _compiler,
        "checker": _checker,
        "cache": _cache,
        "frameworks": _frameworks,
        "plots": _plots,
    }
    for title, describe in sections.items():
        try:
            lines = list(describe())
        except ht.HalotileError as error:
            lines = [f"unavailable: {error}"]
        for index, line in enumerate(lines):
            print(f"{'' if index else title:<12}{line}")


def _versions() -> Iterator[str]:
    yield f"{ht.__version__} on Python {platform.python_version()}"


def _cpu() -> Iterator[str]:
    yield f"{cpu_name()}, {ht.get_num_threads()} threads"


def _gpus() -> Iterator[str]:
    for ordinal, gpu in enumerate(cuda.query_gpus()):
        warning = " (too old: sm_80 or later is needed)" if gpu.capability < OLDEST_CAPABILITY else ""
        yield f"cuda:{ordinal} {gpu.name}, {gpu.arch}, {gpu.sms} SMs, {gpu.memory / 2**30:.0f} GiB{warning}"
    yield "driver for CUDA {}.{}".format(*cuda.driver_version())


def _compiler() -> Iterator[str]:
    found = nvrtc.compiler()
    yield "NVRTC {}.{} at {}".format(*found.version, found.library)


def _checker() -> Iterator[str]:
    native.library()
    yield f"nvcc at {nvcc.toolkit().nvcc}, with {native.host_compiler()[0]}"


def _cache() -> Iterator[str]:
    entries, size = cache.usage()
    state = "" if cache.is_writable() else "; not writable, so set HALOTILE_CACHE_DIR to keep compiled code"
    yield f"{cache.directory()}: {entries} entries, {size / 1e6:.1f} MB{state}"


def _frameworks() -> Iterator[str]:
    providers = metadata.packages_distributions()
    yield ", ".join(
        f"{name} {metadata.version(providers[name][0]) if name in providers else 'not installed'}"
        for name in ("numpy", "torch", "cupy", "jax")
    )


def _plots() -> Iterator[str]:
    if util.find_spec("matplotlib") is None:
        raise ht.UnavailableError("install halotile with its extra [plot]")
    yield f"matplotlib {metadata.version('matplotlib')}"
