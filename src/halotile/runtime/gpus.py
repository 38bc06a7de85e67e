"""The limits of a GPU, and a table of common ones."""

import re
from dataclasses import dataclass

from halotile.errors import ArgumentValueError

WARP = 32
MAX_THREADS_PER_BLOCK = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_PER_BLOCK = 48 * 1024  # More needs an opt-in, and must be dynamic.
OLDEST_CAPABILITY = (8, 0)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    sms: int
    threads_per_sm: int
    blocks_per_sm: int
    shared_per_sm: int
    memory: int

    @property
    def arch(self) -> str:
        return "sm_{}{}".format(*self.capability)

    @property
    def shared_per_block(self) -> int:
        """The most that one block can opt in to. The system keeps 1 KB of each block's share."""
        return self.shared_per_sm - 1024


_KB, _GB = 1024, 1024**3

# Limits for each architecture agree with cuda::arch_traits in NVIDIA's CCCL. SM counts and memory are the
# products' nominal ones (SXM boards for the A100, H100 and H200). A GPU that is present is queried instead.
KNOWN_GPUS = {
    "a100": Gpu("A100", (8, 0), 108, 2048, 32, 164 * _KB, 80 * _GB),
    "rtx3090": Gpu("RTX 3090", (8, 6), 82, 1536, 16, 100 * _KB, 24 * _GB),
    "rtx4090": Gpu("RTX 4090", (8, 9), 128, 1536, 24, 100 * _KB, 24 * _GB),
    "l40s": Gpu("L40S", (8, 9), 142, 1536, 24, 100 * _KB, 48 * _GB),
    "h100": Gpu("H100", (9, 0), 132, 2048, 32, 228 * _KB, 80 * _GB),
    "h200": Gpu("H200", (9, 0), 132, 2048, 32, 228 * _KB, 141 * _GB),
    "b200": Gpu("B200", (10, 0), 148, 2048, 32, 228 * _KB, 180 * _GB),
    "rtx5090": Gpu("RTX 5090", (12, 0), 170, 1536, 24, 100 * _KB, 32 * _GB),
}


def find_gpu(name: str) -> Gpu:
    """A table entry by name, in any case and with any spacing."""
    found = KNOWN_GPUS.get(re.sub(r"[\s_-]", "", str(name).lower()))
    if found is None:
        raise ArgumentValueError(f"gpu={name!r} is unknown; choose from {', '.join(KNOWN_GPUS)}")
    return found
