"""The path of every call: view the arrays, find or make the plan, get the results, and run."""

import collections
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from halotile.errors import ArgumentTypeError
from halotile.primitives.binding import Bound, bind
from halotile.primitives.shortcuts import Outline, Shortcut, shortcut
from halotile.runtime import cuda, lifetimes, threads
from halotile.runtime.device import EMULATOR
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE, Framework
from halotile.runtime.frameworks.base import Matcher
from halotile.runtime.plans import PREFERRED
from halotile.runtime.view import CPU, ArrayView

if TYPE_CHECKING:
    from halotile.primitives.primitive import Primitive

COUNTS: collections.Counter[str] = collections.Counter()  # By the callers' names.
OBSERVERS: list[Callable[[Bound], None]] = []  # Each is told of every plan that starts.
_MOST_KEYS, _MOST_CALLS_A_KEY = 4096, 32  # A plan is cheap to make again, unlike its kernels.
_MOST_HELD_BYTES = 2**26

Key = tuple[Any, ...]
# Given a call's results and then its inputs, it ties them together for a framework, and returns the results.
Recorder = Callable[..., Sequence[Any]]


class Cache(dict[Key, tuple["Call", ...]]):
    """A primitive's earlier calls. The key is quick to make, and each call's shortcut checks the rest."""

    _held_bytes = 0

    def make_room(self, size: int) -> None:
        """For a plan that holds so many bytes of the host's taps. A loop may bring new ones on every call."""
        self._held_bytes += size
        if self._held_bytes > _MOST_HELD_BYTES:
            self._held_bytes = size
            self.clear()

    def add(self, key: Key, call: "Call") -> None:
        if len(self) >= _MOST_KEYS:
            self.clear()
        self[key] = (call, *self.get(key, ()))[:_MOST_CALLS_A_KEY]


@dataclass(frozen=True, slots=True)
class Request:
    """A call without its arrays."""

    primitive: "Primitive[Any]"
    options: Any
    caller: str = ""
    autocast: bool = False

    def key(self, arrays: Sequence[Any], is_direct: bool) -> Key:
        try:
            shape = tuple(arrays[0].shape)
        except (AttributeError, IndexError, TypeError, RuntimeError):  # Such as a list.
            shape = None
        return self.options, self.caller, self.autocast, is_direct, EMULATOR.get(), PREFERRED.get(), shape

    def run(self, arrays: Sequence[Any], out: Any = None, record: Recorder | None = None) -> Sequence[Any]:
        """For a call that a framework sees through ``record`` at most. Its like will skip the bridges."""
        return self._run(arrays, out, record, is_direct=True)

    def run_recorded(self, arrays: Sequence[Any]) -> Sequence[Any]:
        """For a call that its framework has already recorded."""
        for call in self.primitive.cache.get(self.key(arrays, is_direct=False), ()):
            if call.repeat and (results := call.repeat(arrays, None)) is not None:
                return results
        return self._run(arrays, None, None, is_direct=False)

    def _run(
        self, arrays: Sequence[Any], out: Any, record: Recorder | None, is_direct: bool
    ) -> Sequence[Any]:
        given = [array for array in (*arrays, out) if array is not None]
        views = self._views(arrays, out, must_be_plain=is_direct and not record)
        present = [view for view in views if view]
        forms = tuple(view.form if view else None for view in views)
        owners = [FRAMEWORK_OF_TYPE[type(array)] for array in given]
        framework, key, cache = owners[0], self.key(arrays, is_direct), self.primitive.cache
        can_repeat = len(set(owners)) == 1 and not (is_direct and framework.is_watching())
        matcher = framework.matcher(given, present) if can_repeat else None
        call = next((c for c in cache.get(key, ()) if (c.bound.forms, c.owners) == (forms, owners)), None)
        if matcher or not call:
            bound = call.bound if call else bind(self.primitive, self.options, forms, framework.immutable)
            call = Call(bound, self.caller, owners, given[0])
            if matcher:
                call.write_shortcut(given, matcher, record, is_direct)
            cache.add(key, call)
        results = call.run(given, present)
        return record(tuple(results), *arrays) if record else results

    def _views(self, arrays: Sequence[Any], out: Any, must_be_plain: bool) -> list[ArrayView | None]:
        primitive, first = self.primitive, FRAMEWORK_OF_TYPE[type(arrays[0])]
        views: list[ArrayView | None] = []
        for name, array in zip((*primitive.inputs, "out"), (*arrays, out), strict=True):
            owner = FRAMEWORK_OF_TYPE[type(array)]
            if array is None and name in (*primitive.optional, "out"):
                views.append(None)
                continue
            if must_be_plain:
                owner.refuse_if_recorded(array, name)
            is_written = name in (*primitive.updated, *primitive.filled, "out")
            views.append(
                _destination(first, primitive.inputs[0], array, name)
                if is_written
                else owner.view(array, name)
            )
        return views


class Call:
    """A bound plan, with the framework's ways to allocate for it and to order it."""

    def __init__(self, bound: Bound, caller: str, owners: list[Framework], like: Any) -> None:
        framework = owners[0]
        self.bound, self.owners, self._caller = bound, owners, caller
        self.repeat: Shortcut | None = None
        self._allocators = [framework.allocator(form, like) for form in bound.new_results]
        if bound.plan.scratch:
            self._allocators.append(framework.scratch_allocator(bound.plan.scratch, bound.ordinal, like))
        self._may_lose_scratch = bool(bound.plan.scratch) and not framework.graphs_keep_memory
        # New arrays are numbered after those given, of which ``out`` is the last.
        numbers = itertools.count(len(owners) - bool(bound.forms[-1]))
        self._results = tuple(next(numbers) if form else None for form in bound.results)

    def run(self, given: Sequence[Any], views: Sequence[ArrayView]) -> Sequence[Any]:
        bound, arrays, addresses = self.bound, list(given), [view.pointer for view in views]
        bound.check_overlaps(addresses)
        for n in bound.written:
            self.owners[n].mark_written(given[n])
        for allocate in self._allocators:
            array, address = allocate(given[0])
            arrays.append(array)
            addresses.append(address)
        if self._caller:
            COUNTS[self._caller] += 1
        for observe in OBSERVERS:
            observe(bound)
        self._start_with_care(arrays, addresses, views)
        return [None if n is None else arrays[n] for n in self._results]

    def write_shortcut(
        self, given: Sequence[Any], matcher: Matcher, record: Recorder | None, is_direct: bool
    ) -> None:
        bound, framework = self.bound, self.owners[0]
        outline = Outline(
            present=tuple(map(bool, bound.forms)),
            test=tuple(matcher.lines),
            written=tuple(bound.written),
            clashes=tuple((clash.written, clash.other) for clash in bound.clashes),
            allocations=len(self._allocators),
            results=self._results,
            is_counted=bool(self._caller),
            needs_only_a_launch=bound.ordinal != CPU
            and framework.asynchronous
            and not self._may_lose_scratch,
            is_recorded=record is not None,
        )
        names = dict[str, Any](
            bound=bound, start=bound.start, ordinal=bound.ordinal, check_overlaps=bound.check_overlaps,
            stream=framework.stream, mark_written=framework.mark_written,
            is_watched=framework.is_watching if is_direct else bool, start_with_care=self._start_with_care,
            record=record, counts=COUNTS, caller=self._caller, observers=OBSERVERS,
        )  # fmt: skip
        names |= {f"type{n}": type(array) for n, array in enumerate(given)}
        names |= {f"allocate{n}": allocate for n, allocate in enumerate(self._allocators)}
        for n, clash in enumerate(bound.clashes):
            names |= {f"least{n}": clash.least, f"most{n}": clash.most}
        self.repeat = shortcut(outline, names | matcher.names)

    def _start_with_care(
        self, arrays: list[Any], addresses: list[int], views: Sequence[ArrayView] | None
    ) -> None:
        """A view may own a converted copy of its array, or the DLPack capsule that holds the memory."""
        framework, ordinal = self.owners[0], self.bound.ordinal
        if ordinal == CPU:
            threads.run_holding((arrays, views), self.bound.start, addresses)
            return
        device, stream = cuda.get_device(ordinal), framework.stream(ordinal)
        foreign = [n for n, owner in enumerate(self.owners) if owner is not framework]
        for owner in {self.owners[n] for n in foreign}:
            if not owner.is_always_ready:
                device.order(owner.stream(ordinal), stream)
        self.bound.start(addresses, stream)
        if not framework.asynchronous:
            device.synchronize(stream)
            return
        if foreign and views:
            lifetimes.keep([views[n] for n in foreign], device, stream)
        if self._may_lose_scratch and device.graph_of(stream):
            lifetimes.keep(arrays[-1], device, stream)


def _destination(framework: Framework, first: str, array: Any, name: str) -> ArrayView:
    owner = FRAMEWORK_OF_TYPE[type(array)]
    if framework.immutable or owner.immutable:
        raise ArgumentTypeError(f"{name}= can't be used with JAX arrays, which are immutable; use a result")
    target = owner.destination(array, name)
    if owner.name != framework.name and target.form.device != CPU:
        # Its own framework would not know to wait for our stream.
        raise ArgumentTypeError(
            f"{name} is a {owner.name} array on the GPU but {first} is a {framework.name} array; "
            "pass arrays of one framework on one device"
        )
    return target
