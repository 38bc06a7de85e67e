"""The rows of the group "filter-census": calls that nobody tuned for, drawn from a seed."""

import functools
import math
import random
from collections.abc import Iterator
from typing import Any

from halotile.bench.census.layers import pick
from halotile.bench.filters.job import Job, Order, Shape
from halotile.bench.filters.measuring import cpu_row, gpu_row
from halotile.bench.filters.table import AHEAD_OF_SCIPY
from halotile.bench.model import Row, Target

GPU_ELEMENTS, CPU_ELEMENTS = 2**24, 2**20

# Every seed has each function this many times, and at these ranks. A rank is a number of filtered axes.
_RANKS = {
    "signal.correlate": (1, 1, 1, 1, 2, 2, 2, 3),
    "signal.convolve": (1, 1, 2, 3),
    "signal.fftconvolve": (1, 2, 3),
    "signal.oaconvolve": (1, 2),
    "signal.convolve2d": (2, 2),
    "signal.correlate2d": (2,),
    "signal.upfirdn": (1, 1),
    "signal.resample_poly": (1, 1, 1, 1),
    "ndimage.correlate": (2, 2, 3),
    "ndimage.convolve": (2, 3),
    "ndimage.correlate1d": (1, 1),
    "ndimage.convolve1d": (1,),
    "ndimage.gaussian_filter": (2, 2, 2, 3, 3),
    "ndimage.gaussian_filter1d": (1, 1),
    "ndimage.uniform_filter": (2, 2, 3),
    "ndimage.uniform_filter1d": (1,),
    "ndimage.sobel": (2, 3),
    "ndimage.laplace": (2,),
}
_UNBATCHED = ("signal.convolve2d", "signal.correlate2d", "ndimage.sobel")

# A value that is listed twice is drawn twice as often. The keys are ranks.
_BATCHES = {
    1: (1, 2, 3, 8, 64, 384, 1000, 20_000, 150_000),
    2: (1, 1, 1, 3, 4, 16, 200, 4000),
    3: (1, 1, 2, 3, 30),
}
_DIRECT_TAPS = {
    1: (2, 3, 5, 8, 13, 21, 32, 65, 151),
    2: (2, 3, 3, 4, 5, 5, 7, 9, 11, 16, 21),
    3: (2, 3, 3, 4, 5, 7),
}
_LONG_TAPS = {1: (100, 257, 1000, 4001, 30_000), 2: (13, 25, 40, 64, 101, 200), 3: (9, 12, 17, 32)}
_SIGMAS = (0.6, 1, 1.5, 2, 3, 5, 8, 12)
_RATIOS = (
    (1, 2),
    (2, 1),
    (1, 4),
    (4, 1),
    (2, 3),
    (3, 2),
    (5, 4),
    (1, 16),
    (147, 160),
    (160, 441),
    (320, 147),
)
_TAPS_A_PHASE = (2, 4, 9, 16, 32)
_DTYPES = ("float32", "float32", "float32", "float32", "float64", "complex64", "uint8", "int16")
_ORDERS: tuple[Order, ...] = ("C", "C", "C", "F", "cropped")
_BOUNDARIES = ("reflect", "reflect", "constant", "nearest", "mirror", "wrap")


def rows(seed: int = 0, with_peers: bool = True) -> Iterator[Row]:
    for n, job in enumerate(draw(seed)):
        yield gpu_row(f"filter-{n}", job, Target(1, "peer"), ("CuPy",) if with_peers else ())
    for n, job in enumerate(draw(seed, CPU_ELEMENTS)):
        yield cpu_row(f"cpu-filter-{n}", job, AHEAD_OF_SCIPY, ("SciPy",) if with_peers else ())


def draw(seed: int, elements: int = GPU_ELEMENTS) -> list[Job]:
    """Jobs whose x has about so many elements. The other draws are the same at any size."""
    generator = random.Random(seed)
    return [
        _draw_one(generator, function, rank, elements) for function in _RANKS for rank in _RANKS[function]
    ]


def _draw_one(generator: random.Random, function: str, rank: int, elements: int) -> Job:
    choose = functools.partial(pick, generator)
    is_resampling = function in ("signal.upfirdn", "signal.resample_poly")
    up, down = choose(_RATIOS) if is_resampling else (1, 1)
    batch = 1 if function in _UNBATCHED else choose(_BATCHES[rank])
    shape, axes = _draw_shape(generator, rank, batch, elements * min(up, down) // up)
    dtype = choose(_DTYPES)
    taps_dtype = dtype if dtype == "float64" else "float32"
    job = Job(function, shape, None, {}, dtype, taps_dtype, choose(_ORDERS))
    if is_resampling:
        taps = (choose(_TAPS_A_PHASE) * max(up, down) + 1,) if job.name == "upfirdn" else None
        return job._replace(taps=taps, options={"up": up, "down": down, "axis": axes[0]})
    return (_draw_signal if job.module == "signal" else _draw_image)(generator, job, axes)


def _draw_shape(generator: random.Random, rank: int, batch: int, elements: int) -> tuple[Shape, Shape]:
    """The shape, and the axes to filter. The batch is first, last, or in 1-D may be on both sides."""
    stretches = [2 ** (generator.random() - 0.5) for _ in range(rank)]
    multiple, place = pick(generator, (1, 1, 4, 16)), pick(generator, ("first", "first", "last", "around"))
    is_batched, batch = batch > 1, max(min(batch, elements // 16**rank), 1)
    scale = (elements / batch / math.prod(stretches)) ** (1 / rank)
    sides = tuple(max(round(scale * stretch / multiple), 1) * multiple for stretch in stretches)
    if not is_batched:
        return sides, tuple(range(rank))
    if place == "around" and rank == 1 and batch >= 8:
        inner = math.isqrt(batch)
        return (batch // inner, *sides, inner), (1,)
    if place == "first":
        return (batch, *sides), tuple(range(1, rank + 1))
    return (*sides, batch), tuple(range(rank))


def _draw_taps(generator: random.Random, job: Job, axes: Shape, sizes: Shape) -> Shape:
    """Mostly the same on each axis, and at most half of x's side."""
    drawn = [pick(generator, sizes) for _ in axes]
    by_axis = dict(zip(axes, drawn if generator.random() < 0.25 else drawn[:1] * len(axes), strict=True))
    return tuple(min(by_axis.get(axis, 1), max(side // 2, 1)) for axis, side in enumerate(job.shape))


def _draw_signal(generator: random.Random, job: Job, axes: Shape) -> Job:
    choose, rank = functools.partial(pick, generator), len(axes)
    options: dict[str, Any] = {"mode": choose(("same", "same", "full", "valid"))}
    if job.name.endswith("2d"):
        sizes, options["boundary"] = _DIRECT_TAPS[rank], choose(("fill", "symm", "wrap"))
    elif job.name in ("fftconvolve", "oaconvolve"):
        sizes = _LONG_TAPS[rank]
    else:
        sizes = _DIRECT_TAPS[rank] + _LONG_TAPS[rank]
    taps, has_many_filters = _draw_taps(generator, job, axes, sizes), generator.random() < 0.25
    if rank < len(job.shape):
        options["axes"] = axes
        if has_many_filters:
            taps = tuple(taps[axis] if axis in axes else side for axis, side in enumerate(job.shape))
    # Integers by integers are exact. A filter of bytes is rare, and fftconvolve's result is not integer.
    is_exact = job.dtype == "int16" and job.name not in ("fftconvolve", "oaconvolve")
    taps_dtype = job.dtype if is_exact or job.dtype == "complex64" else job.taps_dtype
    return job._replace(taps=taps, options=options, taps_dtype=taps_dtype)


def _draw_image(generator: random.Random, job: Job, axes: Shape) -> Job:
    choose, rank = functools.partial(pick, generator), len(axes)
    options: dict[str, Any] = {"mode": choose(_BOUNDARIES)}
    if options["mode"] == "constant":
        options["cval"] = choose((0, 1))
    if job.name.endswith("1d"):
        options["axis"] = axes[0]
    elif rank < len(job.shape) and job.name not in ("correlate", "convolve"):
        options["axes"] = axes

    match job.name.removesuffix("1d"):
        case "correlate" | "convolve":
            taps = _draw_taps(generator, job, axes, _DIRECT_TAPS[rank])
            if job.name.endswith("1d"):
                taps, options["origin"] = (taps[axes[0]],), choose((0, 0, -1))
            job = job._replace(taps=taps)
        case "gaussian_filter":
            options["sigma"], order = choose(_SIGMAS), choose((0, 0, 0, 1, 2))
            if order and not job.is_integer:
                options["order"] = order
        case "uniform_filter":
            options["size"] = choose(_DIRECT_TAPS[1])
        case name:
            if name == "sobel":
                options["axis"] = choose(axes)
            if job.dtype == "uint8":  # It has no room for a derivative's sign.
                job = job._replace(dtype="int16")
    return job._replace(options=options)
