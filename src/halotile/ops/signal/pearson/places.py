"""The host's side of kernels/places.cuh, and what the launches have in common."""

import ctypes
import math
from collections.abc import Iterable
from typing import NamedTuple

from halotile.errors import ArgumentValueError
from halotile.runtime.device import Launch
from halotile.runtime.plans import Plan, Pointer
from halotile.runtime.sources import KernelSource
from halotile.runtime.structs import Struct

FOLDER = "ops/signal/kernels"
_MAX_GRID_AXES = 18
_PLACE = Struct(f"{FOLDER}/places.cuh", "Place")
_GRID_AXIS = Struct(f"{FOLDER}/places.cuh", "GridAxis", Place=_PLACE)
_GRID = Struct(f"{FOLDER}/places.cuh", "Grid", Place=_PLACE, GridAxis=_GRID_AXIS)
DOUBTS = Struct(f"{FOLDER}/coefficients.cuh", "Doubts")
MEMBERS = {"Place": _PLACE, "Grid": _GRID, "Doubts": DOUBTS}  # What the kernels' own structs are made of.


class Place(NamedTuple):
    """An offset, or a step, in each of a kernel's arrays."""

    source: int = 0
    target: int = 0
    sums: int = 0
    core: int = 0
    peak: int = 0
    doubt: int = 0
    position: int = 0
    row: int = 0
    filter: int = 0

    def times(self, count: int) -> "Place":
        return Place(*(count * own for own in self))

    def plus(self, other: "Place") -> "Place":
        return Place(*(own + more for own, more in zip(self, other, strict=True)))

    def packed(self) -> ctypes.Structure:
        return _PLACE(**self._asdict())


class Span(NamedTuple):
    """An axis of a grid."""

    extent: int
    step: Place


def size_of(spans: Iterable[Span]) -> int:
    return math.prod(span.extent for span in spans)


def merged(spans: Iterable[Span]) -> list[Span]:
    """The same places in the same order, fastest first, on as few axes as may be."""
    found: list[Span] = []
    for span in spans:
        if found and span.step == found[-1].step.times(found[-1].extent):
            found[-1] = Span(found[-1].extent * span.extent, found[-1].step)
        elif span.extent != 1:
            found.append(span)
    return found


def grid(spans: Iterable[Span], origin: Place | None = None) -> ctypes.Structure:
    spans = merged(spans)
    if len(spans) > _MAX_GRID_AXES:
        raise ArgumentValueError(
            f"normalize=True takes at most {_MAX_GRID_AXES} axes that can't be merged; reshape the batch"
        )
    axes = tuple(_GRID_AXIS(extent=span.extent, step=span.step.packed()) for span in spans)
    return _GRID(size=size_of(spans), rank=len(spans), origin=(origin or Place()).packed(), axis=axes)


def bits_within(value: int, most: int) -> int:
    """Those of the largest power of two that exceeds neither, or 0."""
    return max(min(value, most), 1).bit_length() - 1


def launch(
    plan: Plan,
    kernel: KernelSource,
    blocks: tuple[int, int, int],
    threads: int,
    pointers: tuple[Pointer, ...],
    constant: ctypes.Structure | int,
    shared: int = 0,
) -> None:
    typed = ctypes.c_int64(constant) if isinstance(constant, int) else constant
    plan.add(Launch(kernel, blocks, (threads, 1, 1), len(pointers), (typed,), shared), *pointers)
