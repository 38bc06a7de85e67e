"""Plans for the gated primitives: one pass where a kernel takes the gates, or else apart.

Apart, each gate is an elementwise step round the plain convolution.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from halotile.ops.common.placed import Placed
from halotile.ops.depthwise import cpu, gpu, gpu_backward, gpu_costs, gpu_scalar, planning
from halotile.ops.depthwise.gated import in_bands
from halotile.ops.depthwise.gated.products import (
    ABSENT,
    add_product,
    add_two_products,
    room_in_order,
    room_like,
)
from halotile.ops.depthwise.options import Located, Options, canonical
from halotile.ops.depthwise.problem import (
    NO_GATES,
    POSITION,
    Gates,
    Problem,
    is_channels_last,
)
from halotile.runtime.plans import PREFERRED, Candidate, Plan
from halotile.runtime.view import Form

_LAUNCH = 2  # Microseconds.
_FORWARD_COPIES, _BACKWARD_COPIES = 1.5, 2.5  # The least that several launches take.


def convolve(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    gates = _take_gates(options, arrays, *Gates._fields)
    add_convolve(plan, replace(planning.problem_for(plan, options, arrays), gates=gates))


def backward(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    gates = _take_gates(options, arrays, "input_gate", "output_gate")
    gradients = _take_gates(options, arrays, "dinput_gate", "doutput_gate")
    p, solved = planning.backward_problems(plan, options, arrays)
    p = apart = replace(p, gates=gates)
    solved = replace(solved, gates=gradients)
    if options.residual_is_x and p.y.size:
        p = replace(p, gates=gates._replace(residual=Placed(p.y, p.at.y)))
        # Apart, a copy of dy in scratch memory would be overwritten by then.
        apart = replace(p, gates=gates._replace(residual=_take_gates(options, arrays, "y")[0]))
    candidates = _backward_candidates(plan, p, solved) if plan.gpu and _are_alike(p) else []
    _choose(plan, p, candidates, lambda own: _add_backward_apart(own, apart, solved), _BACKWARD_COPIES)


def _backward_candidates(plan: Plan, p: Problem, solved: Problem) -> list[Candidate]:
    found = list(filter(None, [gpu_backward.fused_candidate(plan, p, solved)]))
    if PREFERRED.get() or all(own.microseconds > _BACKWARD_COPIES * gpu_costs.copy(p) for own in found):
        trial, add = Plan(plan.gpu), partial(in_bands.add_backward, p=p, solved=solved)
        if add(trial):
            found.append(Candidate("gates_in_bands", _microseconds(trial), partial(add, plan)))
    return found


def _microseconds(trial: Plan) -> float:
    return trial.microseconds + _LAUNCH * len(trial.steps)


def _take_gates(options: Options, arrays: dict[str, Located], *names: str) -> Gates:
    """An empty one counts as absent."""
    located = [arrays.pop(name) for name in names]
    return Gates(
        *(Placed(canonical(form, options.layout), at) if form and form.size else None for form, at in located)
    )


def add_convolve(plan: Plan, p: Problem) -> None:
    if not p.has_gates:
        (gpu if plan.gpu else cpu).add_convolve(plan, p)
    elif plan.gpu:
        _choose(plan, p, _fused_candidates(plan, p), lambda own: _add_apart(own, p), _FORWARD_COPIES)
    elif cpu.suits_a_program(p):
        cpu.add_program(plan, p)
    else:
        _add_apart(plan, p)


def _fused_candidates(plan: Plan, p: Problem) -> list[Candidate]:
    if not _are_alike(p):
        return []
    general = Candidate("general", gpu_scalar.microseconds(p), lambda: gpu_scalar.add_convolve(plan, p))
    return [*gpu.plain_candidates(plan, p), general]


def _are_alike(p: Problem) -> bool:
    """Whether the gates have the type of x, and neighbouring threads would read neighbouring elements."""

    def is_in_order(form: Form) -> bool:
        if p.channels_last:
            return is_channels_last(form) or form.step(POSITION) == 0
        return form.step(POSITION, 1) == 1

    return all(form.dtype is p.x.dtype and is_in_order(form) for form in p.gate_forms)


def _choose(
    plan: Plan, p: Problem, fused: list[Candidate], add_apart: Callable[[Plan], None], copies: float
) -> None:
    """Apart takes at least so many copies. A closer estimate needs a plan of its own."""
    if not fused:
        add_apart(plan)
        return
    apart = copies * gpu_costs.copy(p) + _LAUNCH
    if not PREFERRED.get() and all(candidate.microseconds > apart for candidate in fused):
        trial = Plan(plan.gpu)
        add_apart(trial)
        apart = _microseconds(trial)
    plan.choose([*fused, Candidate("gates_apart", apart, lambda: add_apart(plan))])


def _add_apart(plan: Plan, p: Problem) -> None:
    y, gates = (p.y, p.at.y), p.gates
    plain = _with_gated_input(plan, p)
    if not (gates.output_gate or gates.residual):
        add_convolve(plan, plain)
        return
    # On the CPU the sums can be kept as they are. A GPU's kernels write only the type that they read.
    sums = y if plan.gpu or p.y.dtype is p.sum_type else room_like(plan, p.y, p.sum_type)
    add_convolve(plan, plain.with_arrays(y=sums))
    add_product(plan, y, sums, gates.output_gate or ABSENT, gates.residual or ABSENT)


def _with_gated_input(plan: Plan, p: Problem) -> Problem:
    """It has no gates left."""
    plain = replace(p, gates=NO_GATES)
    if not p.gates.input_gate:
        return plain
    gated = room_in_order(plan, p, Placed(p.x, p.at.x))
    add_product(plan, gated, (p.x, p.at.x), p.gates.input_gate)
    return plain.with_arrays(x=gated)


def _add_backward_apart(plan: Plan, p: Problem, solved: Problem) -> None:
    dy, dx, gates = Placed(p.y, p.at.y), Placed(solved.x, solved.at.x), p.gates
    plain = _with_gated_input(plan, p)
    if gates.output_gate:
        inner, dgate = room_in_order(plan, p, dy), solved.gates.output_gate
        # The gate's gradient is a forward pass with dy as the gate.
        has_own_type = dgate.form.dtype is p.x.dtype
        forward = replace(plain, gates=Gates(output_gate=dy))
        add_convolve(plan, forward.with_arrays(y=dgate if has_own_type else inner))
        if not has_own_type:
            add_product(plan, dgate, inner, ABSENT)
        add_product(plan, inner, dy, gates.output_gate)
        plain = plain.with_arrays(y=inner)
    (gpu_backward if plan.gpu else cpu).add_backward(plan, plain, replace(solved, gates=NO_GATES))
    if gates.input_gate:
        add_two_products(plan, dx, Placed(p.x, p.at.x), gates.input_gate, solved.gates.input_gate)
    if gates.residual:
        add_product(plan, dx, dx, ABSENT, gates.residual)
