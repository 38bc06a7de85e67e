"""The planner's arguments."""

import contextlib
import dataclasses

from halotile.errors import UnavailableError
from halotile.runtime import cuda
from halotile.runtime.gpus import KNOWN_GPUS, Gpu, find_gpu
from halotile.runtime.integers import count

GpuLike = str | Gpu | None
_MAX_SMS = 100_000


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
