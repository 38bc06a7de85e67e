"""y = output_gate * activation(convolve(input_gate * x) + bias) + residual, and all its gradients at once.

The gated input is rounded to the type of x, so states, which hold it, change no result.
"""

from collections.abc import Sequence
from typing import Any

from halotile.errors import ArgumentValueError
from halotile.ops.depthwise import planning
from halotile.ops.depthwise.gated import planning as gated_planning
from halotile.ops.depthwise.gated.joined import JoinedBackward, Joining
from halotile.ops.depthwise.options import Located, Options, check_float
from halotile.ops.depthwise.primitives import BACKWARD, BACKWARD_CALLER, CONVOLVE, Depthwise, Operands
from halotile.ops.depthwise.problem import Gates
from halotile.primitives.arrays import Arrays, total
from halotile.primitives.primitive import Forms, Specs, Values
from halotile.runtime import shelter
from halotile.runtime.plans import Plan
from halotile.runtime.view import Spec


def _split(values: Values) -> tuple[Operands, Gates]:
    count = len(Operands._fields)
    return Operands(*values[:count]), Gates(*values[count:])


def check_gates(gates: Gates, x: Spec, result: Spec) -> None:
    for name, given in gates._asdict().items():
        check_float(name, given)
        owner, shape = ("x", x.shape) if name == "input_gate" else ("the result", result.shape)
        if given and given.shape != shape:
            raise ArgumentValueError(
                f"{name} has shape {given.shape}; it must have that of {owner}, {shape}. "
                "A view that is broadcast to it will do"
            )


class GatedConvolve(Depthwise):
    name, inputs = "gated_convolve", (*Operands._fields, *Gates._fields)
    optional = (*Depthwise.optional, *Gates._fields)
    standard_module, sharded_module = CONVOLVE.standard_module, CONVOLVE.sharded_module

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        given, gates = _split(inputs)
        (result,) = CONVOLVE.shapes(options, given)
        assert result
        check_gates(gates, given.x, result)
        return [result]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        return CONVOLVE.orders(options, _split(inputs)[0], results)

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        _planner(options).convolve(plan, options, planning.located((*self.inputs, "y"), (*inputs, *results)))

    def call(
        self, options: Options, arrays: Values, out: Any = None, caller: str = "", autocast: bool = False
    ) -> Values:
        return super().call(_noting_residual(options, arrays), arrays, out, caller, autocast)

    def repeat(
        self, options: Options, arrays: Values, out: Any, caller: str, autocast: bool
    ) -> Values | None:
        return super().repeat(_noting_residual(options, arrays), arrays, out, caller, autocast)

    def kept(self, options: Options, inputs: Specs) -> Sequence[bool]:
        return [name != "residual" or not spec for name, spec in zip(self.inputs, inputs, strict=True)]

    def jvp(self, xp: Arrays, options: Options, inputs: Values, tangents: Values) -> Values:
        (given, gates), (changes, gate_changes) = _split(inputs), _split(tangents)
        dtype = xp.spec(given.x).dtype
        inner = given._replace(x=_gated(xp, given.x, gates.input_gate))
        terms = [_gated(xp, changes.x, gates.input_gate)]
        if gate_changes.input_gate is not None:
            terms.append(_gated(xp, given.x, gate_changes.input_gate))
        changes, terms = changes._replace(x=total(terms)), [gate_changes.residual]
        if any(change is not None for change in changes):
            terms.append(_gated(xp, CONVOLVE.jvp(xp, options, inner, changes)[0], gates.output_gate))
        if gate_changes.output_gate is not None:
            terms.append(_gated(xp, CONVOLVE.call(options, inner)[0], gate_changes.output_gate))
        return [xp.cast(total(terms), dtype)]

    def vjp(
        self, xp: Arrays, options: Options, inputs: Values, cotangents: Values, wanted: Sequence[bool]
    ) -> Values:
        (dy,), (given, gates), (needs, _) = cotangents, _split(inputs), _split(wanted)
        if not (needs.x and wanted[-1]):
            options = options._replace(residual_is_x=False)
        has_own_gradient = wanted[-1] and not options.residual_is_x
        dresidual = xp.cast(dy, xp.spec(gates.residual).dtype) if has_own_gradient else None
        if not any(wanted[:-1]):
            return *Operands(None, None), None, None, dresidual
        if gates.input_gate is None and gates.output_gate is None and not options.residual_is_x:
            return *CONVOLVE.vjp(xp, options, given, cotangents, needs), None, None, dresidual
        dx, dweight, dbias, dstates, *dgates = _gradients(xp, options, dy, given, gates)
        return *Operands(dx, dweight, dbias, states=dstates), *dgates, dresidual


class GatedBackward(Depthwise):
    name, inputs = "gated_backward", (*BACKWARD.inputs, "input_gate", "output_gate")
    results = (*BACKWARD.results, "dinput_gate", "doutput_gate")
    optional = GatedConvolve.optional
    is_fused = True

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        gates = [spec and Spec(spec.shape, spec.dtype) for spec in inputs[-2:]]
        return [*BACKWARD.shapes(options, inputs[:-2]), *gates]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        like_x, *others = BACKWARD.orders(options, inputs[:-2], results)
        return [like_x, *others, like_x, like_x]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        self.plan_located(plan, options, planning.located((*self.inputs, *self.results), (*inputs, *results)))

    def plan_located(self, plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
        _planner(options).backward(plan, options, arrays)

    def composed(self, xp: Arrays, options: Options, inputs: Values, caller: str) -> Values:
        dy, (given, gates) = inputs[0], _split(inputs[1:])
        inner = given._replace(x=_gated(xp, given.x, gates.input_gate))
        dinner, *others = BACKWARD.call(options, (_gated(xp, dy, gates.output_gate), *inner), None, caller)
        dinput_gate = doutput_gate = None
        if gates.input_gate is not None:
            dinput_gate = _product(xp, dinner, given.x, like=gates.input_gate)
        if gates.output_gate is not None:
            doutput_gate = _product(xp, dy, CONVOLVE.call(options, inner)[0], like=gates.output_gate)
        dx = _gated(xp, dinner, gates.input_gate)
        return dx + dy if options.residual_is_x else dx, *others, dinput_gate, doutput_gate


GATED_CONVOLVE, GATED_BACKWARD = GatedConvolve(), GatedBackward()
_JOINED_BACKWARD = JoinedBackward(GATED_BACKWARD)


def _gradients(xp: Arrays, options: Options, dy: Any, given: Operands, gates: Gates) -> Values:
    arrays = dy, *given, gates.input_gate, gates.output_gate
    named = {"dx": given.x, "dinput_gate": gates.input_gate, "doutput_gate": gates.output_gate}
    parts = {name: part for name, part in named.items() if part is not None}
    places = xp.places_in_split(list(parts.values()), dy) if len(parts) > 1 else None
    if places and dy.shape == given.x.shape:
        joining = Joining(options, tuple(zip(parts, places, strict=True)))
        return _JOINED_BACKWARD.gradients(joining, arrays, BACKWARD_CALLER)
    return GATED_BACKWARD.call(options, arrays, None, BACKWARD_CALLER)


def _noting_residual(options: Options, arrays: Values) -> Options:
    """Only a call can tell that two inputs are one array. Later, equal values may have different tangents."""
    is_x = arrays[-1] is arrays[0] and options.method == "direct"
    return options if is_x == options.residual_is_x else Options(*options[:-1], is_x)


def _planner(options: Options) -> Any:
    return (
        gated_planning if options.method == "direct" else shelter.load("halotile.ops.depthwise.long.planning")
    )


def _product(xp: Arrays, a: Any, b: Any, like: Any) -> Any:
    return xp.cast(a * b, xp.spec(like).dtype)


def _gated(xp: Arrays, array: Any, gate: Any) -> Any:
    """In the array's type. An array that is None stands for zeros, and a gate that is None for ones."""
    return array if array is None or gate is None else _product(xp, array, gate, like=array)
