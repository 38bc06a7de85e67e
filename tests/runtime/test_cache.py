import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest

from halotile.runtime import cache, nvrtc
from halotile.runtime.sources import KernelSource

SOURCE = KernelSource(
    "fill.cuh",
    '#include "value.cuh"\n__global__ void fill(int* y) { *y = VALUE; }',
    "fill",
    (("value.cuh", "#define VALUE 1"),),
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HALOTILE_CACHE_DIR", str(tmp_path / "cache dir"))
    return tmp_path / "cache dir"


def test_an_entry_is_built_once():
    assert cache.fetch("key", lambda: b"first") == b"first"
    assert cache.fetch("key", lambda: b"second") == b"first"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache.fetch("key", lambda: b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.fetch("key", lambda: b"second") == b"second"
    assert cache.fetch("key", lambda: b"third") == b"second"


def test_an_unusable_folder_costs_only_time(folder):
    folder.write_text("a file where the folder should be")
    assert cache.fetch("key", lambda: b"built") == b"built"
    assert not cache.is_writable()


def test_concurrent_writers_leave_one_whole_entry(folder):
    payload = bytes(range(256)) * 4000
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cache.fetch("key", lambda: payload), range(64))) == {payload}
    assert len(list(folder.iterdir())) == 1


def test_kernels_are_keyed_on_headers_architecture_and_compiler(monkeypatch):
    first = nvrtc.compile_cached(SOURCE, "sm_90")
    assert nvrtc.compile_cached(SOURCE, "sm_90") == first
    assert cache.usage()[0] == 1
    changed = dataclasses.replace(SOURCE, headers=(("value.cuh", "#define VALUE 2"),))
    assert nvrtc.compile_cached(changed, "sm_90").code != first.code
    assert nvrtc.compile_cached(SOURCE, "sm_86").code != first.code
    newer = dataclasses.replace(nvrtc.compiler(), fingerprint=("newer",))
    monkeypatch.setattr(nvrtc, "compiler", lambda: newer)
    nvrtc.compile_cached(SOURCE, "sm_90")
    assert cache.usage()[0] == 4


def test_a_compile_error_carries_the_log():
    with pytest.raises(nvrtc.CompileError, match='"VALUE" is undefined'):
        nvrtc.compile_cached(dataclasses.replace(SOURCE, headers=(("value.cuh", ""),)), "sm_90")


@pytest.mark.parametrize(
    ("variable", "inside"), [("HALOTILE_CACHE_DIR", "kept"), ("XDG_CACHE_HOME", "kept/halotile")]
)
def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, variable, inside):
    monkeypatch.delenv("HALOTILE_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, "~/kept")
    assert cache.directory() == tmp_path / inside
