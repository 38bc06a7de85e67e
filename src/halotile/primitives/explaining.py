"""``ht.explain``: the kernels that a call launches, and why."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from halotile.errors import ArgumentTypeError
from halotile.primitives import calls
from halotile.primitives.binding import Bound
from halotile.runtime import shelter, threads
from halotile.runtime.device import Launch
from halotile.runtime.plans import Choice
from halotile.runtime.view import Form


@dataclass(frozen=True)
class KernelLaunch:
    kernel: str  # With its template's arguments.
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared: int  # Bytes of dynamic shared memory.


@dataclass(frozen=True)
class Explanation:
    launches: list[KernelLaunch]
    scratch: int  # Bytes: the most that any one operation took.
    choices: list[Choice]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Call a function, and describe every halotile operation that it ran, those of a backward pass too.

    For each there are its launches, and the candidates that it chose among. On the CPU there are no
    launches; inside ``ht.emulate()`` there are a GPU's.
    """
    if not callable(function):
        raise ArgumentTypeError(f"function={function!r} must be callable; pass its arguments after it")
    seen: list[Bound] = []
    caller = threading.get_ident()

    def observe(bound: Bound) -> None:
        # torch's backward pass and XLA have threads that Python did not start. Other threads are the user's.
        own = threading.get_ident()
        is_ours = own == caller or type(threading.current_thread()).__name__ == "_DummyThread"
        if is_ours and not threads.is_inside_a_call():
            seen.append(bound)

    calls.OBSERVERS.append(observe)
    try:
        result = function(*args, **kwargs)
        if wait := shelter.loaded("jax", "block_until_ready"):
            wait(result)
    finally:
        calls.OBSERVERS.remove(observe)
    launches = [
        _described(work) for bound in seen for work, _ in bound.plan.steps if isinstance(work, Launch)
    ]
    choices = [choice for bound in seen for choice in bound.plan.choices]
    text = "\n".join(line for bound in seen for line in _lines(bound)) or "No halotile operation ran."
    return Explanation(launches, max((bound.plan.scratch for bound in seen), default=0), choices, text)


def _described(launch: Launch) -> KernelLaunch:
    return KernelLaunch(
        launch.kernel.entry.replace("halotile::", ""), launch.grid, launch.block, launch.shared
    )


def _array(form: Form) -> str:
    return f"{form.dtype}[{', '.join(map(str, form.shape))}]"


def _lines(bound: Bound) -> list[str]:
    plan = bound.plan
    inputs, results = (
        ", ".join(_array(f) for f in forms if f) for forms in (bound.forms[:-1], bound.results)
    )
    place = plan.gpu.name if plan.gpu else "the CPU"
    lines = [f"{bound.name or 'te function'}({inputs}){results and ' -> '}{results}, on {place}"]
    for chosen, estimates in plan.choices:
        others = ", ".join(f"{name} {time:,.3g}" for name, time in estimates.items() if name != chosen)
        reason = (
            f"estimated at {estimates[chosen]:,.3g} us, against {others}"
            if others
            else "the only one that fits"
        )
        lines.append(f"  chose {chosen}: {reason}")
    for work, _ in plan.steps:
        if isinstance(work, Launch):
            launch = _described(work)
            lines += [
                f"  {launch.kernel}",
                f"    grid {launch.grid}, block {launch.block}, {launch.shared:,} bytes of shared memory",
            ]
        else:
            lines.append(f"  {work.name}")
    return [*lines, f"  {plan.scratch:,} bytes of scratch memory"] if plan.scratch else lines
