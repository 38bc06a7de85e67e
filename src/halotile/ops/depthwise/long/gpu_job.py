"""The host's side of kernels/job.cuh and samples.cuh, for sums in three axes."""

import ctypes
from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile.ops.common.activations import ACTIVATIONS
from halotile.ops.common.indexing import DIVISORS, ceil_div, divisor, evenly
from halotile.ops.common.placed import Placed
from halotile.ops.depthwise.long.cuts import Cut
from halotile.ops.depthwise.long.sums import ALONG, FILTER, MEMBER, TERM, Sums, length
from halotile.ops.signal.transforms import POINTS, chunks, exchange_bytes
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import Gpu
from halotile.runtime.plans import NULL, Plan, Pointer
from halotile.runtime.sources import packaged_kernel
from halotile.runtime.structs import Struct

ROUND_BYTES = 1 << 27  # The transforms of a or of b that scratch memory holds, unless one row has more.
_FOLDER = "ops/depthwise/long/kernels"
_STEPS = Struct(f"{_FOLDER}/job.cuh", "Steps")
_JOB = Struct(f"{_FOLDER}/job.cuh", "Job", Steps=_STEPS, Divisor=DIVISORS[32])
_REGISTERS_PER_SM = 65536


class Bound(NamedTuple):
    """A Source or a Sink: its C++ type, and the pointers that a kernel takes for it."""

    cuda_type: str
    pointers: tuple[Pointer, ...]


class Job(NamedTuple):
    sums: Sums
    cut: Cut

    @property
    def points(self) -> int:
        """The complex ones of a transform."""
        return self.cut.size // 2

    @property
    def transform_bytes(self) -> int:
        return self.cut.size * self.sums.real.size

    @property
    def products(self) -> int:
        """Of one tile."""
        return self.sums.extents[TERM] * self.cut.partitions

    @property
    def tiles(self) -> int:
        """Of all rows."""
        return self.sums.extents[FILTER] * self.sums.extents[MEMBER] * self.cut.tiles

    @property
    def spectra(self) -> int:
        """Those of b."""
        return self.sums.extents[FILTER] * self.products

    @property
    def a(self) -> Bound:
        return self._reader(self.sums.a, self.sums.a_gate, self._end_of_a)

    @property
    def b(self) -> Bound:
        return self._reader(self.sums.b, None, self.cut.partition_taps)

    @property
    def out(self) -> Bound:
        out, (bias, activation, gate, residual) = self.sums.out, self.sums.finish
        functor = ACTIVATIONS[activation].functor if activation else "Identity"
        types = ", ".join(map(_cuda_type, (out, bias, gate, residual)))
        halves = ceil_div(self.cut.lead + self.cut.tile_outputs, self.points)
        return Bound(
            f"halotile::Sink<{types}, halotile::{functor}, {_unit_step(out, gate, residual)}, {halves}>",
            tuple(map(_pointer, (bias, gate, residual, out))),
        )

    def struct(self, shares: int = 1, share_step: int = 0) -> ctypes.Structure:
        sums, cut, (filters, members, terms) = self.sums, self.cut, self.sums.extents
        return _JOB(
            a=_steps(sums.a), a_gate=_steps(sums.a_gate), b=_steps(sums.b), bias=_steps(sums.finish.bias),
            out_gate=_steps(sums.finish.gate), residual=_steps(sums.finish.residual), out=_steps(sums.out),
            length=length(sums.a), taps=length(sums.b), outputs=length(sums.out), shift=sums.shift,
            tile_outputs=cut.tile_outputs, partition_taps=cut.partition_taps, lead=cut.lead,
            filters=filters, terms=terms, members=divisor(members), tiles=divisor(cut.tiles),
            partitions=divisor(cut.partitions), products=divisor(self.products), shares=divisor(shares),
            per_share=ceil_div(self.products, shares), share_step=share_step,
        )  # fmt: skip

    def rounds(self, most_rows: int) -> Iterator["Job"]:
        """Parts of at most so many rows of out. A filter's members stay together if they can."""
        filters, members, _ = self.sums.extents
        for some_filters in chunks(range(filters), evenly(filters, most_rows // members)):
            for some_members in chunks(range(members), evenly(members, most_rows)):
                yield self._replace(sums=self.sums.along(FILTER, some_filters).along(MEMBER, some_members))

    @property
    def _end_of_a(self) -> int:
        """No transform holds a sample from this one on."""
        earliest = self.cut.start(self.sums, 0, self.cut.partitions - 1)
        return min(length(self.sums.a) - earliest, self.cut.lead + self.cut.tile_outputs)

    def _reader(self, array: Placed, gate: Placed | None, end: int) -> Bound:
        return source(self.sums, array, gate, _unit_step(array, gate), 1 if end <= self.points else 2)


def source(sums: Sums, array: Placed, gate: Placed | None = None, step: int = 0, halves: int = 2) -> Bound:
    types = f"{sums.real.cuda}, {_cuda_type(array)}, {_cuda_type(gate)}"
    return Bound(f"halotile::Source<{types}, {step}, {halves}>", (array.at, _pointer(gate)))


class Block(NamedTuple):
    """One that transforms 2**bits points."""

    bits: int
    real_bytes: int
    holds_two: bool = False  # Whether a thread has the points of both a and b in its registers.
    keeps_sums: bool = False  # In shared memory.

    @property
    def threads(self) -> int:
        return (1 << self.bits) // POINTS

    @property
    def shared(self) -> int:
        return exchange_bytes(1 << self.bits) + (2 * self.real_bytes << self.bits if self.keeps_sums else 0)

    def per_sm(self, gpu: Gpu) -> int:
        """0 if it does not fit. A thread has 64 registers for each set of float32 points."""
        registers = 16 * self.real_bytes * (2 if self.holds_two else 1)
        if self.shared > gpu.shared_per_block:
            return 0
        by_registers = _REGISTERS_PER_SM // (registers * self.threads)
        return min(by_registers, grids.blocks_per_sm(gpu, self.threads, 0, self.shared))

    def launch(
        self,
        plan: Plan,
        file: str,
        kernel: tuple[Any, ...],
        blocks: int,
        pointers: list[Pointer],
        *constants: Any,
    ) -> None:
        """``kernel`` is a name and the template's arguments but for the last, the blocks that an SM holds."""
        assert plan.gpu
        kernel = (*kernel, self.per_sm(plan.gpu))
        launch(plan, file, kernel, blocks, self.threads, pointers, *constants, shared=self.shared)


def launch(
    plan: Plan, file: str, kernel: tuple[Any, ...], blocks: int, threads: int, pointers: list[Pointer],
    *constants: Any, shared: int = 0,
) -> None:  # fmt: skip
    source = packaged_kernel(f"{_FOLDER}/{file}.cuh", *kernel)
    plan.add(
        Launch(source, grids.covering(blocks), (threads, 1, 1), len(pointers), constants, shared), *pointers
    )


def _cuda_type(array: Placed | None) -> str:
    return array.form.dtype.cuda if array else "halotile::Absent"


def _pointer(array: Placed | None) -> Pointer:
    return array.at if array else NULL


def _unit_step(*arrays: Placed | None) -> int:
    """1 or -1 if that is the stride of them all, or else 0."""
    steps = {array.form.step(ALONG, 1) for array in arrays if array}
    return steps.pop() if steps in ({1}, {-1}) else 0


def _steps(array: Placed | None) -> ctypes.Structure:
    filter_, member, term, position = (array.form.step(axis) if array else 0 for axis in range(4))
    return _STEPS(filter=filter_, member=member, term=term, position=position)
