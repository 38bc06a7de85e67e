"""Resampling, the taps' gradient and the folding of margins. Each one's derivative is made of the three."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from halotile.ops.resample import cpu_gradients, gpu, gpu_general
from halotile.ops.resample.extension import WITHOUT_SAMPLES
from halotile.ops.resample.options import (
    Options,
    axis_of,
    filter_spec,
    host_taps,
    placed,
    result_of,
    with_extent,
)
from halotile.ops.resample.problem import Places, Problem, Signals
from halotile.primitives.arrays import Arrays, gradient_for, summed_to, total
from halotile.primitives.primitive import Forms, Primitive, Specs, Values
from halotile.runtime import shelter
from halotile.runtime.dtypes import BY_NAME
from halotile.runtime.plans import NULL, Plan, Pointer
from halotile.runtime.view import CPU, Spec

Orders = Sequence[Sequence[int] | None]
_ONE_TAP = "float32", np.ones(1, np.float32).tobytes()


class Resample(Primitive[Options]):
    name, inputs, optional = "resample", ("x", "h", "background"), ("h", "background")
    plain_options = Options

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        x, h, background = inputs
        assert x
        return [result_of(options, x, h, background)]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Orders:
        return [inputs[0] and inputs[0].memory_order]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        (x, h, background), (y,) = inputs, results
        assert x
        assert y
        signals = Signals.along(axis_of(options.axis, x.shape), x, y, background)
        at = Places(Pointer(0), Pointer(1) if h else NULL, Pointer(2), Pointer(3))
        h = h or filter_spec(options, None).dense(CPU)
        rates = placed(options, signals.length, h.size)[0]
        p = Problem(
            signals, rates, h, at, options.mode, options.fill, options.gain, values=host_taps(options)
        )
        self.cache.make_room(0 if p.values is None else p.values.nbytes)
        if options.is_adjoint:
            p = replace(p, conjugates=h.dtype.is_complex).with_taps(range(h.size)[::-1])
        # The CPU's brings the schedule compiler, which takes a moment to load.
        back_end = gpu if plan.gpu else shelter.load("halotile.ops.resample.cpu")
        back_end.add_steps(plan, p.in_lowest_terms())

    def is_differentiable(self, options: Options) -> bool:
        return True

    def jvp(self, xp: Arrays, options: Options, inputs: Values, tangents: Values) -> Values:
        (x, h, background), (dx, dh, shift) = inputs, tangents
        options, terms = _settled(xp, options, inputs), list[Any]()
        if dx is not None or shift is not None:
            terms += self.call(_linear(options), (xp.zeros_like(x) if dx is None else dx, h, shift))
        if dh is not None:
            terms += self.call(options, (_less(xp, options, x, background), dh, None))
        return [total(terms)]

    def vjp(
        self, xp: Arrays, options: Options, inputs: Values, cotangents: Values, wanted: Sequence[bool]
    ) -> Values:
        (x, h, background), (dy,) = inputs, cotangents
        options, found = _settled(xp, options, inputs), list[Any]([None] * 3)
        if wanted[0] or wanted[2]:
            found[0] = _signal_gradient(xp, options, dy, h, x.shape[options.axis])
        if wanted[1]:
            (found[1],) = TAP_GRADIENT.call(options, (_less(xp, options, x, background), dy, h))
        if wanted[2]:
            found[2] = summed_to(dy, background.shape) - summed_to(found[0], background.shape)
        return _like(xp, found, inputs, wanted)

    def kept(self, options: Options, inputs: Specs) -> Sequence[bool]:
        return [inputs[1] is not None, True, True]

    def batch(
        self, xp: Arrays, options: Options, inputs: Values, mapped: Sequence[bool], count: int, caller: str
    ) -> Values:
        """The examples are one more batch axis, unless each has its own filter."""
        if mapped[1] or not mapped[0]:
            return super().batch(xp, options, inputs, mapped, count, caller)
        axis = axis_of(options.axis, tuple(inputs[0].shape[1:]))
        return self.call(options._replace(axis=axis + 1), inputs)


class TapGradient(Primitive[Options]):
    """Of a resampling with settled options. It has the type of dy."""

    name, inputs, templates = "resample_tap_gradient", ("x", "dy", "h"), ("h",)
    plain_options = Options

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        _, dy, h = filter(None, inputs)
        return [Spec(h.shape, dy.dtype)]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        x, dy, _, dh = filter(None, (*inputs, *results))
        signals = Signals.along(options.axis, x, dy)
        rates = placed(options, signals.length, dh.size)[0]
        at = Places(x=Pointer(0), h=Pointer(3), background=NULL, y=Pointer(1))
        p = Problem(signals, rates, dh, at, options.mode, options.fill, options.gain)
        if options.is_adjoint:
            p = replace(p, conjugates=dh.dtype.is_complex).with_taps(range(dh.size)[::-1])
        (gpu_general if plan.gpu else cpu_gradients).add_tap_gradient(plan, p)

    def is_differentiable(self, options: Options) -> bool:
        return True

    def jvp(self, xp: Arrays, options: Options, inputs: Values, tangents: Values) -> Values:
        (x, dy, h), (dx, ddy, _) = inputs, tangents
        by_x = None if dx is None else self.call(_linear(options), (dx, dy, h))[0]
        return [total([by_x, None if ddy is None else self.call(options, (x, ddy, h))[0]])]

    def vjp(
        self, xp: Arrays, options: Options, inputs: Values, cotangents: Values, wanted: Sequence[bool]
    ) -> Values:
        (x, dy, _), (taps,) = inputs, cotangents
        by_x = _signal_gradient(xp, options, dy, taps, x.shape[options.axis]) if wanted[0] else None
        by_dy = RESAMPLE.call(options, (x, taps, None))[0] if wanted[1] else None
        return _like(xp, [by_x, by_dy, None], inputs, [*wanted[:2], False])


class Folding(NamedTuple):
    axis: int
    left: int
    right: int
    mode: str


class Fold(Primitive[Folding]):
    """The transpose of extending a signal: the margins are added to the samples that they were made of."""

    name, inputs, plain_options = "fold_margins", ("x",), Folding

    def shapes(self, options: Folding, inputs: Specs) -> Specs:
        (x,) = filter(None, inputs)
        length = x.shape[options.axis] - options.left - options.right
        return [Spec(with_extent(x.shape, options.axis, length), x.dtype)]

    def orders(self, options: Folding, inputs: Forms, results: Specs) -> Orders:
        return [inputs[0] and inputs[0].memory_order]

    def plan(self, plan: Plan, options: Folding, inputs: Forms, results: Forms) -> None:
        signals = Signals.along(options.axis, *filter(None, (*inputs, *results)))
        (gpu_general if plan.gpu else cpu_gradients).add_fold(plan, signals, options.left, options.mode)

    def is_differentiable(self, options: Folding) -> bool:
        return True

    def jvp(self, xp: Arrays, options: Folding, inputs: Values, tangents: Values) -> Values:
        return self.call(options, tangents)

    def vjp(
        self, xp: Arrays, options: Folding, inputs: Values, cotangents: Values, wanted: Sequence[bool]
    ) -> Values:
        placement = -options.left, int(inputs[0].shape[options.axis])
        extending = Options(1, 1, options.axis, options.mode, stored=_ONE_TAP, placement=placement)
        return RESAMPLE.call(extending, (*cotangents, None, None))

    def kept(self, options: Folding, inputs: Specs) -> Sequence[bool]:
        return [False]

    def batch(
        self, xp: Arrays, options: Folding, inputs: Values, mapped: Sequence[bool], count: int, caller: str
    ) -> Values:
        return self.call(options._replace(axis=options.axis + 1), inputs)


def _settled(xp: Arrays, options: Options, inputs: Values) -> Options:
    """With a result type that no longer depends on the inputs', and an axis that is not negative."""
    (result,) = filter(None, RESAMPLE.shapes(options, [None if a is None else xp.spec(a) for a in inputs]))
    return options._replace(axis=axis_of(options.axis, result.shape), dtype=result.dtype.name)


def _linear(options: Options) -> Options:
    return options._replace(mode="zeros", fill=0) if options.mode == "constant" else options


def _less(xp: Arrays, options: Options, x: Any, background: Any) -> Any:
    if background is None:
        return x
    wide = BY_NAME[str(options.dtype)]
    return xp.cast(x, wide) - xp.cast(background, wide)


def _signal_gradient(xp: Arrays, options: Options, dy: Any, h: Any, length: int) -> Any:
    """The rates change places. Where margins were made of samples, they get gradients too, to fold back."""
    taps = int(filter_spec(options, None if h is None else xp.spec(h)).shape[0])
    rates, outputs = placed(options, length := int(length), taps)
    left = right = 0
    if options.mode not in WITHOUT_SAMPLES and outputs:
        left, right = max(-rates.earliest(0), 0), max(rates.latest(outputs - 1) + 1 - length, 0)
    adjoint = options._replace(
        up=options.down,
        down=options.up,
        mode="zeros",
        fill=0,
        is_adjoint=not options.is_adjoint,
        placement=(taps - 1 - rates.offset - left * options.up, left + length + right),
    )
    (dx,) = RESAMPLE.call(adjoint, (dy, h, None))
    return FOLD.call(Folding(options.axis, left, right, options.mode), (dx,))[0] if left or right else dx


def _like(xp: Arrays, gradients: Values, inputs: Values, wanted: Sequence[bool]) -> Values:
    """Each in its input's type."""
    each = zip(gradients, inputs, wanted, strict=True)
    return [gradient_for(xp, own, xp.spec(given)) if flag else None for own, given, flag in each]


RESAMPLE, TAP_GRADIENT, FOLD = Resample(), TapGradient(), Fold()
