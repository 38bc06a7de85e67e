"""Plans for the gated primitives."""

from halotile.ops.depthwise import planning
from halotile.ops.depthwise.gated.products import ABSENT, add_product, room_like
from halotile.ops.depthwise.options import Located, Options
from halotile.runtime.plans import Plan


def convolve(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    input_gate, output_gate, residual = (arrays.pop(n) for n in ("input_gate", "output_gate", "residual"))
    planning.convolve(plan, options, arrays | {"x": _gated(plan, arrays["x"], input_gate)})
    if output_gate[0] or residual[0]:
        add_product(plan, arrays["y"], arrays["y"], output_gate, residual)


def backward(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    input_gate, output_gate, dinput_gate, doutput_gate = (
        arrays.pop(name) for name in ("input_gate", "output_gate", "dinput_gate", "doutput_gate")
    )
    x, dy = arrays["x"], arrays["y"]
    arrays["x"] = _gated(plan, x, input_gate)
    if output_gate[0] and output_gate[0].size:
        assert doutput_gate[0] and dy[0]  # noqa: PT018
        arrays["y"] = inner = room_like(plan, doutput_gate[0], dy[0].dtype)
        planning.convolve(plan, options, {n: a for n, a in arrays.items() if not n.startswith("d")})
        add_product(plan, doutput_gate, inner, dy)
        add_product(plan, inner, dy, output_gate)
    dx = arrays["dx"]
    planning.backward(plan, options, arrays)
    if input_gate[0]:
        add_product(plan, dinput_gate, dx, x)
        add_product(plan, dx, dx, input_gate)


def _gated(plan: Plan, x: Located, gate: Located) -> Located:
    if not (x[0] and gate[0]):
        return x
    gated = room_like(plan, x[0])
    add_product(plan, gated, x, gate, ABSENT)
    return gated
