"""Overlap-save for real blocks of any rank, which keeps NaNs and infinities in the windows that hold them."""

import functools
import math

import numpy as np

from halotile.ops.signal import cpu_guard, cpu_tiles, cpu_transform
from halotile.ops.signal.cpu_copies import adjacent, aligned, padded, written
from halotile.ops.signal.cpu_sums import Array, Extents, Method, any_in_windows, spans_of
from halotile.ops.signal.cpu_tiling import Tiling, step_of

# How far a tile's peak may be above that of a window. float32 sums made in float64 have bits to spare.
_RATIO, _WIDENED_RATIO = 16, 1 << 30


def method(tiling: Tiling, dtype: str, is_guarded: bool) -> Method:
    """For one piece of the filter. A guard, on one axis, makes errors follow each window's own peak."""
    prepare = functools.partial(_Filters, tiling.sizes, dtype, _RATIO if is_guarded else 0)
    return Method(
        prepare, tiling.nanoseconds, tiling.steps, math.prod(tiling.sizes) * np.dtype(dtype).itemsize
    )


class _Filters:
    def __init__(self, sizes: Extents, dtype: str, ratio: int, filters: Array) -> None:
        self._sizes, self._dtype, self._ratio = sizes, dtype, ratio
        self._filters, self._status = adjacent(filters, dtype), 0
        # Kernels get only the addresses of these.
        self._transform, self._tables = cpu_transform.kernel(dtype), cpu_transform.tables(dtype, sizes)
        if len(filters) == 1:
            self._shared = self._filter_arguments()
            self._status = cpu_tiles.spectrum_kernel(dtype, len(sizes))(**self._shared)

    def _filter_arguments(self) -> dict[str, object]:
        return {
            "filters": self._filters,
            "spectrum": aligned(self._sizes, self._dtype),
            "facts": np.empty(len(cpu_tiles.FACT)),
            "transform": self._transform.address,
            "stages": self._tables.stages.ctypes.data,
        }

    def __call__(self, samples: Array, first: Extents, sums: Array) -> None:
        samples = adjacent(samples, self._dtype)
        with written(sums, self._dtype) as target:
            status = self._status or self._run(samples, first, target)
            if status == cpu_guard.UNEVEN:
                _Filters(self._sizes, "float64", _WIDENED_RATIO, self._filters)(samples, first, target)
            elif status == cpu_tiles.NOT_FINITE:
                is_finite = np.isfinite(samples)
                self._finite(np.where(is_finite, samples, 0), first, target)
                self._add_other_terms(samples, is_finite, first, target)

    def _run(self, samples: Array, first: Extents, sums: Array) -> int:
        taps, outputs = self._filters.shape[1:], sums.shape[1:]
        arguments = dict(self._shared) if len(self._filters) == 1 else self._filter_arguments()
        if self._ratio:
            run = cpu_guard.run_length(taps[0])
            peaks = np.empty((outputs[0] + taps[0]) // run + cpu_guard.SPARE_RUNS, self._dtype)
            arguments.update(peaks=peaks, run=run, ratio=self._ratio, may_give_up=self._dtype == "float32")
        steps = map(step_of, self._sizes, samples.shape[1:], taps, first, outputs)
        kernel, tile = (
            cpu_tiles.sums_kernel(self._dtype, len(taps), self._ratio > 0),
            aligned(self._sizes, self._dtype),
        )
        return kernel(samples=samples, sums=sums, tile=tile, first=first, steps=steps, **arguments)

    @property
    def _finite(self) -> "_Filters":
        is_finite = np.isfinite(self._filters)
        if is_finite.all():
            return self
        return _Filters(self._sizes, self._dtype, self._ratio, np.where(is_finite, self._filters, 0))

    def _add_other_terms(self, samples: Array, is_finite: Array, first: Extents, sums: Array) -> None:
        """Terms that are not finite give an infinity if they are all that infinity, and else NaN."""
        filters, taps = self._filters, self._filters.shape[1:]
        has_finite_taps = np.isfinite(filters).all()
        if has_finite_taps and not np.isinf(samples).any():
            marks = padded(~is_finite, first, spans_of(sums.shape[1:], taps), bool)
            np.copyto(sums, np.nan, where=any_in_windows(marks, taps))
            return

        def counted(x: Array, h: Array) -> Array:
            found = np.empty(sums.shape)
            _Filters(self._sizes, "float64", 0, h)(x, first, found)
            return np.rint(found, out=found)

        x_signs, h_signs = ((own > 0).astype(np.int8) - (own < 0) for own in (samples, filters))
        terms, balance = counted(~is_finite, np.ones_like(h_signs)), counted(x_signs * ~is_finite, h_signs)
        if not has_finite_taps:
            terms += counted(np.ones_like(x_signs), ~np.isfinite(filters))
            balance += counted(x_signs, h_signs * np.isinf(filters))
        np.copyto(sums, np.where(abs(balance) == terms, balance * np.inf, np.nan), where=terms > 0)
