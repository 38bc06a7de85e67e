"""The path of every call: view the arrays, find or make the plan, get the results, and run."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from halotile.errors import ArgumentTypeError
from halotile.primitives.binding import Bound, bind
from halotile.runtime import cuda, lifetimes, threads
from halotile.runtime.device import EMULATOR
from halotile.runtime.dtypes import UINT8
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE, Framework
from halotile.runtime.frameworks.base import Matcher
from halotile.runtime.plans import PREFERRED
from halotile.runtime.view import CPU, ArrayView, Spec

if TYPE_CHECKING:
    from halotile.primitives.primitive import Primitive

COUNTS: collections.Counter[str] = collections.Counter()  # By the callers' names.
OBSERVERS: list[Callable[[Bound], None]] = []  # Each is told of every plan that starts.
_MOST_KEYS, _MOST_CALLS_A_KEY = 4096, 32  # A plan is cheap to make again, unlike its kernels.

Key = tuple[Any, ...]
# Takes the call, its inputs, the arrays among them and their addresses. It runs the call for a framework.
Recorder = Callable[["Call", Sequence[Any], list[Any], list[int]], Sequence[Any]]


class Cache(dict[Key, tuple["Call", ...]]):
    """A primitive's earlier calls. The key is quick to make, and each call's matcher checks the rest."""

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

    def key(self, arrays: Sequence[Any], out: Any, is_direct: bool) -> Key:
        shape = None
        with contextlib.suppress(AttributeError, IndexError, TypeError, RuntimeError):
            shape = tuple(arrays[0].shape)
        modes = is_direct, EMULATOR.get(), PREFERRED.get()
        return self.options, self.caller, self.autocast, *modes, shape, type(out), *map(type, arrays)

    def run(self, arrays: Sequence[Any], out: Any = None, record: Recorder | None = None) -> Sequence[Any]:
        """For a call that a framework sees through ``record`` at most. Its like will skip the bridges."""
        return self._run(arrays, out, record, is_direct=True)

    def run_recorded(self, arrays: Sequence[Any]) -> Sequence[Any]:
        """For a call that its framework has already recorded."""
        return self._run(arrays, None, None, is_direct=False)

    def _run(
        self, arrays: Sequence[Any], out: Any, record: Recorder | None, is_direct: bool
    ) -> Sequence[Any]:
        given = [array for array in (*arrays, out) if array is not None]
        key, cache = self.key(arrays, out, is_direct), self.primitive.cache
        known = cache.get(key, ())
        for call in known:
            if call.match and (addresses := call.match(given)):
                if is_direct and not record and call.is_watched():
                    self._views(arrays, out, must_be_plain=True)  # For its refusals.
                return record(call, arrays, given, addresses) if record else call.run(given, addresses)

        views = self._views(arrays, out, must_be_plain=is_direct and not record)
        present = [view for view in views if view]
        forms = tuple(view.form if view else None for view in views)
        framework = FRAMEWORK_OF_TYPE[type(given[0])]
        is_alone = all(
            type(array) is type(given[0]) or FRAMEWORK_OF_TYPE[type(array)] is framework for array in given
        )
        match = framework.matcher(given, present) if is_alone else None
        same = next((call for call in known if call.bound.forms == forms), None)
        if same and not match:
            call = same
        else:
            bound = same.bound if same else bind(self.primitive, self.options, forms, framework.immutable)
            call = Call(self, bound, given, match, record)
            cache.add(key, call)
        addresses = [view.pointer for view in present]
        held = [*given, present]  # A view may own a converted copy of its array.
        return record(call, arrays, held, addresses) if record else call.run(held, addresses)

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

    def __init__(
        self,
        request: Request,
        bound: Bound,
        given: Sequence[Any],
        match: Matcher | None,
        record: Recorder | None,
    ) -> None:
        owners = [FRAMEWORK_OF_TYPE[type(array)] for array in given]
        framework, ordinal = owners[0], bound.ordinal
        self.request, self.bound, self.match, self.record = request, bound, match, record
        self.is_watched = framework.is_watching
        self._framework, self._stream = framework, framework.stream
        self._others = {owner for owner in owners if owner is not framework}
        self._marks = [(owners[n].mark_written, n) for n in bound.written]
        scratch = [Spec((bound.plan.scratch,), UINT8).dense(ordinal)] if bound.plan.scratch else []
        self._allocators = [framework.allocator(form, given[0]) for form in (*bound.new_results, *scratch)]
        self._may_lose_scratch = bool(scratch) and not framework.graphs_keep_memory
        self._needs_only_a_launch = (
            ordinal != CPU and framework.asynchronous and not (self._others or self._may_lose_scratch)
        )
        # Where each result is in [None, out, the new arrays].
        numbers = itertools.count(2)
        self._places = [1 if bound.forms[-1] else next(numbers) if form else 0 for form in bound.results]

    def run(self, given: list[Any], addresses: list[int]) -> Sequence[Any]:
        """``given`` starts with the arrays that have the addresses. It is all kept alive for the work."""
        bound, like = self.bound, given[0]
        if self._marks:
            bound.check_overlaps(addresses)
            for mark, n in self._marks:
                mark(given[n])
        made = [None, given[len(addresses) - 1]]
        for allocate in self._allocators:
            array, address = allocate(like)
            made.append(array)
            addresses.append(address)
        if caller := self.request.caller:
            COUNTS[caller] += 1
        for observe in OBSERVERS:
            observe(bound)
        if self._needs_only_a_launch:
            bound.start(addresses, self._stream(bound.ordinal))
        elif bound.ordinal == CPU:
            threads.run_holding((given, made), bound.start, addresses)
        else:
            self._launch_with_care(given, made, addresses)
        return [made[place] for place in self._places]

    def _launch_with_care(self, given: list[Any], made: list[Any], addresses: list[int]) -> None:
        ordinal = self.bound.ordinal
        device, stream = cuda.get_device(ordinal), self._stream(ordinal)
        for owner in self._others:
            if not owner.is_always_ready:
                device.order(owner.stream(ordinal), stream)
        self.bound.start(addresses, stream)
        if not self._framework.asynchronous:
            device.synchronize(stream)
            return
        if self._others:
            # A view's owner counts too: for a DLPack producer, it is the capsule that holds the memory.
            *arrays, views = given
            foreign = [
                view
                for array, view in zip(arrays, views, strict=True)
                if FRAMEWORK_OF_TYPE[type(array)] in self._others
            ]
            lifetimes.keep(foreign, device, stream)
        if self._may_lose_scratch and device.graph_of(stream):
            lifetimes.keep(made[-1], device, stream)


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
