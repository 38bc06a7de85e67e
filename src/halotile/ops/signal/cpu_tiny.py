"""Calls so small that their Python would take longer than their sums. All is planned in advance."""

from collections.abc import Sequence

import numpy as np

from halotile.ops.signal import cpu_sliding
from halotile.ops.signal.cpu_blocks import Blocks, Operand
from halotile.ops.signal.cpu_sums import Shape
from halotile.runtime import dtypes
from halotile.runtime.device import Runner
from halotile.runtime.dtypes import DType
from halotile.runtime.view import CPU, Spec

_MOST_NANOSECONDS = 3e5  # Beyond, several threads would be quicker.
_INTEGER_SLOWING = 3  # Most CPUs have no 64-bit product of vectors.
_MOST_NUMPY_TAPS = 4096  # Its sums don't go in blocks.


def kernel_nanoseconds(blocks: Blocks, total: DType) -> float | None:
    """For real sums of one block."""
    if total.is_complex or len(blocks.y.form.shape) > len(blocks.shape.taps) + 1:
        return None
    estimate = cpu_sliding.method(blocks.shape, total.name).nanoseconds - cpu_sliding.CALL_NANOSECONDS
    estimate *= 1 if total.is_inexact else _INTEGER_SLOWING
    if not _is_plain(blocks, total):
        estimate += 1e4 + blocks.x.form.size + blocks.y.form.size
    return estimate + 2e3 if estimate < _MOST_NANOSECONDS else None


def _is_plain(blocks: Blocks, total: DType) -> bool:
    """Whether the kernel can take the arrays as they are."""
    x, h, y = blocks.x.form, blocks.h.form, blocks.y.form
    return x.dtype is h.dtype is y.dtype is total and x.step(-1, 1) == y.step(-1, 1) == 1


def by_kernel(blocks: Blocks, total: DType) -> Runner:
    x, h, y, is_plain = blocks.x, blocks.h, blocks.y, _is_plain(blocks, total)
    forms = (own.form if is_plain else Spec(own.form.shape, total).dense(CPU) for own in (x, h, y))
    kernel = cpu_sliding.kernel(total.name, len(blocks.shape.taps), cpu_sliding.vector_bytes(blocks.shape))
    run = kernel.runner(
        dict(zip(("samples", "filters", "sums"), forms, strict=True)), first=blocks.shape.first
    )

    @np.errstate(all="ignore")
    def run_on_copies(addresses: Sequence[int], stream: int) -> None:
        samples = x.values(x.at(addresses[0])).astype(total.storage, order="C")
        filters = h.values(h.at(addresses[1])).astype(total.storage, order="C")
        sums = np.empty(y.form.shape, total.storage)
        run([samples.ctypes.data, filters.ctypes.data, sums.ctypes.data], stream)
        y.at(addresses[2])[...] = dtypes.encode(sums, y.form.dtype)

    return run if is_plain else run_on_copies


def numpy_nanoseconds(shape: Shape, total: DType) -> float | None:
    """For one short signal of any type."""
    if shape.rows > 1 or len(shape.taps) > 1 or shape.taps[0] > _MOST_NUMPY_TAPS:
        return None
    (length,), (taps,), (first,), (outputs,) = shape.lengths, shape.taps, shape.first, shape.outputs
    if first < 0 or first + outputs + taps - 1 > length:
        outputs = min(length, outputs + taps - 1) + taps - 1
    each = 10 + taps * (0.02 * total.size if total.is_inexact else 0.4)
    return estimate if (estimate := 7e3 + outputs * each) < _MOST_NANOSECONDS else None


def by_numpy(blocks: Blocks, total: DType) -> Runner:
    (length,), (taps,), (first,), (outputs,) = blocks.shape[2:]
    start, stop = max(first, 0), min(first + outputs + taps - 1, length)
    mode, skipped = ("valid", 0) if stop - start == outputs + taps - 1 else ("full", first - start + taps - 1)
    x, h, y = (
        Operand(own.form._replace(shape=(extent,), strides=own.form.strides[1:]), is_conjugated)
        for own, extent, is_conjugated in (
            (blocks.x, stop - start, blocks.x.is_conjugated),
            (blocks.h, taps, total.is_complex and not blocks.h.is_conjugated),  # NumPy conjugates the taps.
            (blocks.y, outputs, False),
        )
    )
    distance, storage = start * x.form.strides[0] * x.form.dtype.size, total.storage
    kept = slice(skipped, skipped + outputs)

    def run(addresses: Sequence[int], stream: int) -> None:
        samples = x.values(x.at(addresses[0] + distance)).astype(storage, copy=False)
        sums = np.correlate(samples, h.values(h.at(addresses[1])).astype(storage, copy=False), mode)  # type: ignore[call-overload]
        y.at(addresses[2])[:] = dtypes.encode(sums[kept], y.form.dtype)

    return np.errstate(all="ignore")(run) if total.is_inexact else run
