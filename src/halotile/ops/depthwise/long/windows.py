"""Convolve, transpose and filter gradient by FFT, in any window.

Arrays have the axes (batch, channel, filter of that channel, phase, position), with one element on those that
they lack.
"""

from collections.abc import Callable, Iterable, Iterator

from halotile.ops.common.placed import Placed
from halotile.ops.common.window import Window
from halotile.ops.depthwise.long import cpu, gpu, steps
from halotile.ops.depthwise.long.phases import Plain, phases
from halotile.ops.depthwise.long.sums import ALONG, Finish, Sums, length
from halotile.runtime.dtypes import DType
from halotile.runtime.plans import Plan

_NO_FINISH = Finish()


class Solver:
    def __init__(self, plan: Plan, window: Window, real: DType) -> None:
        self._plan, self._window, self._real = plan, window, real
        self.most_scratch = 0  # The plan must end up with at least so many bytes.
        self._has_phases = window.stride > 1 or window.dilation > 1
        self._is_padded = window.boundary != "zeros"  # Then x is copied, with its padding.
        self._inner = window._replace(left=0) if self._is_padded else window

    def convolve(
        self, x: Placed, gate: Placed | None, h: Placed, y: Placed, finish: Finish = _NO_FINISH
    ) -> None:
        x, gate = self._prepared(x, gate)

        def sums_of(p: Plain) -> Sums:
            return Sums(p.x, p.h.reversed(ALONG), p.y, length(p.h) - 1 - p.left, self._real, gate)

        self._solve(y, lambda out: map(sums_of, self._plain(x, h, out)), finish)

    def filter_gradient(self, x: Placed, gate: Placed | None, h: Placed, y: Placed) -> None:
        x, gate = self._prepared(x, gate)

        def sums_of(p: Plain) -> Sums:
            return Sums(p.x, p.y.reversed(ALONG), p.h, length(p.y) - 1 - p.left, self._real, gate)

        self._solve(h, lambda out: map(sums_of, self._plain(x, out, y)))

    def transpose(self, x: Placed, h: Placed, y: Placed) -> None:
        def parts_for(out: Placed) -> Iterator[Sums]:
            return (Sums(p.y, p.h, p.x, p.left, self._real) for p in self._plain(out, h, y))

        if not self._is_padded:
            self._solve(x, parts_for)
            return
        padded = self._room_with_padding(x, self._real)
        self._solve(padded, parts_for)
        inside = padded.along(ALONG, self._window.left, length(x))
        for padding, repeated in self._edges(padded, inside):
            total = steps.folded(self._plan, padding, ALONG) if length(repeated) == 1 else padding
            steps.add_onto(self._plan, repeated, total)
        steps.add_gated(self._plan, x, inside)

    def _plain(self, x: Placed, h: Placed, y: Placed) -> Iterable[Plain]:
        return phases(x, h, y, self._inner) if self._has_phases else [Plain(x, h, y, self._inner.left)]

    def _solve(
        self, out: Placed, parts_for: Callable[[Placed], Iterable[Sums]], finish: Finish = _NO_FINISH
    ) -> None:
        """``parts_for`` gives the sums that add up to an array like ``out``."""
        plan = self._plan
        if not self._has_phases:
            (whole,) = parts_for(out)
            self._add_sums(whole._replace(finish=finish))
            return
        total, spare = steps.room(plan, out, self._real), steps.room(plan, out, self._real)
        steps.add_zeros(plan, total, total)
        for part in parts_for(total):
            for own in _with_one_summed_axis(part):
                term = Placed(own.out.form.spec.dense(out.form.device), spare.at)
                self._add_sums(own._replace(out=term))
                steps.add_onto(plan, own.out, term)
        steps.add_finish(plan, out, total, finish)

    def _add_sums(self, sums: Sums) -> None:
        """Later steps get the same scratch memory."""
        plan, before = self._plan, self._plan.scratch
        (gpu if plan.gpu else cpu).add_sums(plan, sums)
        self.most_scratch, plan.scratch = max(self.most_scratch, plan.scratch), before

    def _prepared(self, x: Placed, gate: Placed | None) -> tuple[Placed, Placed | None]:
        """x with its padding, and its gate if that is still to be applied."""
        if self._is_padded:
            whole = self._room_with_padding(x, x.form.dtype)
            inside = whole.along(ALONG, self._window.left, length(x))
            steps.add_gated(self._plan, inside, x, gate)
            for padding, repeated in self._edges(whole, inside):
                steps.add_gated(self._plan, padding, repeated)
            return whole, None
        if gate and self._has_phases:
            return steps.copied(self._plan, x, gate=gate), None
        return x, gate

    def _room_with_padding(self, x: Placed, dtype: DType) -> Placed:
        padded = self._window.left + length(x) + self._window.right
        return steps.room(self._plan, x, dtype, (*x.form.shape[:ALONG], padded))

    def _edges(self, whole: Placed, inside: Placed) -> Iterator[tuple[Placed, Placed]]:
        """Each side's padding, from the samples outwards, and the samples that it repeats."""
        window = self._window
        for count, outer, inner in (
            (window.left, whole, inside),
            (window.right, whole.reversed(ALONG), inside.reversed(ALONG)),
        ):
            repeated = {
                "reflect": inner.along(ALONG, 1, count),
                "replicate": inner.along(ALONG, 0, 1),
                "circular": inner.along(ALONG, length(inner) - 1, count, -1),
            }[window.boundary]
            if count:
                yield outer.along(ALONG, count - 1, count, -1), repeated


def _with_one_summed_axis(sums: Sums) -> list[Sums]:
    """A filter's gradient may sum over both the batch and the phases."""
    if len(sums.summed_axes) < 2:
        return [sums]
    axis = min(sums.summed_axes, key=sums.extents.__getitem__)
    return [sums.along(axis, range(n, n + 1)) for n in range(sums.extents[axis])]
