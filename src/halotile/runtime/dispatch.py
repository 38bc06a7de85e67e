"""The path of every call: view the arrays, find or make the plan, get a result, run."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime import cuda
from halotile.runtime.device import Device, Runner
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE, Framework
from halotile.runtime.view import CPU, ArrayView, Form, device_name, overlap, overlaps_itself

_MAX_PLANS = 4096  # Lengths may differ on every call; a plan is cheap to make again, unlike its kernel.

Options = TypeVar("Options", bound=Hashable)


class Plan(NamedTuple):
    result: Form
    run: Runner  # Takes the inputs, then the result.


# (options, the inputs' forms, the destination's form if there is one, the device or None for the CPU)
Planner = Callable[[Options, Sequence[Form | None], Form | None, Device | None], Plan]


class Operation(Generic[Options]):
    """Calls a planner once for each signature, so that its checks and choices cost nothing afterwards."""

    def __init__(self, names: Sequence[str], planner: Planner[Options], optional: Sequence[str] = ()) -> None:
        self._names = names
        self._optional = optional
        self._planner = planner
        self._plans: dict[Hashable, Plan] = {}

    def __call__(self, arrays: Sequence[Any], options: Options, out: Any) -> Any:
        framework = FRAMEWORK_OF_TYPE[type(arrays[0])]
        views: list[ArrayView | None] = []
        signature: list[Hashable] = [options]
        foreign = []
        for array, name in zip(arrays, self._names):  # noqa: B905 (strict= costs 0.2 us)
            if array is None and name in self._optional:
                views.append(None)
                signature.append(None)
                continue
            owner = FRAMEWORK_OF_TYPE[type(array)]
            view = owner.view(array, name)
            views.append(view)
            signature.append(view.key)
            if owner is not framework:
                foreign.append((owner, array))

        if out is None:
            plan = self._plans.get(tuple(signature)) or self._plan(signature, options, views, None)
            result, target = framework.empty(plan.result, arrays[0])
            if target.key is not plan.result and target.key != plan.result:
                plan = self._plan(signature, options, views, target)
        else:
            result, target = out, self._destination(framework, arrays[0], out)
            plan = self._plan(signature, options, views, target)
            self._check_overlap(views, target)
            FRAMEWORK_OF_TYPE[type(out)].mark_written(out)

        views.append(target)
        ordinal = plan.result.device
        if ordinal == CPU:
            plan.run(views, 0)
            return result
        stream = framework.stream(ordinal)
        for owner, array in foreign:
            owner.hand_over(array, stream)
        plan.run(views, stream)
        if not framework.asynchronous:
            cuda.get_device(ordinal).synchronize(stream)
        return result

    def _plan(
        self,
        signature: list[Hashable],
        options: Options,
        views: Sequence[ArrayView | None],
        target: ArrayView | None,
    ) -> Plan:
        key = (*signature, target.key) if target else tuple(signature)
        plan = self._plans.get(key)
        if plan is None:
            forms = [view.form if view else None for view in views]
            destination = target.form if target else None
            ordinal = self._common_device([*forms, destination])
            if destination and target and overlaps_itself(target):
                raise ArgumentValueError(
                    f"out has elements that share memory (shape {destination.shape}, strides "
                    f"{destination.strides}); pass an array that is not broadcast or expanded"
                )
            plan = self._planner(
                options, forms, destination, None if ordinal == CPU else cuda.get_device(ordinal)
            )
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _common_device(self, forms: Sequence[Form | None]) -> int:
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

    def _destination(self, framework: Framework, first: Any, out: Any) -> ArrayView:
        owner = FRAMEWORK_OF_TYPE[type(out)]
        if framework.immutable or owner.immutable:
            raise ArgumentTypeError("out= can't be used with JAX arrays, which are immutable; use the result")
        target = owner.destination(out, "out")
        if owner.name != framework.name and target.form.device != CPU:
            # Its own framework would not know to wait for our stream.
            raise ArgumentTypeError(
                f"out is a {owner.name} array on the GPU but {self._names[0]} is a {type(first).__name__}; "
                "pass arrays of one framework on one device"
            )
        return target

    def _check_overlap(self, views: Sequence[ArrayView | None], target: ArrayView) -> None:
        for name, view in zip(self._names, views, strict=True):
            if view and overlap(view, target):
                raise ArgumentValueError(
                    f"out shares memory with {name}; pass a separate array, or leave it out"
                )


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


def do_nothing(views: Sequence[ArrayView | None], stream: int) -> None:
    """The runner for an empty result."""
