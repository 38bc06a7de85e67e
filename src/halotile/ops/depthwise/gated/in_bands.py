"""The backward pass of a filter with both gates that is too long for one kernel.

Two launches of a band kernel each give two products of their sums. The first repeats the convolution, for the
gradients of the output gate and of the sums. The second is its transpose, for those of x and the input gate.
"""

from dataclasses import replace

from halotile.ops.common.placed import Placed
from halotile.ops.depthwise import gpu, gpu_general
from halotile.ops.depthwise.gated.products import add_product, room_in_order
from halotile.ops.depthwise.problem import NO_GATES, Gates, Problem, Second
from halotile.runtime.plans import Plan


def add_backward(plan: Plan, p: Problem, solved: Problem) -> bool:
    """False, with the plan left unfinished, if the bands can't take it."""
    gates, dgates = p.gates, solved.gates
    is_plain = p.window.boundary == "zeros" and not (p.ids or p.states or gates.residual)
    if not (is_plain and gates.input_gate and gates.output_gate):
        return False
    x, dy = Placed(p.x, p.at.x), Placed(p.y, p.at.y)
    gated, dsums = room_in_order(plan, p, x), room_in_order(plan, p, dy)
    plain = replace(p, gates=NO_GATES).with_arrays(x=gated)
    again = replace(
        plain.with_arrays(y=dgates.output_gate),
        gates=Gates(None, dy, gates.output_gate),
        second=Second(dsums, takes_back=True),
    )
    to_inputs, to_filters = replace(plain, activation=None).with_arrays(y=dsums).gradient_problems(solved)
    if not (transposed := to_inputs.as_convolution()):
        return False
    back = replace(
        transposed, gates=Gates(None, gates.input_gate, x), second=Second(dgates.input_gate, takes_back=False)
    )
    add_product(plan, gated, x, gates.input_gate)
    for own in (again, back):
        if not (candidates := gpu.plain_candidates(plan, own)):
            return False
        plan.choose(candidates)
    gpu_general.add_filter_gradient(plan, to_filters)
    return True
