"""A small real problem as one call of a program, with no blocks, no threads and little Python."""

from collections.abc import Sequence

import numpy as np

from halotile.ops.resample import cpu_programs
from halotile.ops.resample.cpu_blocks import samples_of
from halotile.ops.resample.problem import Problem
from halotile.runtime.device import Runner
from halotile.runtime.plans import HostWork, Plan
from halotile.runtime.view import CPU, ArrayView, Form, Spec

_MOST_ELEMENTS = 1 << 17  # Terms, and samples that are copied.
_MOST_TAPS_HELD = 1 << 12  # By a plan, of which each length has its own.
_READ_TYPES = ("float32", "float64", "int64")


def suits(p: Problem) -> bool:
    x, y, background, _ = p.signals
    has_ready_taps = (
        p.h.dtype.name in _READ_TYPES and p.gain == 1 if p.values is None else p.h.size <= _MOST_TAPS_HELD
    )
    copied = 0 if _is_read_in_place(p) else p.signals.count * p.rates.span(p.signals.outputs)
    is_plain = has_ready_taps and len(y.shape) <= 3 and not (background or y.dtype.is_complex)
    return is_plain and x.size > 0 and max(p.products, copied) <= _MOST_ELEMENTS


def _is_read_in_place(p: Problem) -> bool:
    """The kernel knows no mode but zeros."""
    return p.mode == "zeros" and p.signals.x.dtype.name in _READ_TYPES


def add_steps(plan: Plan, p: Problem) -> None:
    (x, y, _, _), rates, is_in_place = p.signals, p.rates, _is_read_in_place(p)
    taps = None if p.values is None else np.ascontiguousarray(p.ready_taps(p.values))
    h = p.h if taps is None else Spec(taps.shape, p.sum).dense(CPU)
    reach = range(p.signals.length)
    if p.mode != "zeros":
        reach = range(min(rates.earliest(0), 0), max(rates.latest(p.signals.outputs - 1), 0) + 1)
    source = x if is_in_place else Spec((*x.shape[:-1], len(reach)), p.sum).dense(CPU)
    sizes = cpu_programs.sizes_of(rates._replace(offset=rates.offset - reach.start * rates.up))
    program = _program(source, h, y, sizes)

    def run(addresses: Sequence[int], stream: int) -> None:
        x_at, h_at, y_at = addresses
        if not is_in_place:
            with np.errstate(all="ignore"):
                samples = np.ascontiguousarray(samples_of(p, ArrayView(x_at, x).numpy(), None, reach))
            x_at = samples.ctypes.data
        program((x_at, h_at if taps is None else taps.ctypes.data, y_at), stream)

    plan.add(HostWork("resample_terms", run), p.at.x, p.at.h, p.at.y)


def _program(x: Form, h: Form, y: Form, sizes: Sequence[int]) -> Runner:
    def with_two_batch_axes(form: Form) -> Form:
        missing = 3 - len(form.shape)
        return form._replace(shape=(1,) * missing + form.shape, strides=(0,) * missing + form.strides)

    forms = {"x": with_two_batch_axes(x), "h": h, "y": with_two_batch_axes(y)}
    return cpu_programs.terms(x.dtype, h.dtype, y.dtype).runner(forms, sizes=sizes)
