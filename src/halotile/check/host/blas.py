"""The far side of the stand-in for cuBLAS, which computes in NumPy, and of that for cuRAND."""

import os

import numpy as np

from halotile.check.compiling import nvcc
from halotile.check.host import blas_products
from halotile.check.host.allocations import Allocations
from halotile.check.host.blas_operands import NOT_INITIALIZED, POINTER, SUCCESS, AbandonedError, Operands
from halotile.check.host.blas_products import Product, either
from halotile.check.host.blas_work import WORK_BYTES, Array, Matrix, Work
from halotile.check.host.context import CallFailedError, Context

_FIXED_BETA = {"ger": 1, "axpy": 1, "scal": 0, "copy": 0}  # In the routines that take none.
_REDUCTIONS = ("dot", "nrm2", "asum", "amax", "amin")


class Blas:
    REQUESTS = "blas blas_no_handle curand_library"

    def __init__(self, context: Context, allocations: Allocations) -> None:
        self._context, self._allocations = context, allocations
        # The last products and their buffers' versions. A timing loop asks for the same ones again.
        self._last: tuple[list[Product], list[int]] | None = None

    def blas(self, address: int, stream: int, result_address: int) -> tuple[int, bool]:
        """Returns the status, and whether a result for the host is now at ``result_address``."""
        context = self._context
        if context.sticky:
            raise CallFailedError(context.sticky)
        work = Work.unpack(context.channel.read(address, WORK_BYTES))
        context.has_used_a_library = True
        operands = Operands(context, self._allocations, work.name, stream)
        try:
            with np.errstate(all="ignore"):
                result = self._run(operands, work)
        except AbandonedError as abandoned:
            return abandoned.status, False
        if result:
            context.channel.write(result_address, result)
        return SUCCESS, bool(result)

    def blas_no_handle(self, name: int, length: int) -> int:
        call = self._context.text(name, length).removesuffix("_v2")
        cause = f"{call} is given a handle that was never created, or has been destroyed"
        self._context.find("invalid-pointer", cause, hint="create one before the call, and destroy it after")
        return NOT_INITIALIZED

    def curand_library(self, address: int, room: int) -> None:
        """Gives the path of the toolkit's own, or else a name for the system to find."""
        found = sorted(nvcc.toolkit().root.glob("lib*/libcurand.so*"))
        self._context.channel.write(
            address, os.fsencode(found[0] if found else "libcurand.so.10")[: room - 1]
        )

    def _run(self, operands: Operands, work: Work) -> bytes:
        if (lowest := min(work.batch, *work.a.shape, *work.b.shape, *work.d.shape)) < 0:
            raise operands.refuse(f"one of its sizes is {lowest:,}")
        if work.routine in _REDUCTIONS:
            return _reduce(operands, work)
        if not work.batch * work.d.rows * work.d.columns:
            return b""
        if work.routine == "swap":
            _swap(operands, work)
            return b""
        alpha = 1 if work.routine == "copy" else _scalar(operands, work, "alpha", work.alpha)
        beta = (
            _FIXED_BETA[work.routine]
            if work.routine in _FIXED_BETA
            else _scalar(operands, work, "beta", work.beta)
        )
        if work.routine not in ("product", "ger"):
            _add(operands, work, alpha, beta)
            return b""
        items = _batch_items(operands, work, alpha) if work.has_pointer_arrays else [work]
        products = [blas_products.place(operands, item, alpha, beta) for item in items]
        operands.begin()
        if self._last != (products, _versions(products)):
            for product in products:
                blas_products.carry_out(operands, product, self._context.session, work.name)
            self._last = (products, _versions(products)) if _is_repeatable(products) else None
        return b""


def _versions(products: list[Product]) -> list[int]:
    return [operand.buffer.version for product in products for operand in product.inputs + product.outputs]


def _is_repeatable(products: list[Product]) -> bool:
    """Whether doing them again changes nothing, as long as nothing else has touched their buffers."""
    read = {operand.buffer for product in products for operand in product.inputs}
    written = {operand.buffer for product in products for operand in product.outputs}
    return not read & written and not any(buffer.is_shared for buffer in read | written)


def _vector(role: str, address: int, type: int, length: int) -> Matrix:
    return Matrix(role, address, type, length, 1, 1, length, 0, False, False)


def _scalar(operands: Operands, work: Work, role: str, given: bytes) -> complex:
    format = operands.format_of(work.scalar_type)
    if not work.are_scalars_on_device:
        return format.decode(np.frombuffer(given, format.stored, 1)).item()  # type: ignore[no-any-return]
    operand = operands.reading(_vector(role, int.from_bytes(given[:8], "little"), work.scalar_type, 1))
    if operands.lacking(operand) is not None:
        operands.report_blame()
    return operand.values().item()  # type: ignore[no-any-return]


def _batch_items(operands: Operands, work: Work, alpha: complex) -> list[Work]:
    """One product for each place in the arrays of pointers."""

    def matrices(matrix: Matrix) -> list[Matrix]:
        role = f"the array of pointers to {matrix.role}"
        pointers = operands.reading(_vector(role, matrix.address, 0, work.batch), format=POINTER)
        if operands.lacking(pointers) is not None:
            operands.report_blame()
            raise AbandonedError(SUCCESS)
        addresses = enumerate(pointers.bits.ravel().tolist())
        return [matrix._replace(role=f"{matrix.role}[{n}]", address=address) for n, address in addresses]

    has_factors = alpha and work.a.shape[1]
    factors = [matrices(factor) if has_factors else [factor] * work.batch for factor in (work.a, work.b)]
    triples = zip(*factors, matrices(work.d), strict=True)
    return [work._replace(batch=1, a=a, b=b, c=c, d=c) for a, b, c in triples]


def _add(operands: Operands, work: Work, alpha: complex, beta: complex) -> None:
    """D = alpha A + beta B."""
    terms = [(scale, operands.reading(m)) for scale, m in ((alpha, work.a), (beta, work.b)) if scale]
    output = operands.writing(work.d)
    operands.begin()
    lacking = either([operands.lacking(term) for _, term in terms])
    # A copy keeps every bit.
    scaled = [term.values() if scale == 1 else scale * term.values() for scale, term in terms]
    output.bits[...] = sum(scaled[1:], scaled[0]) if scaled else 0
    operands.finish(output, lacking)


def _swap(operands: Operands, work: Work) -> None:
    x, y = operands.writing(work.a), operands.writing(work.d)
    operands.begin()
    x_lacking, y_lacking = operands.lacking(x), operands.lacking(y)
    x.bits[...], y.bits[...] = y.bits.copy(), x.bits.copy()
    operands.finish(x, y_lacking)
    operands.finish(y, x_lacking)


def _reduce(operands: Operands, work: Work) -> bytes:
    """Returns the result, unless it goes to the device."""
    matrices = (work.a, work.b) if work.routine == "dot" else (work.a,)
    vectors = [operands.reading(matrix) for matrix in matrices if matrix.rows]
    output = operands.writing(work.d) if work.are_scalars_on_device else None
    operands.begin()
    is_lacking = any(operands.lacking(vector) is not None for vector in vectors)
    wide = [vector.values().ravel() * np.float64(1) for vector in vectors]
    result = np.array(
        [_reduction(work.routine, *wide) if wide else 0], operands.format_of(work.d.type).stored
    )
    if output is None:
        operands.report_blame()
        return result.tobytes()
    output.bits[...] = result
    operands.finish(output, np.array(True) if is_lacking else None)
    return b""


def _reduction(routine: str, x: Array, y: Array | None = None) -> object:
    if y is not None:
        return x @ y
    if routine == "nrm2":
        return np.hypot.reduce(np.abs(x))  # No square overflows.
    sizes = np.abs(x.real) + np.abs(x.imag)
    if routine == "asum":
        return sizes.sum()
    return 1 + (sizes.argmax() if routine == "amax" else sizes.argmin())  # BLAS counts from 1.
