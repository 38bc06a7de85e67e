"""Correlation and convolution as one primitive. Its gradients are ranges of lags of the same."""

from collections.abc import Sequence
from typing import Any

from halotile.ops.signal import cpu, gpu, problem
from halotile.ops.signal.problem import Options
from halotile.primitives.arrays import Arrays, example_specs, summed_to, total
from halotile.primitives.primitive import Forms, Primitive, Specs, Values
from halotile.runtime.dtypes import FLOAT32
from halotile.runtime.plans import HostWork, Plan, Pointer


class Correlate(Primitive[Options]):
    name, inputs = "correlate", ("in1", "in2")
    plain_options = Options

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        in1, in2 = filter(None, inputs)
        return [problem.result_of(options, in1, in2)]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        in1, in2 = filter(None, inputs)
        return [(in1 if len(in1.shape) >= len(in2.shape) else in2).memory_order]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        described = problem.describe(options, *filter(None, (*inputs, *results)))
        if plan.gpu:
            gpu.add_steps(plan, described)
        else:
            plan.add(
                HostWork("a direct sum or an FFT, in blocks", cpu.prepare(described)), *map(Pointer, range(3))
            )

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
        axis, shapes = problem.aligned_shapes(options.axis, *specs)
        a, b = (array.reshape(shape) for array, shape in zip(inputs, shapes, strict=True))
        first, taps = problem.first_lag(options, shapes[0][axis], shapes[1][axis]), shapes[1][axis]
        # For each input: the two operands, whether they are convolved, and the lag of its first sample.
        if options.flips:
            ways = [(dy, b, False, 1 - taps - first), (dy, a, False, 1 - taps - first)]
        else:
            ways = [(dy, b, True, 1 - taps - first), (a, dy, False, first)]

        def gradient(index: int) -> Any:
            (*operands, flips, lag), spec, shape = ways[index], specs[index], shapes[index]
            is_summed = any(own != dy.shape[n] for n, own in enumerate(shape) if n != axis)
            wider = (
                FLOAT32.name
                if is_summed and xp.spec(dy).dtype.is_half and not specs[1 - index].dtype.size > 4
                else None
            )
            lags = int(lag), int(lag + shape[axis] - 1)
            own = options._replace(flips=flips, axis=axis, lags=lags, dtype=wider)
            found = summed_to(self.call(own, operands)[0], shape).reshape(spec.shape)
            return xp.cast(
                found.real if xp.spec(found).dtype.is_complex and not spec.dtype.is_complex else found,
                spec.dtype,
            )

        return [gradient(index) if wanted[index] else None for index in range(2)]

    def batch(
        self, xp: Arrays, options: Options, inputs: Values, mapped: Sequence[bool], count: int, caller: str
    ) -> Values:
        """The examples are one more axis to broadcast over."""
        examples = example_specs(xp, inputs, mapped)
        axis, shapes = problem.aligned_shapes(options.axis, *examples)
        arrays = [
            a.reshape((count if flag else 1, *shape))
            for a, flag, shape in zip(inputs, mapped, shapes, strict=True)
        ]
        return self.call(options._replace(axis=axis + 1), arrays)


CORRELATE = Correlate()
