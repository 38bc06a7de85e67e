"""One way to cut a filter into tiles and slabs. This is the host's side of kernels/halo.cuh."""

import collections
import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from halotile.ops.common.indexing import DIVISORS, ceil_div, divisor, round_up
from halotile.ops.filters.gpu_arguments import FOLDER
from halotile.ops.filters.gpu_layouts import COLUMNS, PLANES, ROWS, TILE_AXES, Layout
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES

WIDE_RUNS, TALL_ROWS = 5, 8
TAP_ROOM = Struct(f"{FOLDER}/halo.cuh", "TapRoom", Divisor=DIVISORS[32])
_AREA = Struct(f"{FOLDER}/halo.cuh", "Area", Divisor=DIVISORS[32])
_RUNS_ACROSS_BANKS, _CACHE_LINE_BYTES = 8, 128
# What an H100's L2 holds on to while two arrays stream through it. A GPU with fewer SMs has less.
_BYTES_AHEAD, _BYTES_AHEAD_AN_SM = 6_000_000, 46_000
# For an output: so many cost nothing beside its bytes, and with so many the arithmetic hides the wait.
_PRODUCTS_OF_A_COPY, _MOST_PRODUCTS_WORTH_PREFETCHING = 40, 110

Triple = tuple[int, int, int]  # For the columns, the rows and the planes.


class TapRoom(NamedTuple):
    pitch: int
    rows: int = 1
    planes: int = 1
    lead: int = 0
    spacing: int = 1

    def size(self, layout: Layout) -> int:
        return round_up(self.pitch * self.rows * self.planes * layout.job.tap_type.size, VECTOR_BYTES)

    def struct(self, at: int) -> Any:
        return TAP_ROOM(
            at=at,
            count=self.pitch * self.rows * self.planes,
            lead=self.lead,
            pitch=divisor(self.pitch),
            rows=divisor(self.rows),
            spacing=divisor(self.spacing),
        )


class Area(NamedTuple):
    runs: int
    rows: int
    lines: int
    threads: int

    @property
    def at_once(self) -> int:
        return max(self.threads // self.runs, 1)

    def struct(self, in_runs: bool) -> Any:
        return _AREA(
            runs=divisor(self.runs),
            rows=divisor(self.rows),
            lines=self.lines,
            at_once=self.at_once,
            in_runs=in_runs,
        )


@dataclass(frozen=True)
class Tiling:
    layout: Layout
    extents: Triple
    item: tuple[int, int]  # Its columns and rows.
    slab: Triple
    rooms: tuple[TapRoom, ...]
    lines_a_sweep: int = 0  # How many lines neighbouring wide items share. 0 where there are none.
    items_a_thread: int = 1

    @cached_property
    def items(self) -> int:
        return math.prod(self.extents) // math.prod(self.item)

    @cached_property
    def threads(self) -> int:
        return round_up(ceil_div(self.items, self.items_a_thread), WARP)

    @cached_property
    def blocks(self) -> int:
        return self.layout.outer_outputs * math.prod(map(ceil_div, self.layout.outputs, self.extents))

    @cached_property
    def slabs(self) -> int:
        return self.layout.outer_taps * math.prod(map(ceil_div, self.layout.taps, self.slab))

    @cached_property
    def depth(self) -> int:
        """From a box's first column to one past the first output's last tap."""
        return self.layout.lead + (self.slab[COLUMNS] - 1) * self.layout.channels + 1

    @cached_property
    def tile(self) -> Area:
        columns, rows, planes = self.extents
        return Area(columns // self.layout.run, rows, rows * planes, self.threads)

    @cached_property
    def box(self) -> Area:
        """A ring reads a run ahead."""
        runs = self.tile.runs + ceil_div(self.depth - (not self.lines_a_sweep), self.layout.run)
        rows, planes = (self.extents[axis] + self.slab[axis] - 1 for axis in (ROWS, PLANES))
        return Area(runs, rows, rows * planes, self.threads)

    @cached_property
    def pitch(self) -> int:
        if self.lines_a_sweep <= 1 or self.box.lines == 1:
            return self.box.runs
        items = self.tile.runs // WIDE_RUNS
        return self.box.runs + _padding(items, self.lines_a_sweep, self.box.runs % _RUNS_ACROSS_BANKS)

    @cached_property
    def places(self) -> list[int]:
        """In shared memory, after the box: of each room for taps, of the table, and of the end."""
        places = [self.box.lines * self.pitch * VECTOR_BYTES]
        for size in (*(room.size(self.layout) for room in self.rooms), 8 * (self.box.lines + 1)):
            places.append(places[-1] + size)
        return places

    @property
    def rows_first(self) -> bool:
        """Where a row of tiles is too large, the next one would no longer find its halo in L2."""
        layout = self.layout
        row_of_tiles = layout.outputs[COLUMNS] * self.extents[ROWS] * layout.job.problem.x.dtype.size
        return layout.taps[ROWS] > 1 and row_of_tiles > _BYTES_AHEAD

    def blocks_ahead(self, gpu: Gpu) -> int:
        layout = self.layout
        if layout.x_column != 1 or layout.job.products > _MOST_PRODUCTS_WORTH_PREFETCHING:
            return 0
        tile_bytes = math.prod(self.extents) * layout.job.problem.x.dtype.size
        ahead = min(gpu.sms * _BYTES_AHEAD_AN_SM, _BYTES_AHEAD)
        is_busy = (
            layout.job.products > _PRODUCTS_OF_A_COPY
        )  # Then more of the tiles in between are under way.
        return ceil_div(ahead * 4 // 3 if is_busy else ahead, tile_bytes)

    @property
    def shared(self) -> int:
        return self.places[-1]

    def struct(self, gpu: Gpu) -> Any:
        layout, p = self.layout, self.layout.job.problem
        outer, (item_columns, item_rows) = layout.axes[len(TILE_AXES) :], self.item
        columns, rows, planes = map(ceil_div, layout.outputs, self.extents)
        fastest = (rows, columns) if self.rows_first else (columns, rows)
        tiles = *fastest, planes, *(axis.outputs for axis in outer)
        slabs = *map(ceil_div, layout.taps, self.slab), *(axis.taps for axis in outer)
        known = {"Divisor": DIVISORS[32], "TapRoom": TAP_ROOM, "Area": _AREA, "AXES": len(tiles)}
        return Struct(f"{FOLDER}/halo.cuh", "Tiles", **known)(
            along=tuple(map(divisor, tiles)),
            slabs=tuple(map(divisor, slabs)),
            extents=self.extents,
            slab_taps=self.slab,
            slab_count=self.slabs,
            channels=divisor(layout.channels),
            teeth=sum(1 << bit for bit in range(0, WARP, layout.channels)),
            lead=layout.lead,
            box=self.box.struct(layout.x_in_runs),
            tile=self.tile.struct(layout.y_in_runs),
            x_channel=layout.x_channel,
            y_column=layout.y_column,
            item_columns=divisor(self.extents[COLUMNS] // item_columns),
            item_rows=divisor(self.extents[ROWS] // item_rows),
            items=self.items,
            rows_first=self.rows_first,
            blocks_ahead=self.blocks_ahead(gpu),
            pitch=self.pitch,
            table_at=self.places[-2],
            cache_lines=divisor(ceil_div(self.extents[COLUMNS] * p.x.dtype.size, _CACHE_LINE_BYTES)),
            room=self.rooms[0].struct(self.places[0]),
            may_mend=layout.job.drops_padding or p.skips_zero_taps,
        )


@functools.lru_cache(maxsize=4096)
def _padding(items: int, lines: int, width: int) -> int:
    """The fewest runs to add to a line of so many wide items, for the fewest bank conflicts among them."""

    def conflicts(padding: int) -> int:
        lanes = range(min(items * lines, 4 * WARP))
        runs = [lane // items * (width + padding) + lane % items * WIDE_RUNS for lane in lanes]
        together = (runs[n : n + _RUNS_ACROSS_BANKS] for n in lanes[::_RUNS_ACROSS_BANKS])
        return sum(
            max(collections.Counter(run % _RUNS_ACROSS_BANKS for run in own).values()) for own in together
        )

    return min(range(_RUNS_ACROSS_BANKS), key=conflicts)
