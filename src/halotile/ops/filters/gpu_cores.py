"""A core is the arithmetic of a tile kernel, as the planner sees it: its items, its slabs and its work."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from halotile.ops.common.indexing import ceil_div, evenly, round_up
from halotile.ops.filters.gpu_layouts import COLUMNS, PLANES, ROWS, Layout
from halotile.ops.filters.gpu_tiling import TALL_ROWS, WIDE_RUNS, TapRoom, Tiling, Triple

MOST_TERMS = 4096  # Of one running sum, which keeps its error small.


class Work(NamedTuple):
    """Of all a block's warps."""

    products: float  # As float32 multiply-adds.
    reads: float  # Of runs, from shared memory.
    others: float  # Instructions.

    def times(self, factor: float) -> "Work":
        return Work(*(factor * part for part in self))

    def plus(self, other: "Work") -> "Work":
        return Work(*(a + b for a, b in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Core:
    layout: Layout
    name = ""  # The kernel is filter_<name>, in <name>.cuh.
    most_threads = 256
    items_a_thread = 1
    stages_results = False

    def registers(self, tiling: Tiling) -> int:
        return 80

    @property
    def item(self) -> tuple[int, int]:
        return self.layout.run, TALL_ROWS

    def widths(self) -> set[int]:
        """Of tiles worth trying, in runs."""
        runs = ceil_div(self.layout.outputs[COLUMNS], self.layout.run)
        return {width for most in (8, 16, 32, 64) for width in (min(runs, most), evenly(runs, most))}

    def slabs(self) -> Iterator[Triple]:
        """From the largest down."""
        yield self.layout.taps

    def tiling(self, extents: Triple, slab: Triple) -> Tiling:
        room = TapRoom(round_up(slab[COLUMNS], self.layout.run), slab[ROWS], slab[PLANES])
        return Tiling(self.layout, extents, self.item, slab, (room,), items_a_thread=self.items_a_thread)

    def work(self, tiling: Tiling) -> Work:
        raise NotImplementedError

    def template_arguments(self, tiling: Tiling) -> tuple[object, ...]:
        return ()

    def constants(self, tiling: Tiling) -> tuple[Any, ...]:
        return ()

    def _wide_widths(self, most_items: tuple[int, ...]) -> set[int]:
        items = ceil_div(self.layout.outputs[COLUMNS], WIDE_RUNS * self.layout.run)
        return {WIDE_RUNS * own for most in most_items for own in (min(items, most), evenly(items, most))}

    def work_along(self, taps: int) -> Work:
        """One warp's slide_along."""
        run, channels = self.layout.run, self.layout.channels
        depth = self.layout.lead + (taps - 1) * channels + 1
        guarded = depth if channels > 1 else min(depth, (WIDE_RUNS + 1) * run)
        products = taps * WIDE_RUNS * run * self.layout.job.product_cost
        steps = ceil_div(depth, run)
        return Work(products, WIDE_RUNS + steps, 20 + 3 * steps + 2 * guarded)

    def _room_along(self, slab: Triple) -> TapRoom:
        lead, channels = self.layout.lead, self.layout.channels
        pitch = round_up(lead + (slab[COLUMNS] - 1) * channels + 1, self.layout.run)
        return TapRoom(pitch, slab[ROWS], slab[PLANES], lead, channels)
