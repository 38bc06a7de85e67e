"""What a benchmark row is, and what measuring one gives."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from halotile.errors import HalotileError


class WrongResultError(HalotileError):
    """A result failed its check against float64, so its time would mean nothing."""


def relative_error(actual: Any, expected: Any) -> float:
    """The largest error over the reference's largest magnitude. NaN if any element is."""
    return float(abs(actual - expected).max() / abs(expected).max())


def checked_error(name: str, actual: Any, expected: Any, bound: float) -> float:
    """The relative error, once it is found under the bound."""
    if not (error := relative_error(actual, expected)) < bound:
        raise WrongResultError(f"{name} has a relative error of {error:g}, and the bound is {bound:g}")
    return error


@dataclass(frozen=True)
class Target:
    """At most ``ratio`` times the floor, or at least ``ratio`` times as fast as the best peer.

    Against "seconds", ``ratio`` is the most seconds. With ``by_calls``, calls back to back are judged.
    """

    ratio: float
    against: Literal["floor", "peer", "seconds"] = "floor"
    by_calls: bool = False

    def __str__(self) -> str:
        if self.against == "peer" and self.ratio < 1:
            return f"{1 / self.ratio:g}x peer"
        return f"{self.ratio:g}" + {"floor": "x floor", "peer": "x faster", "seconds": " s"}[self.against]


@dataclass
class Result:
    """Times are medians, in microseconds."""

    halotile: float
    floor: float | None = None
    calls: float | None = None  # halotile again, as calls back to back in place of a graph's replay.
    error: float | None = None  # The largest error over the reference's largest magnitude.
    peers: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # Peers that could not take part, with the reason.
    memory: int | None = None  # Peak bytes, for a row that measures them.

    @property
    def best_peer(self) -> tuple[str, float] | None:
        return min(self.peers.items(), key=lambda peer: peer[1], default=None)

    @contextlib.contextmanager
    def trying(self, peer: str) -> Iterator[None]:
        """Whatever a peer refuses or trips over, the rest of the row still counts."""
        try:
            yield
        except ImportError:
            self.skipped[peer] = "not installed"
        except Exception as error:
            self.skipped[peer] = (str(error).strip() or repr(error)).splitlines()[0][:200]

    def judged(self, target: Target | None) -> float:
        return self.calls if target and target.by_calls and self.calls else self.halotile

    def meets(self, target: Target | None) -> bool | None:
        time = self.judged(target)
        if target and target.against == "floor" and self.floor:
            return time <= target.ratio * self.floor
        if target and target.against == "peer" and self.best_peer:
            return time * target.ratio <= self.best_peer[1]
        return time <= target.ratio * 1e6 if target and target.against == "seconds" else None


@dataclass(frozen=True)
class Row:
    name: str
    description: str
    device: Literal["gpu", "cpu"]
    target: Target | None
    measure: Callable[[], Result]
    rehearse: Callable[[], object] | None = None  # Compiles the row's kernels. Another process may call it.


@dataclass(frozen=True)
class Measured:
    group: str
    row: Row
    result: Result

    def as_json(self) -> dict[str, Any]:
        row = self.row
        return {
            "group": self.group,
            "name": row.name,
            "description": row.description,
            "device": row.device,
            **asdict(self.result),
            "target": asdict(row.target) if row.target else None,
            "met": self.result.meets(row.target),
        }
