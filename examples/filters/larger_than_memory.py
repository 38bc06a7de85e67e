"""Blur an array that need not fit in memory, a chunk at a time, with dask's map_overlap.

Usage: python larger_than_memory.py IN.npy OUT.npy [--sigma 2] [--chunk 256] [--gpu]
--gpu sends each chunk through the GPU, and needs CuPy.
"""

import argparse
import functools
from pathlib import Path

import dask.array as da
import numpy as np

import halotile as ht


class NpyFile:
    """Maps its file for one read or write at a time, so that no page stays in the process's memory."""

    def __init__(self, path: Path) -> None:
        array = np.load(path, mmap_mode="r")
        self.path, self.shape, self.ndim, self.dtype = path, array.shape, array.ndim, array.dtype

    def __getitem__(self, box):
        return np.array(np.load(self.path, mmap_mode="r")[box])

    def __setitem__(self, box, values) -> None:
        np.load(self.path, mmap_mode="r+")[box] = values


def blur_chunk(chunk: np.ndarray, sigma: float, radius: int, on_gpu: bool) -> np.ndarray:
    if not on_gpu:
        return ht.ndimage.gaussian_filter(chunk, sigma, radius=radius)
    import cupy

    return ht.ndimage.gaussian_filter(cupy.asarray(chunk), sigma, radius=radius).get()


def blurred(array: da.Array, sigma: float, on_gpu: bool = False) -> da.Array:
    """Each chunk borrows a halo of the filter's radius from its neighbours, and loses it afterwards."""
    radius = int(4 * sigma + 0.5)
    # dask refuses a halo that is longer than the axis. An axis of one chunk needs none.
    depth = tuple(
        min(radius, side) if count > 1 else 0
        for side, count in zip(array.shape, array.numblocks, strict=True)
    )
    blur = functools.partial(blur_chunk, sigma=sigma, radius=radius, on_gpu=on_gpu)
    # With no boundary from dask, the filter's own mode applies at the array's edges, as it does to the whole.
    return array.map_overlap(
        blur, depth=depth, boundary="none", meta=np.empty((0,) * array.ndim, array.dtype)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="a .npy file of any rank")
    parser.add_argument("target", type=Path, help="the .npy file to make")
    parser.add_argument("--sigma", type=float, default=2, help="of the Gaussian, in samples")
    parser.add_argument("--chunk", type=int, default=256, help="a chunk's side")
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    if arguments.target.exists():
        parser.error(f"{arguments.target} exists; name a new file")

    source = NpyFile(arguments.source)
    result = blurred(da.from_array(source, arguments.chunk), arguments.sigma, arguments.gpu)
    np.lib.format.open_memmap(arguments.target, "w+", source.dtype, source.shape)
    # halotile uses all cores on each chunk. A second worker reads and writes meanwhile.
    result.store(NpyFile(arguments.target), lock=False, scheduler="threads", num_workers=2)
    print(f"Blurred {source.dtype} {source.shape} in {result.npartitions} chunks into {arguments.target}")


if __name__ == "__main__":
    main()
