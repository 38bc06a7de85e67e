"""Values that the host has worked out, for a GPU's plan.

They travel in launches' arguments. So nothing waits for a copy, and a captured graph holds its own.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.plans import SCRATCH, Plan, Pointer
from halotile.runtime.sources import packaged_kernel
from halotile.runtime.structs import Struct

_FILE = "ops/common/constants.cuh"
_CAPACITIES = (1000, 8000)  # Words. A launch takes up to 32 KB of arguments, and is quicker up to 4 KB.
_THREADS = 64


def add_constants(plan: Plan, values: NDArray[Any]) -> Pointer:
    """Where they will be in scratch memory, in row-major order. Their type has 4 bytes or more."""
    target = SCRATCH.moved(plan.reserve(values.nbytes))
    for offset, launch in _launches(values.tobytes()):
        plan.add(launch, target.moved(offset))
    return target


@functools.lru_cache(maxsize=32)
def _launches(data: bytes) -> list[tuple[int, Launch]]:
    """Each with where it writes. Plans for many shapes share them, and so one copy of the values."""
    words, launches = np.frombuffer(data, np.uint32), []
    capacity = next((size for size in _CAPACITIES if len(words) <= size), _CAPACITIES[-1])
    kernel = packaged_kernel(_FILE, "write_constants", capacity)
    for first in range(0, len(words), capacity):
        part = words[first : first + capacity]
        constants = Struct(_FILE, "Constants", WORDS=capacity).type(count=len(part))
        ctypes.memmove(constants.words, part.ctypes.data, part.nbytes)
        launch = Launch(kernel, grids.covering(len(part), _THREADS), (_THREADS, 1, 1), 1, (constants,))
        launches.append((4 * first, launch))
    return launches
