"""The path of every call: view the arrays, find or make the plan, get a result, run."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime import cuda
from halotile.runtime.device import EMULATOR, Device, Runner
from halotile.runtime.dtypes import UINT8
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE, Framework
from halotile.runtime.view import CPU, ArrayView, Form, device_name, overlap, overlaps_itself

_MAX_PLANS = 4096  # Lengths may differ on every call; a plan is cheap to make again, unlike its kernel.

Options = TypeVar("Options", bound=Hashable)
Value = TypeVar("Value")
Forms = tuple[Form | None, ...]


class Plan(NamedTuple):
    result: Form
    run: Runner  # Takes the inputs, the result, then any scratch memory.
    scratch: int = 0  # Bytes.


# (options, the inputs' forms, the destination's form if there is one, the device or None for the CPU)
Planner = Callable[[Options, Forms, Form | None, Device | None], Plan]


class Operation(Generic[Options]):
    """Calls a planner once for each signature, so that its checks and choices cost nothing afterwards."""

    def __init__(self, names: Sequence[str], planner: Planner[Options], optional: Sequence[str] = ()) -> None:
        self._names = names
        self._optional = optional
        self._planner = planner
        self._plans: dict[Any, Plan] = {}
        self._shortcuts: dict[Hashable, tuple[Callable[[Any], tuple[Any, int]], Runner, int]] = {}

    def call(self, arrays: Sequence[Any], options: Options, out: Any) -> Any:
        """A call that looks like an earlier one goes straight to its launch, with no view built."""
        framework = FRAMEWORK_OF_TYPE[type(arrays[0])]
        if framework.is_compiling():
            return framework.run_uncompiled(self.call, arrays, options, out)
        key: list[Hashable] = [options]
        pointers = framework.glance(arrays, key) if out is None and EMULATOR.get() is None else None
        if pointers and (shortcut := self._shortcuts.get(tuple(key))):
            allocate, run, ordinal = shortcut
            result, pointer = allocate(arrays[0])
            pointers.append(pointer)
            run(pointers, 0 if ordinal == CPU else framework.stream(ordinal))
            return result
        result, plan = self._checked_call(framework, arrays, options, out)
        if pointers and not plan.scratch and (allocator := framework.allocator(plan.result, arrays[0])):
            _remember(self._shortcuts, tuple(key), (allocator, plan.run, plan.result.device))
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
            result, target = out, self._destination(framework, out)
            plan = self._plan(options, forms, target)
            self._check_overlap(views, target)
            FRAMEWORK_OF_TYPE[type(out)].mark_written(out)

        ordinal, scratch = plan.result.device, {}
        if plan.scratch:  # The framework's allocator keeps it out of use until our stream is past it.
            _, scratch["scratch"] = framework.empty(Form((plan.scratch,), (1,), UINT8, ordinal), arrays[0])
        pointers = [view.pointer if view else 0 for view in (*views, target, *scratch.values())]
        if ordinal == CPU:
            emulator = EMULATOR.get()
            inputs = {name: view for name, view in zip(self._names, views, strict=True) if view}
            with emulator.watch(inputs, {"out": target}, scratch) if emulator else contextlib.nullcontext():
                plan.run(pointers, 0)
            return result, plan
        stream = framework.stream(ordinal)
        for array in arrays[1:]:
            if array is not None and (owner := FRAMEWORK_OF_TYPE[type(array)]).name != framework.name:
                owner.hand_over(array, stream)
        plan.run(pointers, stream)
        if not framework.asynchronous:
            cuda.get_device(ordinal).synchronize(stream)
        return result, plan

    def _plan(self, options: Options, forms: Forms, target: ArrayView | None) -> Plan:
        destination = target.form if target else None
        key = (options, forms, destination, EMULATOR.get())
        if plan := self._plans.get(key):
            return plan
        ordinal = self._common_device((*forms, destination))
        if target and overlaps_itself(target):
            raise ArgumentValueError(
                f"out has elements that share memory (shape {target.form.shape}, strides "
                f"{target.form.strides}); pass an array that is not broadcast or expanded"
            )
        device = EMULATOR.get() if ordinal == CPU else cuda.get_device(ordinal)
        return _remember(self._plans, key, self._planner(options, forms, destination, device))

    def _common_device(self, forms: Forms) -> int:
        (first, ordinal), *others = (
            (name, form.device) for name, form in zip([*self._names, "out"], forms, strict=True) if form
        )
        for name, other in others:
            if other != ordinal:
                raise ArgumentValueError(
                    f"{name} is on {device_name(other)} but {first} is on {device_name(ordinal)}; "
                    "move them to one device"
                )
        return ordinal

    def _destination(self, framework: Framework, out: Any) -> ArrayView:
        owner = FRAMEWORK_OF_TYPE[type(out)]
        if framework.immutable or owner.immutable:
            raise ArgumentTypeError("out= can't be used with JAX arrays, which are immutable; use the result")
        target = owner.destination(out, "out")
        if owner.name != framework.name and target.form.device != CPU:
            # Its own framework would not know to wait for our stream.
            raise ArgumentTypeError(
                f"out is a {owner.name} array on the GPU but {self._names[0]} is a {framework.name} array; "
                "pass arrays of one framework on one device"
            )
        return target

    def _check_overlap(self, views: Sequence[ArrayView | None], target: ArrayView) -> None:
        for name, view in zip(self._names, views, strict=True):
            if view and overlap(view, target):
                raise ArgumentValueError(
                    f"out shares memory with {name}; pass a separate array, or leave it out"
                )


def _remember(table: dict[Any, Value], key: object, value: Value) -> Value:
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
