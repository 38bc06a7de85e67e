"""The rows of the group "filters": batches of signals, images, volumes and resampling."""

import math
from collections.abc import Iterator
from typing import Any

from halotile.bench.filters import cliffs
from halotile.bench.filters.job import Job, Shape
from halotile.bench.filters.measuring import cpu_row, gpu_row
from halotile.bench.model import Row, Target

AHEAD_OF_SCIPY, _NEAR_OPENCV = Target(3, "peer"), Target(1 / 1.5, "peer")
_IMAGE, _VOLUME = (4096, 4096), (384, 384, 384)
_CPU_IMAGE, _CPU_COLOUR, _CPU_VOLUME = (2048, 2048), (1080, 1920, 3), (128, 128, 128)


def _correlation(shape: Shape, taps: Shape, mode: str = "same", **options: Any) -> Job:
    return Job("signal.correlate", shape, taps, {"mode": mode, **options})


def _dense(shape: Shape, side: int) -> Job:
    return _correlation(shape, (side,) * len(shape))


def _reflected(shape: Shape, side: int) -> Job:
    return Job("ndimage.correlate", shape, (side,) * len(shape), {})


def _named(function: str, shape: Shape, dtype: str = "float32", **options: Any) -> Job:
    return Job(f"ndimage.{function}", shape, None, options, dtype)


def _resampling(shape: Shape, old_rate: int, new_rate: int) -> Job:
    common = math.gcd(old_rate, new_rate)
    options = {"up": new_rate // common, "down": old_rate // common, "axis": -1}
    return Job("signal.resample_poly", shape, None, options)


def _audio(clips: int, old_rate: int, new_rate: int) -> Job:
    """Of ten seconds each."""
    return _resampling((clips, 10 * old_rate), old_rate, new_rate)


GPU_JOBS: dict[str, tuple[Job, Target | None]] = {
    "signals": (_correlation((1000, 10_000), (1, 101), axis=-1), Target(2)),
    "short-signals": (_correlation((100_000, 100), (1, 9), axis=-1), Target(1.4)),
    "pairs": (_correlation((20_000, 512), (20_000, 512), "full", axis=-1), Target(2.5)),
    "columns-31": (_correlation((30_000, 384), (31, 1), axis=0), Target(1.4)),
    "columns-301": (_correlation((30_000, 384), (301, 1), axis=0), Target(4)),
    "stereo": (_correlation((5_000_000, 2), (255, 1), axis=0), Target(2)),
    "normalize": (_correlation((10**7,), (400,), "valid", normalize=True), Target(6)),
    "normalize-bank": (_correlation((1, 10**6), (64, 400), "valid", axis=-1, normalize=True), Target(8)),
    "normalize-image": (_correlation(_IMAGE, (31, 31), "valid", normalize=True), None),
    "image-3": (_dense(_IMAGE, 3), Target(1.1)),
    "image-7": (_dense(_IMAGE, 7), Target(1.3)),
    "image-15": (_dense(_IMAGE, 15), Target(3.2)),
    "image-31": (_dense(_IMAGE, 31), Target(3, "peer")),
    "image-127": (_dense(_IMAGE, 127), Target(3, "peer")),
    "volume-3": (_dense(_VOLUME, 3), Target(1.3)),
    "volume-7": (_dense(_VOLUME, 7), Target(5)),
    "volume-31": (_dense(_VOLUME, 31), Target(2, "peer")),
    "reflect-image-3": (_reflected(_IMAGE, 3), Target(1.1)),
    "reflect-image-7": (_reflected(_IMAGE, 7), Target(1.3)),
    "reflect-image-15": (_reflected(_IMAGE, 15), Target(3.2)),
    "reflect-volume-3": (_reflected(_VOLUME, 3), Target(1.3)),
    "reflect-volume-7": (_reflected(_VOLUME, 7), Target(5)),
    "gaussian-image-1": (_named("gaussian_filter", _IMAGE, sigma=1), Target(1.2)),
    "gaussian-image-4": (_named("gaussian_filter", _IMAGE, sigma=4), Target(2)),
    "gaussian-image-16": (_named("gaussian_filter", _IMAGE, sigma=16), Target(4.5)),
    "gaussian-volume-1": (_named("gaussian_filter", _VOLUME, sigma=1), Target(2.2)),
    "gaussian-volume-4": (_named("gaussian_filter", _VOLUME, sigma=4), Target(3.5)),
    "uniform-image-31": (_named("uniform_filter", _IMAGE, size=31), Target(2)),
    "resample-48-16": (_audio(64, 48_000, 16_000), Target(1.5)),
    "resample-16-48": (_audio(64, 16_000, 48_000), Target(1.5)),
    "resample-44-16": (_audio(64, 44_100, 16_000), Target(2.5)),
    "resample-44-48": (_audio(64, 44_100, 48_000), Target(2.5)),
    "resample-down-10": (_resampling((3 * 10**7,), 10, 1), Target(1.6)),
}
# OpenCV has these too.
CPU_IMAGE_JOBS = {
    "image-3": _reflected(_CPU_IMAGE, 3),
    "image-7": _reflected(_CPU_IMAGE, 7),
    "image-15": _dense(_CPU_IMAGE, 15),
    "image-63": _dense(_CPU_IMAGE, 63),
    "gaussian-image-1": _named("gaussian_filter", _CPU_IMAGE, sigma=1),
    "gaussian-image-4": _named("gaussian_filter", _CPU_IMAGE, sigma=4),
    "gaussian-image-16": _named("gaussian_filter", _CPU_IMAGE, sigma=16),
    "gaussian-colour-2": _named("gaussian_filter", _CPU_COLOUR, "uint8", sigma=2, axes=(0, 1)),
    "uniform-image-31": _named("uniform_filter", _CPU_IMAGE, size=31),
    "sobel": _named("sobel", _CPU_IMAGE, axis=1),
    "laplace": _named("laplace", _CPU_IMAGE),
}
CPU_OTHER_JOBS = {
    "volume-3": _reflected(_CPU_VOLUME, 3),
    "volume-7": _dense(_CPU_VOLUME, 7),
    "volume-31": _dense(_CPU_VOLUME, 31),
    "gaussian-volume-2": _named("gaussian_filter", _CPU_VOLUME, sigma=2),
    "resample-48-16": _audio(8, 48_000, 16_000),
    "resample-16-48": _audio(8, 16_000, 48_000),
    "resample-44-16": _audio(8, 44_100, 16_000),
    "resample-44-48": _audio(8, 44_100, 48_000),
    "resample-down-10": _resampling((4 * 10**6,), 10, 1),
}


def rows(with_peers: bool = True) -> Iterator[Row]:
    for name, (job, target) in GPU_JOBS.items():
        yield gpu_row(name, job, target, ("CuPy", "torch", "torchaudio") if with_peers else ())
    for name, job in (CPU_IMAGE_JOBS | CPU_OTHER_JOBS).items():
        yield cpu_row(f"cpu-{name}", job, AHEAD_OF_SCIPY, ("SciPy",) if with_peers else ())
        if with_peers and name in CPU_IMAGE_JOBS:
            yield cpu_row(f"cpu-{name}-opencv", job, _NEAR_OPENCV, ("OpenCV",))
    yield from cliffs.rows(with_peers)
