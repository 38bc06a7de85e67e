"""The candidates for a convolution on a GPU."""

from dataclasses import replace
from functools import partial

from halotile.ops.depthwise import gpu_costs, gpu_plain, gpu_scalar
from halotile.ops.depthwise.arguments import gate_pointers
from halotile.ops.depthwise.problem import POSITION, Problem
from halotile.ops.depthwise.tiled import convolve, sweep
from halotile.runtime.device import Launch
from halotile.runtime.plans import NULL, PREFERRED, Candidate, Plan

_MENDING_IDS, _NEAR_A_COPY = 0.1, 1.07  # Copies.
_UNNOTICED = 0.5  # Microseconds.


def add_convolve(plan: Plan, p: Problem) -> None:
    general = Candidate("general", gpu_scalar.microseconds(p), lambda: gpu_scalar.add_convolve(plan, p))
    plan.choose([*tuned_candidates(plan, p), general])


def tuned_candidates(plan: Plan, p: Problem) -> list[Candidate]:
    plain = plain_candidates(plan, p)
    return [*plain, *(_tiled_candidates(plan, p) if leave_room(p, plain) else [])]


def leave_room(p: Problem, found: list[Candidate]) -> bool:
    """Whether the tile kernels could gain on these. Sizing tiles takes the host a few milliseconds."""
    good_enough = _NEAR_A_COPY * gpu_costs.copy(p) + _UNNOTICED
    return bool(PREFERRED.get()) or all(candidate.microseconds > good_enough for candidate in found)


def _tiled_candidates(plan: Plan, p: Problem) -> list[Candidate]:
    found = convolve.candidates(plan, p, sweep.convolving(p), convolve.Arrays(source=p.at.x, result=p.at.y))
    if not (p.ids or p.states):
        return found
    add_seams = partial(gpu_scalar.add_seams, plan, p, only_heads=False)
    return [candidate.followed_by(add_seams, _mending_ids(p)) for candidate in found]


def plain_candidates(plan: Plan, p: Problem) -> list[Candidate]:
    """The windows and the bands."""
    assert plan.gpu
    if not p.x.size or _has_wide_steps(p):
        return []
    found = []

    def offer(name: str, fit: gpu_plain.Fit | None, reads_ids: bool = False) -> None:
        can_be_mended = reads_ids or not (p.ids and p.has_gates)  # mend_seams knows no gates.
        if fit and (launch := fit.launch) and can_be_mended:
            time = fit.microseconds + gpu_scalar.edge_microseconds(p) + (0 if reads_ids else _mending_ids(p))
            found.append(Candidate(name, time, lambda: _add(plan, p, launch, reads_ids)))

    plain = replace(p, ids=None)
    reads_ids = bool(p.ids) and p.dilation == 1  # Only the window kernels can.
    if p.channels_last:
        offer("channels_window", gpu_plain.channels_window(p if reads_ids else plain), reads_ids)
        offer("channels_band", gpu_plain.channels_band(plain, plan.gpu))
    else:
        offer("rows_window", gpu_plain.rows_window(p if reads_ids else plain), reads_ids)
    offer("rows_band", gpu_plain.rows_band(plain, plan.gpu))
    return found


def _mending_ids(p: Problem) -> float:
    return _MENDING_IDS * gpu_costs.copy(p) if p.ids else 0


def _add(plan: Plan, p: Problem, launch: Launch, reads_ids: bool) -> None:
    """The tuned kernels pad with zeros. The few outputs that this leaves wrong are worked out again."""
    at = p.at
    ids = [at.ids] if reads_ids else []
    plan.add(launch, at.x, at.weight, at.bias if p.bias else NULL, *ids, at.y, *gate_pointers(p))
    if p.window.boundary != "zeros":
        gpu_scalar.add_convolve(plan, p, p.window.outputs_inside(p.x.shape[POSITION], p.y.shape[POSITION]))
    if p.states and p.has_gates:
        gpu_scalar.add_gated_heads(plan, p)
    elif p.states or (p.ids and not reads_ids):
        gpu_scalar.add_seams(plan, p, only_heads=reads_ids)


def _has_wide_steps(p: Problem) -> bool:
    """Whether the bytes between two taps, in any array, are too many for the tuned kernels' 32 bits."""
    steps = [p.dilation * form.step(POSITION) * form.dtype.size for form in (p.x, p.y, *p.gate_forms)]
    return max(map(abs, [*steps, p.weight.step(1) * p.weight.dtype.size])) >= 2**31
