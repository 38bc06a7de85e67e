"""Correlation and convolution as one primitive. Its gradients are ranges of lags of the same."""

from collections.abc import Sequence
from typing import Any

from halotile.ops.filters import back_ends
from halotile.ops.signal import cpu, gpu, problem
from halotile.ops.signal.layout import is_empty, layout_of, result_of
from halotile.ops.signal.nd import problem as nd_problem
from halotile.ops.signal.problem import Options
from halotile.primitives.arrays import Arrays, example_specs, gradient_for, summed_to, total
from halotile.primitives.primitive import Forms, Primitive, Specs, Values
from halotile.runtime import shelter
from halotile.runtime.dtypes import FLOAT32, INT64
from halotile.runtime.plans import Plan


class Correlate(Primitive[Options]):
    name, inputs = "correlate", ("in1", "in2")
    plain_options = Options

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        in1, in2 = filter(None, inputs)
        return [result_of(options, in1, in2)]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        in1, in2 = filter(None, inputs)
        if is_empty(options, in1.spec, in2.spec):
            return [None]
        return [(in1 if len(in1.shape) >= len(in2.shape) else in2).memory_order]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        whole = nd_problem.describe(options, *filter(None, (*inputs, *results)))
        if not whole.y.dtype.is_inexact and whole.y.dtype is not INT64:  # As convolve2d's may be.
            back_ends.add_steps(plan, whole)
            return
        if not plan.gpu:
            cpu.add_steps(plan, whole, options.method, options.normalize)
        elif len(whole.filter.axes) > 1:
            shelter.load("halotile.ops.signal.nd.gpu").add_steps(
                plan, whole, options.method, options.normalize
            )
        else:
            gpu.add_steps(plan, problem.describe(options, whole), whole)

    def is_differentiable(self, options: Options) -> bool:
        return not options.normalize

    def jvp(self, xp: Arrays, options: Options, inputs: Values, tangents: Values) -> Values:
        (in1, in2), (d1, d2) = inputs, tangents
        (result,) = filter(None, self.shapes(options, [xp.spec(in1), xp.spec(in2)]))
        same_type = options._replace(dtype=result.dtype.name)
        pairs = [pair for pair in ((d1, in2), (in1, d2)) if pair[0] is not None and pair[1] is not None]
        return [total(self.call(same_type, pair)[0] for pair in pairs)]

    def vjp(
        self, xp: Arrays, options: Options, inputs: Values, cotangents: Values, wanted: Sequence[bool]
    ) -> Values:
        (dy,), specs = cotangents, [xp.spec(array) for array in inputs]
        if is_empty(options, *specs):
            return [xp.zeros_like(array) for array in inputs]
        layout = layout_of(options, *specs)
        shapes, axes = (layout.in1, layout.in2), tuple(layout.lags)
        a, b = (array.reshape(shape) for array, shape in zip(inputs, shapes, strict=True))
        dy = dy.conj() if layout.is_conjugated else dy
        firsts = [lags.first for lags in layout.lags.values()]
        mirrored = [1 - layout.in2[axis] - first for axis, first in zip(axes, firsts, strict=True)]
        # For each input: the two operands, whether they are convolved, and the lags of its first sample.
        if options.flips:
            ways = [(dy, b, False, mirrored), (dy, a, False, mirrored)]
        else:
            ways = [(dy, b, True, mirrored), (a, dy, False, firsts)]

        def gradient(index: int) -> Any:
            (*operands, flips, starts), shape = ways[index], shapes[index]
            is_summed = any(own != dy.shape[n] for n, own in enumerate(shape) if n not in axes)
            wider = (
                FLOAT32.name
                if is_summed and xp.spec(dy).dtype.is_half and not specs[1 - index].dtype.size > 4
                else None
            )
            lags = tuple((int(lag), int(lag + shape[n] - 1)) for n, lag in zip(axes, starts, strict=True))
            own = Options(flips, "full", options.method, axes, lags, False, wider, options.promotion)
            return gradient_for(xp, summed_to(self.call(own, operands)[0], shape), specs[index])

        return [gradient(index) if wanted[index] else None for index in range(2)]

    def batch(
        self, xp: Arrays, options: Options, inputs: Values, mapped: Sequence[bool], count: int, caller: str
    ) -> Values:
        """The examples are one more axis to broadcast over."""
        examples = example_specs(xp, inputs, mapped)
        if is_empty(options, *examples):
            return super().batch(xp, options, inputs, mapped, count, caller)
        layout = layout_of(options, *examples)
        arrays = [
            array.reshape((count if flag else 1, *shape))
            for array, flag, shape in zip(inputs, mapped, (layout.in1, layout.in2), strict=True)
        ]
        if options.convention == "fftconvolve" and options.mode == "same":  # It keeps in1's shape.
            arrays[0] = xp.broadcast(arrays[0], (count, *layout.in1))
        return self.call(options._replace(axis=tuple(axis + 1 for axis in layout.lags)), arrays)


CORRELATE = Correlate()
