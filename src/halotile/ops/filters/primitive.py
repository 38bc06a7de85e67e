"""Filters with boundaries as one primitive. Its gradients are filters and correlations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from halotile.ops.common.boundary import WITHOUT_SAMPLES
from halotile.ops.common.window import Window
from halotile.ops.filters import back_ends
from halotile.ops.filters.options import COPY, ONE, Options, Pass, aligned_weights, describe, result_of
from halotile.ops.filters.shortening import shortened
from halotile.ops.resample.primitives import FOLD, Folding
from halotile.ops.signal import problem as signal
from halotile.ops.signal.primitive import CORRELATE
from halotile.primitives.arrays import Arrays, gradient_for, summed_to, total
from halotile.primitives.primitive import Forms, Primitive, Specs, Values
from halotile.runtime.dtypes import BOOL, FLOAT32, UINT8
from halotile.runtime.plans import Plan
from halotile.runtime.view import Spec

_FOLD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap", "symmetric": "symmetric"}


class Filtering(Primitive[Options]):
    name, inputs, optional, results = "filter", ("input", "weights"), ("weights",), ("output",)
    plain_options = Options

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        image, weights = inputs
        assert image
        return [result_of(options, image, weights)]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        assert inputs[0]
        return [inputs[0].memory_order]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        (image, weights), (result,) = inputs, results
        assert image
        assert result
        self.cache.make_room(sum(len(own.taps.data) for own in options.passes if own.taps))
        if result.dtype is BOOL and len(options.passes) > 1:
            # Between passes, each of SciPy's booleans holds a whole byte.
            between = Spec(result.shape, UINT8).dense(result.device, result.memory_order)
            at = plan.room_for(between)
            back_ends.add_steps(plan, replace(describe(options, image, weights, between), y_at=at))
            back_ends.add_steps(plan, replace(describe(COPY, between, None, result), x_at=at))
        else:
            back_ends.add_steps(plan, shortened(describe(options, image, weights, result)))

    def is_differentiable(self, options: Options) -> bool:
        return True

    def kept(self, options: Options, inputs: Specs) -> Sequence[bool]:
        return [inputs[1] is not None, True]

    def jvp(self, xp: Arrays, options: Options, inputs: Values, tangents: Values) -> Values:
        (image, weights), (d_image, d_weights) = inputs, tangents
        by_image = None if d_image is None else self.call(options._replace(fill=0), (d_image, weights))[0]
        by_weights = None if d_weights is None else self.call(options, (image, d_weights))[0]
        return [total((by_image, by_weights))]

    def vjp(
        self, xp: Arrays, options: Options, inputs: Values, cotangents: Values, wanted: Sequence[bool]
    ) -> Values:
        (image, weights), (dy,) = inputs, cotangents
        if any(extent == 0 for extent in dy.shape):
            return [None if array is None else xp.zeros_like(array) for array in inputs]
        return [
            self._image_gradient(xp, options, image, weights, dy) if wanted[0] else None,
            self._weights_gradient(xp, options, image, weights, dy) if wanted[1] else None,
        ]

    def _image_gradient(self, xp: Arrays, options: Options, image: Any, weights: Any, dy: Any) -> Any:
        """Passes commute, so those whose adjoints need no folding stay together in one call."""
        back = options._replace(
            fill=0, flips=not options.flips, conjugates=not options.conjugates, dtype=None
        )
        whole = tuple(_adjoint(own) for own in options.passes if not _folds(own))
        rest = [own for own in options.passes if _folds(own)]
        if xp.spec(dy).dtype.is_half and (rest or not xp.spec(image).dtype.is_half):
            dy = xp.cast(dy, FLOAT32)  # So as to round only once.
        found = self.call(back._replace(passes=whole), (dy, weights))[0] if whole else dy
        for own in rest:
            found = self.call(back._replace(passes=(_adjoint(own),)), (found, weights))[0]
            for axis, window in _folds(own).items():
                folding = Folding(axis % found.ndim, window.left, window.right, _FOLD_MODES[window.boundary])
                (found,) = FOLD.call(folding, (found,))
        return gradient_for(xp, summed_to(found, image.shape), xp.spec(image))

    def _weights_gradient(self, xp: Arrays, options: Options, image: Any, weights: Any, dy: Any) -> Any:
        """The padded image's correlation with dy, at one lag for each tap."""
        (own,), dtype = options.passes, xp.spec(dy).dtype
        zeros = ("zeros",) if options.fill else WITHOUT_SAMPLES
        if any(window.boundary not in zeros for window in own.windows):
            padding = Pass(own.axes, tuple(window._replace(taps=1) for window in own.windows), ONE)
            image = self.call(Options((padding,), options.fill, dtype=dtype.name), (image, None))[0]
            lags = tuple((0, window.taps - 1) for window in own.windows)
        else:
            lags = tuple((-window.left, window.taps - 1 - window.left) for window in own.windows)
        wider = FLOAT32 if dtype.is_half else dtype
        request = signal.Options(False, "full", "auto", own.axes, lags, False, wider.name, "numpy")
        found = CORRELATE.call(request, (image, dy))[0]
        found = summed_to(found, aligned_weights(own, tuple(weights.shape), dy.ndim))
        found = xp.flip(found, own.axes) if options.flips else found
        return gradient_for(xp, found if options.conjugates else found.conj(), xp.spec(weights))

    def batch(
        self, xp: Arrays, options: Options, inputs: Values, mapped: Sequence[bool], count: int, caller: str
    ) -> Values:
        """The examples are one more axis in front."""
        image, weights = inputs
        if weights is not None and not mapped[1] and weights.ndim > len(options.passes[0].axes):
            weights = weights[None]
        return self.call(options, (image if mapped[0] else image[None], weights))


def _folds(own: Pass) -> dict[int, Window]:
    """The axes on which a pass's adjoint is not itself a filter with a boundary."""

    def is_filter(window: Window) -> bool:
        if window.boundary in WITHOUT_SAMPLES or not (window.left or window.right):
            return True
        if window.boundary == "symmetric" and own.taps and own.shape == (2 * window.left + 1,):
            return own.keeps_shape and np.array_equal(own.taps.values, own.taps.values[::-1])
        return window.boundary == "circular" and own.keeps_shape

    return {axis: window for axis, window in zip(own.axes, own.windows, strict=True) if not is_filter(window)}


def _adjoint(own: Pass) -> Pass:
    """For taps in reverse order. On an axis that folds, the result covers the padding too."""
    folds = _folds(own)
    windows = [
        Window(window.taps, left=window.taps - 1, right=window.taps - 1)
        if axis in folds
        else window.reversed()._replace(boundary=window.boundary if window.left or window.right else "zeros")
        for axis, window in zip(own.axes, own.windows, strict=True)
    ]
    return own._replace(windows=tuple(windows))


FILTER = Filtering()
