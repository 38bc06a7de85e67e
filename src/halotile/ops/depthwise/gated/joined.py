"""The gated backward pass, with the gradients of x and its gates as slices of one array.

That array is the gradient of a projection that was split into them along its channels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from halotile.ops.depthwise import planning
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.problem import sliced
from halotile.primitives.primitive import Forms, Primitive, Specs, Values
from halotile.runtime.plans import NULL, Plan


class Joining(NamedTuple):
    options: Options
    places: tuple[tuple[str, int], ...]  # For each result that is a slice: its name, and which one it is.


class JoinedBackward(Primitive[Joining]):
    """It has no name, and so no derivatives: it is only for a backward pass that nothing records."""

    def __init__(self, separate: Any) -> None:
        self.separate, self.inputs, self.optional = separate, separate.inputs, separate.optional
        self.results = "dprojection", *separate.results[1:4]
        super().__init__()

    def shapes(self, options: Joining, inputs: Specs) -> Specs:
        dx, *others = self.separate.shapes(options.options, inputs)[:4]
        channels = dx.shape[options.options.channel_axis] * len(options.places)
        return [options.options.shaped(dx, channels, options.options.lengths(dx.shape)), *others]

    def orders(self, options: Joining, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        return list(self.separate.orders(options.options, inputs, results)[:4])

    def plan(self, plan: Plan, options: Joining, inputs: Forms, results: Forms) -> None:
        arrays = planning.located((*self.inputs, *self.results), (*inputs, *results))
        (whole, at), axis = arrays.pop("dprojection"), options.options.channel_axis
        assert whole
        each = whole.shape[axis] // len(options.places)
        arrays |= dict.fromkeys(("dinput_gate", "doutput_gate"), (None, NULL))
        for name, place in options.places:
            arrays[name] = sliced(whole, at, axis, range(place * each, (place + 1) * each))
        self.separate.plan_located(plan, options.options, arrays)

    def gradients(self, options: Joining, arrays: Values, caller: str) -> Values:
        """As the separate primitive gives them."""
        whole, *others = self.call(options, arrays, None, caller)
        axis = options.options.channel_axis
        each, after = whole.shape[axis] // len(options.places), [slice(None)] * (-1 - axis)
        parts = {name: whole[(..., slice(n * each, (n + 1) * each), *after)] for name, n in options.places}
        return parts["dx"], *others, parts.get("dinput_gate"), parts.get("doutput_gate")
