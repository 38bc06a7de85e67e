"""What a report says about speed."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

Triple = tuple[int, int, int]


class Request(NamedTuple):
    """One warp's access."""

    offsets: dict[int, int]  # Bytes into the array, by lane.
    size: int  # Bytes for each lane.


@dataclass(frozen=True)
class Cost:
    """Work that a line does needlessly. ``ratio`` is the work done over the least possible."""

    kind: Literal["uncoalesced", "bank-conflict", "divergence", "local-memory"]
    file: str
    line: int
    ratio: float
    cause: str
    hint: str
    source: str = ""
    kernel: str = ""
    buffer: str | None = None
    wasted: float = 0  # In cycles of an SM, roughly, over one launch. Costs are ranked by this.
    _worst: Request | None = field(default=None, repr=False, compare=False)

    @property
    def message(self) -> str:
        return f"{self.cause}; hint: {self.hint}"

    def as_json(self) -> dict[str, Any]:
        public = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "_worst"}
        return {**public, "message": self.message}

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: cost: {self.kind}: {self.message}"


@dataclass(frozen=True)
class Profile:
    """How one shape of launch sits on the GPU, and what limits it. Counts are for one launch."""

    kernel: str
    grid: Triple
    block: Triple
    launches: int  # With this shape.
    registers: int | None  # For each thread. None for PTX, where occupancy is then an upper bound.
    shared: int  # Bytes for each block.
    occupancy: float  # Of the warps that an SM can hold.
    limited_by: str
    waves: int
    balance: float  # The mean SM's load over the greatest. The rest is lost to the tail.
    bytes_read: int  # Of global memory, with each sector counted once.
    bytes_written: int
    sectors: int  # Of global memory, over all requests.
    passes: int  # Over shared memory's banks.
    flops: int
    instructions: int  # Issued to warps.
    bound: Literal["memory", "arithmetic", "instructions"]
    floor_seconds: float  # What that limit alone would take, at the GPU's peak rate.
    notes: tuple[str, ...]  # The same in words, with advice.
