"""The operands of a call of cuBLAS or cuFFT: where they lie, and which of their elements have no value."""

from typing import NamedTuple

import numpy as np

from halotile.check.host.allocations import Allocations
from halotile.check.host.blas_work import FORMATS, Array, Format, Matrix
from halotile.check.host.context import Context
from halotile.check.memory import Buffer
from halotile.check.reporting.finding import Finding
from halotile.check.reporting.unwritten import Part
from halotile.errors import UnjudgedError

SUCCESS, NOT_INITIALIZED, INVALID_VALUE = 0, 1, 7  # Values of cublasStatus_t.
POINTER = Format("pointer", "u8", "u8")
_BY_COLUMNS = "cuBLAS stores a matrix a column at a time, and a leading dimension is the step between columns"


class AbandonedError(Exception):
    """The call has a finding, and does no more. It returns this status."""

    def __init__(self, status: int) -> None:
        self.status = status


class Operand(NamedTuple):
    """A batch of matrices that is known to lie within its buffer. Its arrays have three axes."""

    matrix: Matrix
    batch: int
    format: Format
    buffer: Buffer
    offset: int  # In bytes, of its first element.

    def _view(self, array: Array, dtype: str, *inner: int) -> Array:
        matrix, size = self.matrix, self.format.size
        shape = (self.batch, matrix.rows, matrix.columns, *inner)
        steps = (
            matrix.batch_step * size,
            matrix.row_step * size,
            matrix.column_step * size,
            *[1] * len(inner),
        )
        view: Array = np.ndarray(shape, dtype, array.data, self.offset, steps)
        return view.swapaxes(1, 2) if matrix.is_transposed else view

    @property
    def bits(self) -> Array:
        return self._view(self.buffer.data, self.format.stored)

    def values(self, *index: slice) -> Array:
        values = self.format.decode(self.bits[index])
        return values.conj() if self.matrix.is_conjugated else values

    def lacking(self) -> Array:
        """True for each element that has no value."""
        defined = self.buffer.defined
        if defined is None or self._view(defined, "u1", self.format.size).min() == 255:
            return np.broadcast_to(False, (self.batch, *self.matrix.shape))
        # Compared as raw items, which is many times faster than byte by byte.
        item = f"V{self.format.size}" if self.format.size > 8 else f"u{self.format.size}"
        return np.asarray(self._view(defined, item) != np.frombuffer(b"\xff" * self.format.size, item))

    def mark_written(self, lacking: Array | None) -> None:
        defined, origins = self.buffer.defined, self.buffer.origins
        if defined is None or origins is None:
            return
        own = self._view(defined, "u1", self.format.size)
        own[...] = 255
        if lacking is not None:
            lacking = np.broadcast_to(lacking, own.shape[:3])
            own[lacking] = 0
            self._view(origins.view(np.uint8), "u1", self.format.size)[lacking] = 0

    def parts(self) -> list[Part]:
        matrix, size = self.matrix, self.format.size
        start = self.offset + min((matrix.rows - 1) * matrix.row_step * size, 0)
        width, rows, pitch = matrix.rows * size, matrix.columns, matrix.column_step * size
        if matrix.row_step != 1:
            width, rows, pitch = size, matrix.rows, abs(matrix.row_step) * size
        if pitch in (0, width) or rows == 1:
            width, rows, pitch = width * rows if pitch else width, 1, 0
        step = matrix.batch_step * size
        if rows == 1 and step == width:
            return [Part(self.buffer, start, width * self.batch)]
        return [
            Part(self.buffer, start + n * step, width, rows, pitch) for n in range(self.batch if step else 1)
        ]


class Operands:
    """Those of one call. What comes from an element with no value has none, and counts once it is used."""

    def __init__(self, context: Context, allocations: Allocations, name: str, stream: int) -> None:
        self._context, self._allocations, self._name, self._stream = context, allocations, name, stream
        self._reads: list[Part] = []
        self._writes: list[Part] = []
        self._blame: tuple[Finding, Buffer] | None = None

    def refuse(self, reason: str, hint: str = "") -> AbandonedError:
        self._context.find("launch-config", f"{self._name} is refused: {reason}", hint=hint)
        return AbandonedError(INVALID_VALUE)

    def format_of(self, number: int) -> Format:
        if number not in FORMATS:
            raise UnjudgedError(
                f"line {self._context.where.line} uses {self._name} with the data type {number}, "
                "which the checker lacks; use compute-sanitizer on a GPU"
            )
        return FORMATS[number]

    def reading(self, matrix: Matrix, batch: int = 1, format: Format | None = None) -> Operand:
        operand = self._place(matrix, batch, format or self.format_of(matrix.type), "reads")
        self._reads += operand.parts()
        return operand

    def writing(self, matrix: Matrix, batch: int = 1) -> Operand:
        operand = self._place(matrix, batch, self.format_of(matrix.type), "writes")
        self._writes += operand.parts()
        return operand

    def begin(self) -> None:
        """Once all are named."""
        self._context.operate(self._name, self._stream, self._reads, self._writes)
        self._reads, self._writes = [], []

    def lacking(self, operand: Operand, hint: str = "") -> Array | None:
        """Which elements have no value, if any. The first such operand is to blame for the results'."""
        lacking = operand.lacking()
        if not any(lacking.strides) or not (count := int(lacking.sum())):
            return None
        if self._context.session.is_partial:
            return lacking  # The work that was left out may have written them.
        label = operand.buffer.label
        cause = (
            f"{self._name} reads {operand.matrix.role}, in {label.name}, "
            f"and {count:,} of its {lacking.size:,} elements have no value"
        )
        finding = self._context.machine.wording.at(
            "uninitialized-read", self._context.where, cause, hint=label.hint or hint, buffer=label.name
        )
        self._blame = self._blame or (finding, operand.buffer)
        return lacking

    def finish(self, output: Operand, lacking: Array | None) -> None:
        label = output.buffer.label
        if lacking is not None and self._blame and output.buffer.is_shared:
            self.report_blame()  # The host may use it unseen.
            lacking = None
        output.mark_written(lacking)
        if lacking is not None and self._blame:
            finding, source = self._blame
            label.suspect = source.label.suspect or finding
        elif output.bits.nbytes == output.buffer.size:
            label.suspect, label.hint = None, ""

    def report_blame(self) -> None:
        if self._blame:
            self._context.session.add(*self._blame)

    def _place(self, matrix: Matrix, batch: int, format: Format, verb: str) -> Operand:
        role, size = matrix.role, format.size
        is_broadcast = not matrix.column_step and role == "C" and self._name == "cublasLtMatmul"
        if matrix.column_step < matrix.rows and not is_broadcast:
            reason = (
                f"{role} is stored in columns of {matrix.rows:,} elements, "
                f"more than its leading dimension of {matrix.column_step:,}"
            )
            raise self.refuse(reason, _BY_COLUMNS)
        buffer = self._holder(matrix)
        # A vector with a negative step starts at its far end.
        last_in_column = (matrix.rows - 1) * abs(matrix.row_step)
        first = matrix.address - buffer.address
        reach = (batch - 1) * matrix.batch_step * size
        end = first + max(reach, 0) + (last_in_column + (matrix.columns - 1) * matrix.column_step + 1) * size
        if (start := first + min(reach, 0)) < 0 or end > buffer.size:
            shape = " x ".join(f"{n:,}" for n in (batch, matrix.rows, matrix.columns) if n > 1) or "1"
            cause = (
                f"{self._name} {verb} {role}, {shape} of {format.name}, from byte {start:,} to byte {end:,} "
                f"of {buffer.label.name}, which has {buffer.size:,}"
            )
            is_blas_matrix = matrix.columns > 1 and self._name.startswith("cublas")
            hint = f"check its sizes and type; {_BY_COLUMNS}" if is_blas_matrix else ""
            raise self._fault("out-of-bounds", cause, hint=hint, buffer=buffer.label.name)
        if matrix.address % size:
            cause = f"{self._name} is given {role} at an address that is no multiple of {size}"
            raise self._fault("misaligned", cause, buffer=buffer.label.name)
        return Operand(matrix, batch, format, buffer, first + last_in_column * size * (matrix.row_step < 0))

    def _holder(self, matrix: Matrix) -> Buffer:
        buffer, hint = self._context.memory.find(matrix.address), ""
        if buffer and not self._allocations.holder(matrix.address):
            raise UnjudgedError(
                f"line {self._context.where.line} uses {self._name} on registered host memory, "
                "which the checker lacks; use compute-sanitizer on a GPU"
            )
        if buffer and not buffer.is_freed:
            return buffer
        if buffer:
            problem = f"{buffer.label.name}, which has been freed"
        elif not matrix.address:
            problem = "a null pointer"
        elif matrix.role in ("alpha", "beta", "result"):
            problem, hint = "host memory", "set CUBLAS_POINTER_MODE_HOST, or pass a device pointer"
        else:
            problem, hint = "host memory", "copy it to memory from cudaMalloc"
        raise self._fault("invalid-pointer", f"for {matrix.role}, {self._name} is given {problem}", hint=hint)

    def _fault(self, kind: str, cause: str, hint: str = "", buffer: str | None = None) -> AbandonedError:
        self._context.find(kind, cause, hint=hint, buffer=buffer)
        return AbandonedError(SUCCESS)  # On a GPU it would come to light only later.
