"""One thing that is wrong."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Place:
    """A second line that takes part: the other side of a race, or where an unwritten value is used."""

    role: str
    file: str
    line: int
    source: str = ""
    block: Triple | None = None
    thread: Triple | None = None


@dataclass(frozen=True)
class Finding:
    """The first case of a fault. ``count`` is how many were folded into it."""

    kind: str
    severity: Literal["error", "warning"]
    file: str
    line: int
    cause: str
    hint: str = ""
    source: str = ""
    count: int = 1
    kernel: str | None = None
    block: Triple | None = None
    thread: Triple | None = None
    buffer: str | None = None
    element: int | None = None
    other: Place | None = None

    @property
    def message(self) -> str:
        return f"{self.cause}; hint: {self.hint}" if self.hint else self.cause

    def as_json(self) -> dict[str, Any]:
        return {
            **dict.fromkeys(("kind", "severity", "file", "line")),
            "message": self.message,
            **asdict(self),
        }

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.severity}: {self.kind}: {self.message}"


def fold(table: dict[object, Finding], finding: Finding) -> bool:
    """Add a finding, or count it as a repeat. Returns whether it was new."""
    lines = {(finding.file, finding.line)}
    if finding.other and finding.kind in ("race", "barrier-divergence"):
        lines.add((finding.other.file, finding.other.line))
    key = finding.kind, finding.severity, frozenset(lines), finding.buffer
    kept = table.get(key)
    table[key] = replace(kept, count=kept.count + finding.count) if kept else finding
    return kept is None
