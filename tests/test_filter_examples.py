"""The programs in examples/filters."""

import re
import runpy
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import halotile as ht

EXAMPLES = Path(__file__).parents[1] / "examples" / "filters"


@pytest.fixture
def run(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


@pytest.mark.parametrize(
    ("shape", "dtype", "chunk"),
    [((37, 50, 43), "float32", 16), ((101, 3), "float32", 20), ((70, 65), "uint8", 4)],
    ids=["ragged chunks", "an axis shorter than the halo", "chunks smaller than the halo"],
)
def test_chunks_equal_the_whole(run, tmp_path, shape, dtype, chunk):
    pytest.importorskip("dask.array")
    whole = np.random.default_rng(0).uniform(0, 255, shape).astype(dtype)
    np.save(tmp_path / "in.npy", whole)
    run("larger_than_memory.py", tmp_path / "in.npy", tmp_path / "out.npy", "--sigma", 1.5, "--chunk", chunk)
    found = np.load(tmp_path / "out.npy")
    np.testing.assert_allclose(found, ht.ndimage.gaussian_filter(whole, 1.5), rtol=1e-6, strict=True)
    np.testing.assert_allclose(found, ndimage.gaussian_filter(whole, 1.5), rtol=1e-6, strict=True)


def test_only_some_chunks_are_in_memory_at_once(run, tmp_path):
    pytest.importorskip("dask.array")
    size = np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.float32, (20_000, 500)).nbytes
    run("larger_than_memory.py", tmp_path / "in.npy", tmp_path / "compiled.npy", "--chunk", 500)
    tracemalloc.start()
    try:
        run("larger_than_memory.py", tmp_path / "in.npy", tmp_path / "out.npy", "--chunk", 500)
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()


def test_a_file_is_never_overwritten(run, tmp_path):
    pytest.importorskip("dask.array")
    np.save(tmp_path / "in.npy", np.ones(9))
    with pytest.raises(SystemExit):
        run("larger_than_memory.py", tmp_path / "in.npy", tmp_path / "in.npy")
    assert np.load(tmp_path / "in.npy").all()


def test_the_photograph_is_restored_and_its_detail_found(run, tmp_path, capsys):
    run("restore_and_match.py", "--out", tmp_path / "picture.png", "--steps", 20)
    output = capsys.readouterr().out
    shaken, restored = map(float, re.findall(r"PSNR (\S+) dB", output))
    true_place, *_, found_place = re.findall(r"at (\(.*\))", output)
    assert restored > shaken + 3
    assert found_place == true_place
    assert (tmp_path / "picture.png").stat().st_size
