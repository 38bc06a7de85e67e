"""Calls so small that their Python would take longer than their sums. All is planned in advance."""

from collections.abc import Sequence

import numpy as np

from halotile.ops.signal import cpu_sliding
from halotile.ops.signal.cpu_blocks import Blocks, Operand
from halotile.ops.signal.cpu_sums import Shape
from halotile.runtime import dtypes
from halotile.runtime.device import Runner
from halotile.runtime.dtypes import DType

_MOST_NANOSECONDS = 3e5  # Beyond, several threads would be quicker.
_MOST_NUMPY_TAPS = 4096  # Its sums don't go in blocks.


def kernel_nanoseconds(blocks: Blocks, total: DType) -> float | None:
    """None unless the kernel can take the arrays as they are."""
    x, h, y = blocks.x.form, blocks.h.form, blocks.y.form
    is_plain = total in dtypes.FLOATS and x.dtype is h.dtype is y.dtype is total
    if not (is_plain and x.step(-1, 1) == y.step(-1, 1) == 1 and len(y.shape) == len(blocks.shape.taps) + 1):
        return None
    estimate = cpu_sliding.method(blocks.shape, total.name).nanoseconds - cpu_sliding.CALL_NANOSECONDS
    return estimate + 2e3 if estimate < _MOST_NANOSECONDS else None


def by_kernel(blocks: Blocks, total: DType) -> Runner:
    kernel = cpu_sliding.kernel(total.name, len(blocks.shape.taps))
    forms = {"samples": blocks.x.form, "filters": blocks.h.form, "sums": blocks.y.form}
    return kernel.runner(forms, first=blocks.shape.first)


def numpy_nanoseconds(shape: Shape, total: DType) -> float | None:
    """For one short signal of any type."""
    if shape.rows > 1 or len(shape.taps) > 1 or shape.taps[0] > _MOST_NUMPY_TAPS:
        return None
    (length,), (taps,), (first,), (outputs,) = shape.lengths, shape.taps, shape.first, shape.outputs
    if first < 0 or first + outputs + taps - 1 > length:
        outputs = min(length, outputs + taps - 1) + taps - 1
    each = 10 + taps * (0.02 * total.size if total.is_inexact else 0.4)
    return estimate if (estimate := 8e3 + outputs * each) < _MOST_NANOSECONDS else None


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
