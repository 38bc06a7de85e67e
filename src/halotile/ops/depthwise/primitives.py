"""Convolve, transpose and filter gradient, at any rank. The derivative of each is made of the three.

A fourth, backward, gives all of a convolution's gradients at once, and is only a quicker way to those.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from halotile.errors import ArgumentValueError
from halotile.ops.common.activations import ACTIVATIONS
from halotile.ops.depthwise import batching, planning
from halotile.ops.depthwise.options import Options, check_float, convolved, transposed
from halotile.ops.elementwise.primitive import times_slope
from halotile.primitives.arrays import Arrays, total
from halotile.primitives.primitive import Forms, Primitive, Specs, Values
from halotile.runtime import shelter
from halotile.runtime.plans import Plan
from halotile.runtime.view import Form, Spec

BACKWARD_CALLER = "backward"


class Operands(NamedTuple):
    """A convolution's inputs, or their specs, forms or tangents."""

    x: Any
    weight: Any
    bias: Any = None
    ids: Any = None
    states: Any = None
    starts: Any = None


class Depthwise(Primitive[Options]):
    optional: Sequence[str] = ("bias", "ids", "states", "starts")
    plain_options = Options

    def is_differentiable(self, options: Options) -> bool:
        return True

    def may_exchange(self, options: Options, inputs: Values) -> bool:
        x, weight = inputs[0], inputs[self.inputs.index("weight")]
        axes, channel = list(options.position_axes), options.channel_axis
        if weight.shape[0] != x.shape[channel]:  # A filter's channel may be on another rank.
            axes.append(channel)
        return any(
            (place.dim % x.ndim - x.ndim if array.ndim == x.ndim and array is not weight else channel) in axes
            for array in inputs
            for place in getattr(array, "placements", ())
            if place.is_shard()
        )

    def batch(
        self, xp: Arrays, options: Options, inputs: Values, mapped: Sequence[bool], count: int, caller: str
    ) -> Values:
        folded = batching.fold(self, xp, options, inputs, mapped, count, caller)
        return folded or super().batch(xp, options, inputs, mapped, count, caller)


class Convolve(Depthwise):
    name, inputs = "convolve", Operands._fields
    standard_module = "halotile.ops.depthwise.standard"
    sharded_module = "halotile.ops.depthwise.sharded"

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        given = Operands(*inputs)
        check_float("initial_states", given.states)
        result = convolved(options, given.x, given.weight, given.bias)
        if given.ids and given.ids.shape != (tokens := (result.shape[0], *options.lengths(result.shape))):
            raise ArgumentValueError(f"seq_idx has shape {given.ids.shape}; it must be {tokens}")
        return [result]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        return [_order_like(options, Operands(*inputs).x)]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        _planner(options).convolve(plan, options, planning.located((*self.inputs, "y"), (*inputs, *results)))

    def jvp(self, xp: Arrays, options: Options, inputs: Values, tangents: Values) -> Values:
        given, linear = Operands(*inputs), options._replace(activation=None)
        tangent = _change(xp, linear, given, Operands(*tangents))
        if options.activation:
            tangent = times_slope(ACTIVATIONS[options.activation], self.call(linear, given)[0], tangent)
        return [tangent]

    def vjp(
        self, xp: Arrays, options: Options, inputs: Values, cotangents: Values, wanted: Sequence[bool]
    ) -> Values:
        (dy,), needs = cotangents, Operands(*wanted)
        if options.activation or needs.weight or needs.bias:
            dx, dweight, dbias, dstates = BACKWARD.call(options, (dy, *inputs), None, BACKWARD_CALLER)
            return Operands(dx, dweight, dbias, states=dstates)
        dx, dstates = _transpose(options, dy, Operands(*inputs), BACKWARD_CALLER)
        return Operands(dx, None, states=dstates)


class Transpose(Depthwise):
    """From y back to x and its states. With no template for x, each channel has weight.shape[1] filters."""

    name, inputs, results = "transpose", ("y", *Operands._fields), ("out", "out_states")
    optional, templates = (*Depthwise.optional, "x"), ("x", "states")
    standard_module, sharded_module = Convolve.standard_module, Convolve.sharded_module

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        y, given = inputs[0], Operands(*inputs[1:])
        assert y
        return [_strong(given.x) or transposed(options, y, given.weight, given.bias), _strong(given.states)]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        like = Operands(*inputs[1:]).x or inputs[0]
        assert like
        return [_order_like(options, like), None]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        arrays = planning.located((*self.inputs, "x", "states"), (*inputs, *results))
        _planner(options).transpose(plan, options, arrays)

    def jvp(self, xp: Arrays, options: Options, inputs: Values, tangents: Values) -> Values:
        y, given, dy, changes = inputs[0], Operands(*inputs[1:]), tangents[0], Operands(*tangents[1:])
        terms = []
        if dy is not None:
            terms.append(self.call(options, (dy, *given._replace(bias=None))))
        if changes.weight is not None or changes.bias is not None:
            weight = _or_zeros(xp, changes.weight, given.weight)
            terms.append(self.call(options, (y, *given._replace(weight=weight, bias=changes.bias))))
        return [total(parts) for parts in zip(*terms, strict=True)]

    def vjp(
        self, xp: Arrays, options: Options, inputs: Values, cotangents: Values, wanted: Sequence[bool]
    ) -> Values:
        y, given, needs = inputs[0], Operands(*inputs[1:]), Operands(*wanted[1:])
        x, states = _or_zeros(xp, cotangents[0], given.x), cotangents[1]
        # Each of a channel's m filters counts as the one filter of a channel of its own.
        spread, taps = options.spread(given.weight.shape), given.weight.shape[-options.rank :]
        weight = _reshaped(given.weight, (given.weight.shape[0] * spread, 1, *taps))
        forward = given._replace(x=x, weight=weight, bias=None, states=states)
        dy = dweight = dbias = None
        if wanted[0]:
            dy = _cropped(options, CONVOLVE.call(options, forward)[0], y)
            dy = batching.sum_neighbours(options, dy, spread)
        if needs.weight:
            repeated = batching.repeat_channels(xp, options, y, spread)
            dweight = _reshaped(FILTER_GRADIENT.call(options, (repeated, *forward))[0], given.weight.shape)
        if needs.bias:
            dbias = _channel_sums(options, x, given.bias)
        return dy, *Operands(None, dweight, dbias)


class FilterGradient(Depthwise):
    """From x and y to the weight and the bias."""

    name, inputs, results = "filter_gradient", ("y", *Operands._fields), ("out", "out_bias")
    templates = ("weight", "bias")

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        given = Operands(*inputs[1:])
        return [_strong(given.weight), _strong(given.bias)]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        return [_filter_order(options, Operands(*inputs[1:]).weight), None]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        arrays = planning.located((*self.inputs, "weight", "bias"), (*inputs, *results))
        _planner(options).filter_gradient(plan, options, arrays)

    def jvp(self, xp: Arrays, options: Options, inputs: Values, tangents: Values) -> Values:
        y, given, dy, changes = inputs[0], Operands(*inputs[1:]), tangents[0], Operands(*tangents[1:])
        terms = []
        if dy is not None:
            terms.append(self.call(options, (dy, *given)))
        if changes.x is not None or changes.states is not None:
            changed = given._replace(x=_or_zeros(xp, changes.x, given.x), bias=None, states=changes.states)
            terms.append(self.call(options, (y, *changed)))
        return [total(parts) for parts in zip(*terms, strict=True)]

    def vjp(
        self, xp: Arrays, options: Options, inputs: Values, cotangents: Values, wanted: Sequence[bool]
    ) -> Values:
        y, given, needs = inputs[0], Operands(*inputs[1:]), Operands(*wanted[1:])
        forward = given._replace(weight=_or_zeros(xp, cotangents[0], given.weight), bias=cotangents[1])
        dy = _cropped(options, CONVOLVE.call(options, forward)[0], y) if wanted[0] else None
        dx, dstates = _transpose(options, y, forward) if needs.x or needs.states else (None, None)
        return dy, *Operands(dx, None, states=dstates)


class Backward(Depthwise):
    name, inputs, results = (
        "convolve_backward",
        ("y", *Operands._fields),
        ("dx", "dweight", "dbias", "dstates"),
    )
    is_fused = True

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        given = Operands(*inputs[1:])
        return list(map(_strong, (given.x, given.weight, given.bias, given.states)))

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        given = Operands(*inputs[1:])
        return [_order_like(options, given.x), _filter_order(options, given.weight), None, None]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        _planner(options).backward(
            plan, options, planning.located((*self.inputs, *self.results), (*inputs, *results))
        )

    def composed(self, xp: Arrays, options: Options, inputs: Values, caller: str) -> Values:
        dy, given, linear = inputs[0], Operands(*inputs[1:]), options._replace(activation=None)
        if options.activation:
            dy = times_slope(ACTIVATIONS[options.activation], CONVOLVE.call(linear, given)[0], dy)
        dx, dstates = _transpose(linear, dy, given, caller)
        return dx, *FILTER_GRADIENT.call(linear, (dy, *given)), dstates


CONVOLVE, TRANSPOSE, FILTER_GRADIENT, BACKWARD = Convolve(), Transpose(), FilterGradient(), Backward()


def _planner(options: Options) -> Any:
    if options.method != "direct":
        return shelter.load("halotile.ops.depthwise.long.planning")
    return planning if options.rank == 1 else shelter.load("halotile.ops.depthwise.spatial.planning")


def _order_like(options: Options, form: Form) -> Sequence[int]:
    """Its memory order. torch knows channels last by all the strides, so axes of one element move too."""
    order = form.memory_order
    if options.rank == 1 or not options.is_channels_first:
        return order
    channel = options.channel_axis % len(order)
    last = [*(axis for axis in range(len(order)) if axis != channel), channel]

    def telling(axes: Sequence[int]) -> list[int]:
        return [axis for axis in axes if form.shape[axis] > 1]

    return last if order != sorted(order) and telling(order) == telling(last) else order


def _filter_order(options: Options, weight: Form) -> Sequence[int] | None:
    """A channels-last weight differs only in the stride of its second axis, but DDP compares that too."""
    is_last = options.rank > 1 and len(weight.shape) == options.rank + 2 and weight.strides[1] == 1
    return [0, *range(2, options.rank + 2), 1] if is_last else None


def _transpose(options: Options, y: Any, given: Operands, caller: str = "") -> Values:
    return TRANSPOSE.call(options, (y, *given._replace(bias=None)), None, caller)


def _change(xp: Arrays, options: Options, given: Operands, changes: Operands) -> Any:
    """A convolution is linear in x with its states, and in the weight with the bias."""
    terms = []
    if changes.x is not None or changes.states is not None:
        terms.append(given._replace(x=_or_zeros(xp, changes.x, given.x), bias=None, states=changes.states))
    if changes.weight is not None or changes.bias is not None:
        terms.append(given._replace(weight=_or_zeros(xp, changes.weight, given.weight), bias=changes.bias))
    return total(CONVOLVE.call(options, term)[0] for term in terms)


def _channel_sums(options: Options, x: Any, like: Any) -> Any:
    """As the bias's gradient of a filter with one tap: one pass, and rounded once to the type of ``like``."""
    one_tap = like.reshape((*like.shape, 1, *[1] * options.rank))
    return FILTER_GRADIENT.call(Options(layout=options.layout), (x, *Operands(x, one_tap, like)))[1]


def _or_zeros(xp: Arrays, array: Any, like: Any) -> Any:
    return xp.zeros_like(like) if array is None else array


def _reshaped(array: Any, shape: Sequence[int]) -> Any:
    """Even to its own shape, torch's reshape would forget that a weight is channels-last."""
    return array if tuple(array.shape) == tuple(shape) else array.reshape(shape)


def _cropped(options: Options, y: Any, like: Any) -> Any:
    """With a dilation, output_padding can add positions that make room for more windows."""
    lengths = options.lengths(like.shape)
    if options.lengths(y.shape) == lengths:
        return y
    kept = [slice(length) for length in lengths]
    return y[(..., *kept)] if options.is_channels_first else y[(..., *kept, slice(None))]


def _strong(spec: Spec | None) -> Spec | None:
    return spec and Spec(spec.shape, spec.dtype)
