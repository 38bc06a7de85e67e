"""The host's side of kernels/marching.cuh."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from halotile.ops.common import estimates
from halotile.ops.common.indexing import DIVISORS, ceil_div, divisor, round_up
from halotile.ops.filters.gpu_arguments import FOLDER
from halotile.ops.filters.gpu_cores import Down, Work
from halotile.ops.filters.gpu_layouts import COLUMNS, PLANES, ROWS
from halotile.ops.filters.gpu_tiling import TALL_ROWS, TAP_ROOM, WIDE_RUNS, Place, Tiling, Triple, table_bytes
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES

_MARCH = Struct(f"{FOLDER}/marching.cuh", "March", TapRoom=TAP_ROOM, Divisor=DIVISORS[32])
_WAVES = (1, 2, 4)


@dataclass(frozen=True)
class Bands(Tiling):
    """A thread has one wide item. The ring follows the box's table, and then come sums on their way out."""

    band: int = 0  # Rows of outputs.

    @cached_property
    def threads(self) -> int:
        _, rows, planes = self.extents
        return round_up(self.extents[COLUMNS] // self.layout.run // WIDE_RUNS * rows * planes, WARP)

    @property
    def lag(self) -> int:
        return round_up(self.layout.taps[ROWS] - 1, TALL_ROWS)

    @cached_property
    def slabs(self) -> int:
        return 1

    @property
    def steps(self) -> int:
        return ceil_div(self.band + self.lag, self.extents[ROWS])

    @property
    def share(self) -> Triple:
        return self.extents[COLUMNS], self.band, self.extents[PLANES]

    @property
    def ring_rows(self) -> int:
        return self.extents[ROWS] + self.lag

    @cached_property
    def tile_place(self) -> Place:
        line = self.tile.runs * VECTOR_BYTES
        at = self.places[-1] + self.ring_rows * self.extents[PLANES] * line
        return Place(at, at + self.tile.lines * line, self.tile.runs)

    @property
    def shared(self) -> int:
        is_direct = self.layout.y_in_runs and self.layout.outputs[COLUMNS] % self.layout.run == 0
        return self.tile_place.at if is_direct else self.tile_place.table_at + table_bytes(self.tile)


class Marching(Down):
    name, most_threads = "marching", 256

    @property
    def outputs_a_thread(self) -> int:
        return WIDE_RUNS * self.layout.run

    def widths(self) -> set[int]:
        return self._wide_widths((2, 4, 8, 16))

    def tilings(self, gpu: Gpu, extents: Triple) -> Iterator[Tiling]:
        """Bands that fill the GPU a whole number of times."""
        columns, all_rows = self.layout.taps[COLUMNS], self.layout.outputs[ROWS]
        rooms = *self.tiling(extents, self.layout.taps).rooms, self._room_along((columns, 1, 1))
        whole = Bands(self.layout, extents, self.item, (columns, 1, 1), rooms, extents[ROWS], band=all_rows)
        at_once = gpu.sms * estimates.resident(gpu, whole.threads, self.registers(whole), whole.shared)
        for count in sorted({max(int(waves * at_once / whole.blocks), 1) for waves in _WAVES}):
            yield replace(whole, band=min(round_up(ceil_div(all_rows, count), TALL_ROWS), all_rows))

    def work(self, tiling: Tiling) -> Work:
        assert isinstance(tiling, Bands)
        a_step = (
            self._along(self.layout.taps[COLUMNS]).plus(Work(0, WIDE_RUNS, 30)).times(tiling.threads / WARP)
        )
        along = a_step.times((tiling.band + self.layout.taps[ROWS] - 1) / tiling.extents[ROWS])
        return along.plus(super().work(tiling).times(tiling.band / tiling.extents[ROWS]))

    def template_arguments(self, tiling: Tiling) -> tuple[object, ...]:
        return ()

    def constants(self, tiling: Tiling) -> tuple[Any, ...]:
        assert isinstance(tiling, Bands)
        march = _MARCH(
            along=tiling.rooms[1].struct(tiling.places[1]),
            wide_items=divisor(tiling.tile.runs // WIDE_RUNS),
            ring_rows=divisor(tiling.ring_rows),
            ring_at=tiling.places[-1],
            band=tiling.band,
            lag=tiling.lag,
        )
        return (march,)
