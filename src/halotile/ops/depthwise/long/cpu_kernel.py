"""The CPU's kernel for long filters: kernels/job.cuh's sums, round the signal package's transform.

That transform correlates, so b comes reversed, and a tile's first output is its first point.
"""

import functools
import math

from halotile.ops.signal import cpu_transform
from halotile.runtime.native.code import Code, Kernel
from halotile.runtime.native.memory import Lanes, Line
from halotile.runtime.native.values import INTEGER, TYPES, Operand, Value


class _Writer:
    """Arrays have the axes (filter, member, term, position)."""

    def __init__(self, dtype: str) -> None:
        self.code = code = Code()
        self._dtype, self._element, self._width = dtype, TYPES[dtype], 2 * cpu_transform.lanes_of(dtype)
        self.a, self.b, self.out = (code.array(name, dtype, 4) for name in ("a", "b", "out"))
        # Room for a segment of a, for the sum of products, and for all of a filter's spectra or else for one.
        work = code.array("work", dtype, 2)
        self._tile, self._total, self._spectra = work.moved([0]), work.moved([1]), work.moved([2])
        self._size = work.shape[1]
        self.filters, self.terms, self.partitions = map(code.integer, ("filters", "terms", "partitions"))
        self.tile_outputs, self._partition_taps = code.integer("tile_outputs"), code.integer("partition_taps")
        self._shift, self.keeps_spectra = code.integer("shift"), code.integer("keeps_spectra")
        self._transform, self._stages = code.integer("transform"), code.integer("stages")
        self.nonfinite = code.variable(code.constant(INTEGER, 0))

    def transform_b(self, filter_: Value, term: Value, partition: Value) -> None:
        spectrum, taps = self._spectrum(term, partition), self.b.shape[-1]
        start = taps - (partition + 1) * self._partition_taps
        gain = 2 / self._size.to(self._element)  # It undoes that of a transform and its inverse.
        self._fill(spectrum, self.b.moved([filter_, 0, term]), taps, start, self._partition_taps, gain)
        self._run_transform(spectrum, 0)

    def sum_tile(self, filter_: Value, member: Value, first: Value) -> None:
        code, length = self.code, self.a.shape[-1]
        outputs = (self.out.shape[-1] - first).at_most(self.tile_outputs)
        span, has_many = outputs + self._partition_taps - 1, self.terms * self.partitions > 1
        with code.when(has_many):
            self._clear(self._total, 0, self._size)
        for term, partition in code.box([self.terms, self.partitions]):
            start = first + self._shift + 1 - (partition + 1) * self._partition_taps
            with code.when(
                ((start < length) & (start + span > 0)) | (self.terms * self.partitions).equals(1)
            ):
                with code.when(self.keeps_spectra.equals(0)):
                    self.transform_b(filter_, term, partition)
                self._fill(self._tile, self.a.moved([filter_, member, term]), length, start, span, 1)
                spectrum = self._spectrum(term, partition)
                self._run_transform(self._tile, code.constant(INTEGER, 0).where(has_many, spectrum.address))
                with code.when(has_many):
                    self._add_product(spectrum)
        with code.when(has_many):  # Correlating an impulse with a spectrum brings its conjugate back.
            self._clear(self._tile, 0, self._size)
            self._tile[0] = 1
            self._run_transform(self._tile, self._total.address)
        for lanes in code.vectors(outputs, self._width):
            self.out.moved([filter_, member, 0, first])[lanes] = self._tile[lanes]

    def _spectrum(self, term: Value, partition: Value) -> Line:
        return self._spectra + (term * self.partitions + partition) * self.keeps_spectra * self._size

    def _add_product(self, spectrum: Line) -> None:
        """Of the tile's conjugate and the spectrum. Imaginary parts are in the second half."""
        half = self._size // 2
        for at in self.code.range(0, half, self._width):
            re, im, a, b = Lanes(at, self._width), Lanes(at + half, self._width), self._tile, spectrum
            self._total[re] += a[re] * b[re] + a[im] * b[im]
            self._total[im] += a[re] * b[im] - a[im] * b[re]

    def _fill(self, tile: Line, row: Line, length: Value, start: Value, span: Value, gain: Operand) -> None:
        """With a row's positions from ``start`` on. A NaN or infinity is read as 0, and noted."""
        code, first = self.code, (-start).at_least(0).at_most(self._size)
        end = (length - start).at_most(span).at_least(first).at_most(self._size)
        self._clear(tile, 0, first)
        self._clear(tile, end, self._size)
        seen = code.variable(code.constant(self._element.times(self._width), 0))
        for lanes in code.vectors(end - first, self._width):
            values = (row + start + first)[lanes]
            is_finite = abs(values) < math.inf
            (tile + first)[lanes], seen.now = (
                (values * gain).where(is_finite, 0),
                seen.now.where(is_finite, 1),
            )
        with code.when(seen.now.total() > 0):
            self.nonfinite.now = code.constant(INTEGER, 1)

    def _clear(self, tile: Line, start: Operand, end: Value) -> None:
        for lanes in self.code.vectors(end - start, self._width):
            (tile + start)[lanes] = 0

    def _run_transform(self, tile: Line, spectrum: Operand) -> None:
        self.code.call(
            cpu_transform.kernel(self._dtype), self._transform, tile=tile.address, spectrum=spectrum,
            half=self._size // 2, stages=self._stages, start=0, block=0,
        )  # fmt: skip
        self.code.finish_if_asked()


@functools.cache
def kernel(dtype: str) -> Kernel:
    """Its status is 1 if it met a NaN or infinity."""
    writer = _Writer(dtype)
    code, (_, members, _, outputs) = writer.code, writer.out.shape
    for filter_ in code.range(0, writer.filters):
        with code.when(writer.keeps_spectra > 0):
            for term, partition in code.box([writer.terms, writer.partitions]):
                writer.transform_b(filter_, term, partition)
        for member, first in code.box([members, outputs], [1, writer.tile_outputs]):
            writer.sum_tile(filter_, member, first)
    with code.when(writer.nonfinite.now > 0):
        code.finish(1)
    return code.compile()
