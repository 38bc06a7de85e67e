"""The planner's arguments."""

import contextlib
import dataclasses
import operator
from typing import Any

from halotile.errors import ArgumentTypeError, ArgumentValueError, UnavailableError
from halotile.runtime import cuda
from halotile.runtime.gpus import KNOWN_GPUS, Gpu, find_gpu

GpuLike = str | Gpu | None
_MAX_SMS = 100_000


def count(name: str, value: Any, low: int, high: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name}={value!r} must be an integer") from None
    if not low <= number <= high:
        raise ArgumentValueError(f"{name}={number:,} must be from {low:,} to {high:,}")
    return number


def chosen_gpu(gpu: GpuLike, sms: int | None = None) -> Gpu:
    """By name; or with None, the GPU present, or else an H100.

    ``sms`` describes another of its architecture.
    """
    if gpu is None:
        with contextlib.suppress(UnavailableError, IndexError):
            gpu = cuda.query_gpus()[0]
    found = gpu if isinstance(gpu, Gpu) else KNOWN_GPUS["h100"] if gpu is None else find_gpu(gpu)
    if sms is None or sms == found.sms:
        return found
    return dataclasses.replace(found, name=f"GPU like the {found.name}", sms=count("sms", sms, 1, _MAX_SMS))
