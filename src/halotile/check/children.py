"""Launches that kernels make. A child runs once its parent has ended, and its own children come next."""

import math
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from halotile.check.child_work import DeviceRuntime, Moment, Work
from halotile.check.launches import Call, Launched
from halotile.errors import UnjudgedError

if TYPE_CHECKING:
    from halotile.check.session import Machine, Session

_MAX_DEPTH = 4096  # A GPU has room for 2,048 unfinished launches, unless the program asks for more.
_MAX_TAIL_DEPTH = 1 << 18  # A tail launch starts when its parent has ended, so a chain of them is a loop.
_MAX_CONCURRENT = 64
_TAIL_LAUNCH, _FIRE_AND_FORGET = (3,), (4,)

_runtimes: "weakref.WeakKeyDictionary[Machine, DeviceRuntime]" = weakref.WeakKeyDictionary()


class _Child(NamedTuple):
    call: Call
    moment: Moment
    is_tail: bool
    # For each stream of its parent's, the last child in it that must finish before this one starts.
    waits_for: dict[tuple[int, ...], int]
    stream: tuple[int, ...]


def _in_order(work: list[Work]) -> list[_Child]:
    """The order in which they were asked for is a legal one, once the tail launches have gone to the end."""
    children: list[_Child] = []
    tails: list[_Child] = []
    streams: dict[tuple[int, ...], dict[tuple[int, ...], int]] = {}
    events: dict[int, dict[tuple[int, ...], int]] = {}
    for item in work:
        # Each fire-and-forget launch has a stream to itself.
        stream = (*item.stream, len(children)) if item.stream == _FIRE_AND_FORGET else item.stream
        reached = streams.get(stream, {})
        if item.kind == "RECORD":
            events[item.event] = reached
        elif item.call is None:
            awaited = events.get(item.event, {})
            streams[stream] = reached | {s: max(last, reached.get(s, 0)) for s, last in awaited.items()}
        elif stream == _TAIL_LAUNCH:
            tails.append(_Child(item.call, item.moment, True, {}, stream))
        else:
            streams[stream] = reached | {stream: len(children)}
            children.append(_Child(item.call, item.moment, False, reached, stream))
    return children + tails


def _joined(first: Launched | None, later: Launched | None) -> Launched | None:
    """A grid is not finished until its descendants are, so to others they are all one launch."""
    if first is None or later is None:
        return first or later
    return first._replace(
        serials=range(first.serials.start, max(first.serials.stop, later.serials.stop)),
        read=first.read | later.read,
        written=first.written | later.written,
    )


class _Parent:
    """A grid that has ended, and whose children are being run."""

    def __init__(self, call: Call, launched: Launched | None, work: list[Work], depth: int) -> None:
        self.call, self.launched, self.depth = call, launched, depth
        self._own = launched  # Without its descendants.
        self.children = _in_order(work)
        self.finished: list[Launched | None] = []  # For each child so far, with its descendants.

    def finish_child(self, launched: Launched | None) -> None:
        self.finished.append(launched)
        for buffer in launched.written if launched else ():
            buffer.is_filled_by_children = True
        self.launched = _joined(self.launched, launched)

    def still_running(self, child: _Child) -> list[Launched]:
        """What this grid does while the child may run: the rest of the launching block, and all others."""
        if child.is_tail or self._own is None:
            return []
        own, (serial, time, after_flags) = self._own._replace(is_parent=True), child.moment
        others = (
            [] if after_flags else [range(own.serials.start, serial), range(serial + 1, own.serials.stop)]
        )
        launcher = own._replace(serials=range(serial, serial + 1), since=time)
        return [*(own._replace(serials=serials) for serials in others if serials), launcher]

    def running_beside(self, child: _Child) -> Iterator[Launched | None]:
        """The latest of the earlier children that nothing orders before this one."""
        count = len(self.finished)
        for index in range(max(count - _MAX_CONCURRENT, 0), 0 if child.is_tail else count):
            if index > child.waits_for.get(self.children[index].stream, -1):
                yield self.finished[index]


def run_family(session: "Session", call: Call, run: Callable[[Call], str]) -> str:
    """``run`` launches one grid. Returns its outcome, or that of the first descendant to be stopped."""
    machine = session.machine
    runtime = _runtimes.setdefault(machine, DeviceRuntime())
    ancestors: list[_Parent] = []
    depth, first_outcome = 0, ""
    while True:
        may_launch = runtime.prepare(machine, call.kernel.module)
        session.launched = None
        outcome = run(call)
        first_outcome = first_outcome or outcome
        work = runtime.take(machine) if may_launch and outcome == "finished" else []
        ancestors.append(_Parent(call, session.launched, work, depth))
        is_stopped = outcome not in ("finished", "refused")
        while is_stopped or len(ancestors[-1].finished) == len(ancestors[-1].children):
            session.launched = ancestors.pop().launched
            if not ancestors:
                return outcome if is_stopped else first_outcome
            ancestors[-1].finish_child(session.launched)
        call, depth = _next_call(session, ancestors)


def _next_call(session: "Session", ancestors: list[_Parent]) -> tuple[Call, int]:
    parent = ancestors[-1]
    child = parent.children[len(parent.finished)]
    depth, name = parent.depth + (not child.is_tail), child.call.kernel.name
    if depth > _MAX_DEPTH or len(ancestors) > _MAX_TAIL_DEPTH:
        raise UnjudgedError(f"launches of {name} nest {len(ancestors):,} deep; look for endless recursion")
    session.limits.enforce(f"before a launch of {name} by a kernel")
    concurrent = (
        *parent.call.concurrent,
        *filter(None, parent.running_beside(child)),
        *parent.still_running(child),
    )
    if not child.is_tail and (math.prod(parent.call.block) > 1 or child.moment.after_flags):
        session.leave_unchecked(
            "races between a child grid and what its parent's other threads did before its launch"
        )
    if not child.is_tail and max(len(concurrent), len(parent.finished)) > _MAX_CONCURRENT:
        session.leave_unchecked(f"races between child grids that are over {_MAX_CONCURRENT} launches apart")
    from_host = len(ancestors[0].call.concurrent)
    kept = concurrent[:from_host] + concurrent[from_host:][-_MAX_CONCURRENT:]
    return child.call._replace(concurrent=kept), depth
