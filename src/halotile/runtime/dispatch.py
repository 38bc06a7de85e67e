"""The path of every call: view the arrays, find or make the plan, get a result, run."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime import cuda, threads
from halotile.runtime.device import EMULATOR, Device, Runner
from halotile.runtime.dtypes import UINT8
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE, Framework
from halotile.runtime.torch_guards import Matcher
from halotile.runtime.view import CPU, ArrayView, Form, device_name, overlap, overlaps_itself, same_elements

_MAX_PLANS = 4096  # Lengths may differ on every call; a plan is cheap to make again, unlike its kernel.

Options = TypeVar("Options", bound=Hashable)
Value = TypeVar("Value")
Forms = tuple[Form | None, ...]
Allocator = Callable[[Any], tuple[Any, int]]


class Plan(NamedTuple):
    result: Form
    run: Runner  # Takes the inputs, the result, then any scratch memory.
    scratch: int = 0  # Bytes.


class _Repeat(NamedTuple):
    """All that a call like an earlier one needs."""

    options: Hashable
    is_recorded: bool
    match: Matcher | None
    allocate: Allocator
    run: Runner
    ordinal: int
    stream: Callable[[int], int]


# (options, the inputs' forms, the destination's form if there is one, the device or None for the CPU)
Planner = Callable[[Options, Forms, Form | None, Device | None], Plan]


class Operation(Generic[Options]):
    """Calls a planner once for each signature, so that its checks and choices cost nothing afterwards."""

    def __init__(
        self,
        names: Sequence[str],
        planner: Planner[Options],
        optional: Sequence[str] = (),
        in_place: bool = False,
        recorded: Callable[[Sequence[Any], Options], Any] | None = None,
    ) -> None:
        """With ``in_place``, the destination may be one of the inputs, element for element.

        ``recorded`` takes the calls that torch needs to see, for gradients, autocast or tracing.
        """
        self._recorded = recorded
        self._names = names
        self._in_place = in_place
        self._optional = optional
        self._planner = planner
        self._plans: dict[Any, Plan] = {}
        self._shortcuts: dict[Hashable, _Repeat] = {}
        self._latest: _Repeat | None = None

    def call(self, arrays: Sequence[Any], options: Options, out: Any, is_recorded: bool = True) -> Any:
        """A call that looks like an earlier one goes straight to its launch, with no view built."""
        torch: Any = sys.modules.get("torch")
        if hasattr(torch, "compiler") and torch.compiler.is_dynamo_compiling():
            if self._recorded and out is None and isinstance(arrays[0], torch.Tensor):
                return self._recorded(arrays, options)
            return torch.compiler.disable(self.call)(arrays, options, out)
        repeat, pointers = self._latest, None
        if out is None:
            if repeat and repeat.match and repeat.options == options and repeat.is_recorded == is_recorded:
                pointers = repeat.match(arrays) if EMULATOR.get() is None else None
            if not pointers:
                key, pointers = signature(FRAMEWORK_OF_TYPE[type(arrays[0])], arrays, (options, is_recorded))
                self._latest = repeat = self._shortcuts.get(key)
        if pointers and repeat:
            _, _, _, allocate, run, ordinal, stream = repeat
            result, pointer = allocate(arrays[0])
            pointers.append(pointer)
            if ordinal == CPU:
                threads.run_holding((arrays, result), run, pointers)
            else:
                run(pointers, stream(ordinal))
            return result
        framework = FRAMEWORK_OF_TYPE[type(arrays[0])]
        if self._recorded and is_recorded and out is None and framework.must_record(arrays):
            return self._recorded(arrays, options)
        result, plan = self._checked_call(framework, arrays, options, out)
        if pointers and not plan.scratch and (allocator := framework.allocator(plan.result, arrays[0])):
            launch = allocator, plan.run, plan.result.device, framework.stream
            remember(self._shortcuts, key, _Repeat(options, is_recorded, framework.matcher(arrays), *launch))
        return result

    def _checked_call(
        self, framework: Framework, arrays: Sequence[Any], options: Options, out: Any
    ) -> tuple[Any, Plan]:
        views = [
            None
            if array is None and name in self._optional
            else FRAMEWORK_OF_TYPE[type(array)].view(array, name)
            for array, name in zip(arrays, self._names, strict=True)
        ]
        forms = tuple([view.form if view else None for view in views])
        if out is None:
            plan = self._plan(options, forms, None)
            result, target = framework.empty(plan.result, arrays[0])
            if target.form != plan.result:
                plan = self._plan(options, forms, target)
        else:
            result, target = out, _destination(framework, self._names[0], out, "out")
            plan = self._plan(options, forms, target)
            for name, view in zip(self._names, views, strict=True):
                if view and not (self._in_place and same_elements(view, target)):
                    _check_apart("out", target, name, view)
            FRAMEWORK_OF_TYPE[type(out)].mark_written(out)
        inputs = dict(zip(self._names, views, strict=True))
        _run(framework, arrays, {**inputs, "out": target}, inputs, ["out"], plan.run, plan.scratch)
        return result, plan

    def _plan(self, options: Options, forms: Forms, target: ArrayView | None) -> Plan:
        destination = target.form if target else None
        key = (options, forms, destination, EMULATOR.get())
        if plan := self._plans.get(key):
            return plan
        device = _common_device([*self._names, "out"], (*forms, destination))
        if target:
            _check_distinct("out", target)
        return remember(self._plans, key, self._planner(options, forms, destination, device))


class Procedure(Generic[Options]):
    """Like an Operation, for work on arrays that the caller provides.

    Its planner gives a runner and scratch bytes.
    """

    def __init__(
        self,
        names: Sequence[str],
        planner: Callable[[Options, Forms, Device | None], tuple[Runner, int]],
        written: Sequence[str],
        updated: Sequence[str] = (),
        optional: Sequence[str] = (),
    ) -> None:
        """``written`` arrays are filled in full, and ``updated`` ones are both read and written."""
        self._names, self._planner, self._optional = names, planner, optional
        self._results, self._inputs = [*written, *updated], [name for name in names if name not in written]
        self._plans: dict[Any, tuple[Runner, int]] = {}
        self._shortcuts: dict[Hashable, Shortcut] = {}

    def call(self, arrays: Sequence[Any], options: Options) -> None:
        torch: Any = sys.modules.get("torch")
        if hasattr(torch, "compiler") and torch.compiler.is_dynamo_compiling():
            torch.compiler.disable(self.call)(arrays, options)
            return
        framework = FRAMEWORK_OF_TYPE[type(arrays[0])]
        key, pointers = signature(framework, arrays, options)
        shortcut = self._shortcuts.get(key)
        if pointers and shortcut and shortcut.takes(framework, arrays, pointers):
            return
        shortcut = self._checked_call(framework, arrays, options)
        if pointers:
            remember(self._shortcuts, key, shortcut)

    def shortcut(self, arrays: Sequence[Any], options: Options) -> "Shortcut | None":
        """The one that an earlier call like this left, if any."""
        return self._shortcuts.get(signature(FRAMEWORK_OF_TYPE[type(arrays[0])], arrays, options)[0])

    def _checked_call(self, framework: Framework, arrays: Sequence[Any], options: Options) -> "Shortcut":
        views = {
            name: self._view(framework, array, name) for name, array in zip(self._names, arrays, strict=True)
        }
        results = {name: view for name in self._results if (view := views[name])}
        forms = tuple([view.form if view else None for view in views.values()])
        if not (plan := self._plans.get(key := (options, forms, EMULATOR.get()))):
            for name, view in results.items():
                _check_distinct(name, view)
            plan = remember(
                self._plans, key, self._planner(options, forms, _common_device(self._names, forms))
            )
        for (name, target), (other, view) in itertools.product(results.items(), views.items()):
            if view and other != name:
                _check_apart(name, target, other, view)
        for name, array in zip(self._names, arrays, strict=True):
            if name in results:
                FRAMEWORK_OF_TYPE[type(array)].mark_written(array)
        _run(framework, arrays, views, self._inputs, results, *plan)
        reaches = [
            (n, name in results, *(end - view.pointer for end in view.byte_range))
            for n, (name, view) in enumerate(views.items())
            if view
        ]
        scratch = Form((plan[1],), (1,), UINT8, next(filter(None, forms)).device)
        return Shortcut(
            plan[0], scratch.device, framework.allocator(scratch, arrays[0]) if plan[1] else None, reaches
        )

    def _view(self, framework: Framework, array: Any, name: str) -> ArrayView | None:
        if array is None and name in self._optional:
            return None
        if name in self._results:
            return _destination(framework, self._names[0], array, name)
        return FRAMEWORK_OF_TYPE[type(array)].view(array, name)


class Shortcut:
    """A procedure's call that looks like an earlier one: only its addresses are left to check."""

    def __init__(
        self,
        run: Runner,
        ordinal: int,
        allocate_scratch: Allocator | None,
        reaches: Sequence[tuple[int, ...]],
    ) -> None:
        """Each reach is an array's place, whether it is written, and its bytes from its address."""
        self._run, self._ordinal, self._allocate_scratch = run, ordinal, allocate_scratch
        self._written = [n for n, is_written, _, _ in reaches if is_written]
        self._clashes = [
            (a, b, b_low - a_high, b_high - a_low)
            for (a, writes_a, a_low, a_high), (b, writes_b, b_low, b_high) in itertools.combinations(
                reaches, 2
            )
            if writes_a or writes_b
        ]

    def takes(self, framework: Framework, arrays: Sequence[Any], pointers: list[int]) -> bool:
        """Runs the call, unless it needs the full checks."""
        for a, b, least, most in self._clashes:
            if least < pointers[a] - pointers[b] < most:
                return False
        if not all(framework.is_writable(arrays[n]) for n in self._written):
            return False
        for n in self._written:
            framework.mark_written(arrays[n])
        self.start(framework, arrays, pointers)
        return True

    def start(self, framework: Framework, arrays: Sequence[Any], pointers: list[int]) -> None:
        """With no checks, for a caller whose results are new."""
        if self._allocate_scratch:
            scratch, pointer = self._allocate_scratch(arrays[0])  # noqa: RUF059 (it must outlive the launch)
            pointers.append(pointer)
        if self._ordinal == CPU:
            threads.run_holding(arrays, self._run, pointers)
        else:
            self._run(pointers, framework.stream(self._ordinal))


def signature(
    framework: Framework, arrays: Sequence[Any], options: Hashable
) -> tuple[Hashable, list[int] | None]:
    """A key that only calls with the same checks and plan share, and the addresses.

    Both None if there is none.
    """
    key = [options]
    pointers = framework.glance(arrays, key) if EMULATOR.get() is None else None
    return (tuple(key), pointers) if pointers else (None, None)


def _run(
    framework: Framework,
    arrays: Sequence[Any],
    views: Mapping[str, ArrayView | None],
    inputs: Iterable[str],
    results: Iterable[str],
    run: Runner,
    scratch_bytes: int,
) -> None:
    ordinal, scratch = next(view for view in views.values() if view).form.device, {}
    if scratch_bytes:  # The framework's allocator keeps it out of use until our stream is past it.
        _, scratch["scratch"] = framework.empty(Form((scratch_bytes,), (1,), UINT8, ordinal), arrays[0])
    pointers = [view.pointer if view else 0 for view in (*views.values(), *scratch.values())]
    if ordinal == CPU:
        emulator = EMULATOR.get()
        read, written = (
            {name: view for name in names if (view := views[name])} for names in (inputs, results)
        )
        with emulator.watch(read, written, scratch) if emulator else contextlib.nullcontext():
            threads.run_holding((views, scratch), run, pointers)
        return
    stream = framework.stream(ordinal)
    for owner in {FRAMEWORK_OF_TYPE[type(array)] for array in arrays if array is not None} - {framework}:
        cuda.get_device(ordinal).order(owner.stream(ordinal), stream)
    run(pointers, stream)
    if not framework.asynchronous:
        cuda.get_device(ordinal).synchronize(stream)


def _common_device(names: Sequence[str], forms: Forms) -> Device | None:
    (first, ordinal), *others = ((name, form.device) for name, form in zip(names, forms, strict=True) if form)
    for name, other in others:
        if other != ordinal:
            raise ArgumentValueError(
                f"{name} is on {device_name(other)} but {first} is on {device_name(ordinal)}; "
                "move them to one device"
            )
    return EMULATOR.get() if ordinal == CPU else cuda.get_device(ordinal)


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


def _check_distinct(name: str, target: ArrayView) -> None:
    if overlaps_itself(target):
        raise ArgumentValueError(
            f"{name} has elements that share memory (shape {target.form.shape}, strides "
            f"{target.form.strides}); pass an array that is not broadcast or expanded"
        )


def _check_apart(name: str, target: ArrayView, other: str, view: ArrayView) -> None:
    if overlap(view, target):
        raise ArgumentValueError(f"{name} shares memory with {other}; pass a separate array")


def remember(table: dict[Any, Value], key: object, value: Value) -> Value:
    if len(table) >= _MAX_PLANS:
        table.clear()
    table[key] = value
    return value


def check_destination(out: Form, expected: Form) -> None:
    """For planners: refuse a destination that can't hold the result."""
    if out.dtype is not expected.dtype:
        raise ArgumentTypeError(
            f"out has dtype {out.dtype}; pass one of the result's dtype, {expected.dtype}"
        )
    if out.shape != expected.shape:
        raise ArgumentValueError(
            f"out has shape {out.shape}; pass one of the result's shape, {expected.shape}"
        )


def check_size(result: Form, fix: str) -> None:
    if result.size * result.dtype.size > 2**48:
        raise ArgumentValueError(f"the result would have shape {result.shape}, over 2**48 bytes; {fix}")


def do_nothing(pointers: Sequence[int], stream: int) -> None:
    """The runner for an empty result."""
