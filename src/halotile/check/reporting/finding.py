"""One thing that is wrong."""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

Triple = tuple[int, int, int]
_ACCEPTANCE = re.compile(r"(?://|/\*|#).*?\bhalotile:\s*accept\b([\w\s,-]*)")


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
        cause = self.cause.replace("\n", "; ")
        return f"{cause}; hint: {self.hint}" if self.hint else cause

    def as_json(self) -> dict[str, Any]:
        return {
            **dict.fromkeys(("kind", "severity", "file", "line")),
            "message": self.message,
            **asdict(self),
        }

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.severity}: {self.kind}: {self.message}"


class Findings:
    """Repeats are folded, and those that a comment accepts are only counted."""

    def __init__(self) -> None:
        self._kept: dict[object, Finding] = {}
        self._accepted: set[object] = set()
        self._stand_ins: dict[object, Finding] = {}  # The warnings for errors that are not confirmed.
        self.has_errors = False

    @property
    def accepted(self) -> int:
        return len(self._accepted)

    def has(self, finding: Finding) -> bool:
        return _key(finding, finding.severity) in self._kept

    def add(self, finding: Finding, stand_in: Finding | None = None) -> bool:
        """Returns whether it was new. A ``stand_in`` is reported in its place, unless `confirm` follows."""
        key = _key(finding, finding.severity)
        if _is_accepted(finding):
            self._accepted.add(_key(finding, "error"))
            return False
        kept = self._kept.get(key)
        self._kept[key] = replace(kept, count=kept.count + finding.count) if kept else finding
        if stand_in and (kept is None or key in self._stand_ins):
            self._stand_ins.setdefault(key, stand_in)
        else:
            self._stand_ins.pop(key, None)
            self.has_errors |= finding.severity == "error"
        return kept is None

    def confirm(self) -> None:
        self.has_errors |= bool(self._stand_ins)
        self._stand_ins.clear()

    def in_order(self) -> list[Finding]:
        """Errors first. A warning that only repeats one of them is left out."""
        kept = self._kept | {
            key: replace(warning, count=self._kept[key].count) for key, warning in self._stand_ins.items()
        }
        errors = {key: finding for key, finding in kept.items() if finding.severity == "error"}
        return [*errors.values(), *(each for each in kept.values() if _key(each, "error") not in errors)]


def _key(finding: Finding, severity: str) -> object:
    lines = {(finding.file, finding.line)}
    if finding.other and finding.kind in ("race", "barrier-divergence"):
        lines.add((finding.other.file, finding.other.line))
    return finding.kind, severity, frozenset(lines), finding.buffer


def _is_accepted(finding: Finding) -> bool:
    """By ``// halotile: accept race`` on either of its lines."""
    for source in (finding.source, finding.other.source if finding.other else ""):
        if (comment := _ACCEPTANCE.search(source)) and finding.kind in re.split(r"[\s,]+", comment[1]):
            return True
    return False
