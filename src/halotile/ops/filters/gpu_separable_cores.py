"""The cores for 1-D filters, alone or in pairs: kernels/separable.cuh."""

import math
from typing import Any

from halotile.ops.common.indexing import DIVISORS, ceil_div, divisor, round_up
from halotile.ops.filters.gpu_arguments import FOLDER
from halotile.ops.filters.gpu_cores import Core, Work
from halotile.ops.filters.gpu_layouts import COLUMNS, ROWS
from halotile.ops.filters.gpu_tiling import TALL_ROWS, TAP_ROOM, WIDE_RUNS, TapRoom, Tiling, Triple
from halotile.runtime.gpus import WARP
from halotile.runtime.structs import Struct

_ALONG = Struct(f"{FOLDER}/separable.cuh", "Along", TapRoom=TAP_ROOM, Divisor=DIVISORS[32])
_TALL_HALO = 64


class Down(Core):
    """A 1-D filter down the rows."""

    name, most_threads = "separable", 384

    def registers(self, tiling: Tiling) -> int:
        """A tall box leaves room for few threads anyway."""
        return 128 if self.layout.taps[ROWS] > _TALL_HALO else 80

    def tiling(self, extents: Triple, slab: Triple) -> Tiling:
        return Tiling(self.layout, extents, self.item, slab, (TapRoom(1, round_up(slab[ROWS], TALL_ROWS)),))

    def work(self, tiling: Tiling) -> Work:
        taps = self.layout.taps[ROWS]
        products = taps * math.prod(self.item) * self.layout.job.product_cost
        return Work(products, taps + TALL_ROWS - 1, 2 * taps + 20).times(ceil_div(tiling.items, WARP))

    def template_arguments(self, tiling: Tiling) -> tuple[object, ...]:
        return (False,)

    def constants(self, tiling: Tiling) -> tuple[Any, ...]:
        return (_ALONG.type(),)


class Separable(Down):
    """A 1-D filter along the columns, and then one down the rows."""

    def widths(self) -> set[int]:
        return self._wide_widths((2, 4, 8, 16))

    def tiling(self, extents: Triple, slab: Triple) -> Tiling:
        rooms = *super().tiling(extents, slab).rooms, self._room_along((slab[COLUMNS], 1, 1))
        lines_a_warp = WARP // (extents[COLUMNS] // (WIDE_RUNS * self.layout.run))
        return Tiling(self.layout, extents, self.item, slab, rooms, lines_a_warp)

    def work(self, tiling: Tiling) -> Work:
        """A warp that is left idle saves only some of its time."""
        sweeps, warps = ceil_div(tiling.box.lines, tiling.lines_a_sweep), tiling.threads // WARP
        a_sweep = self.work_along(self.layout.taps[COLUMNS]).plus(Work(0, WIDE_RUNS, 30))
        return super().work(tiling).plus(a_sweep.times((sweeps + round_up(sweeps, warps)) / 2))

    def template_arguments(self, tiling: Tiling) -> tuple[object, ...]:
        return (True,)

    def constants(self, tiling: Tiling) -> tuple[Any, ...]:
        along = _ALONG(
            room=tiling.rooms[1].struct(tiling.places[1]),
            items=divisor(tiling.tile.runs // WIDE_RUNS),
            lines_a_warp=tiling.lines_a_sweep,
            first_tap=self.layout.taps[ROWS],
        )
        return (along,)
