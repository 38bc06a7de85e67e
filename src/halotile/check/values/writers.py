"""What the threads that wrote wrong elements have in common."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.check.runs import Machine
from halotile.check.values import location, provenance
from halotile.check.values.comparison import Mask
from halotile.check.values.held import Held

MOST_ELEMENTS = 1 << 21
_NEARLY = 0.9


def in_common(machine: Machine, held: Held, wrong: Mask) -> str | None:
    if not 1 < np.count_nonzero(wrong) < wrong.size <= MOST_ELEMENTS:
        return None
    writers, wrong = provenance.writers(machine, held), wrong.ravel()
    writers, wrong = writers[writers.launch >= 0], wrong[writers.launch >= 0]
    if not wrong.any():
        return None
    sites = _culprits(writers.site, wrong)
    if sites is not None and sites.size == 1 and sites[0]:
        where = machine.catalog.sites.items[sites[0]]
        return f"line {where.line} writes them, and other lines write the right ones"
    if (writers.launch != writers.launch[0]).any():
        return None
    _, grid, block = machine.catalog.launches.items[writers.launch[0]]
    for name, values, extent in _coordinates(writers, grid, block):
        culprits = _culprits(values, wrong)
        noun = "block" if name.startswith("block") else "thread"
        if culprits is not None and (words := location.along(culprits, extent, noun)):
            scope = " of each block" if noun == "thread" and np.prod(grid) > 1 else ""
            return f"they are written by {words}{scope}{'' if name == noun else f', counting by {name}'}"
    return None


def _culprits(values: NDArray[np.int64], wrong: Mask) -> NDArray[np.intp] | None:
    """The values that go with wrong elements, if hardly any right element has one of them."""
    culprits = np.unique(values[wrong])
    chosen = np.isin(values, culprits)
    return culprits if wrong[chosen].mean() >= _NEARLY and not chosen.all() else None


def _coordinates(
    writers: Any, grid: tuple[int, ...], block: tuple[int, ...]
) -> Iterator[tuple[str, Any, int]]:
    for noun, numbers, extents in (("block", writers.block, grid), ("thread", writers.thread, block)):
        if np.count_nonzero(np.array(extents) > 1) > 1:
            for axis, values, extent in zip(
                "xyz", np.unravel_index(numbers, extents, "F"), extents, strict=True
            ):
                yield f"{noun}Idx.{axis}", values, extent
        yield noun, numbers, int(np.prod(extents))
