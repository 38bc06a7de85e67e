"""The arithmetic of each tile kernel: the layouts that it takes, its items and slabs, and its work."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from halotile.ops.common.indexing import DIVISORS, ceil_div, divisor, evenly, round_up
from halotile.ops.filters.gpu_arguments import FOLDER
from halotile.ops.filters.gpu_layouts import COLUMNS, PLANES, ROWS, TILE_AXES, Layout
from halotile.ops.filters.gpu_tiling import TALL_ROWS, TAP_ROOM, WIDE_RUNS, TapRoom, Tiling, Triple
from halotile.runtime.gpus import WARP
from halotile.runtime.structs import Struct

_ALONG = Struct(f"{FOLDER}/separable.cuh", "Along", TapRoom=TAP_ROOM, Divisor=DIVISORS[32])
_ORDER = Struct(f"{FOLDER}/ordered.cuh", "Order")
_MOST_STENCIL_COLUMNS, _MOST_STENCIL_RUNS, _MOST_TAP_REGISTERS = 16, 8, 56
# One running sum takes at most so many terms, which keeps its error small.
MOST_TERMS, _MOST_TERMS_OF_A_SLAB, MOST_SLAB_COLUMNS = 4096, 1024, 192
_TALL_HALO = 64
_SUM_WORDS = 4  # The registers of a run.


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
    name = ""  # The kernel is filter_<name>.
    most_threads = 256
    items_a_thread = 1
    stages_results = False

    @property
    def file(self) -> str:
        return self.name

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

    def _along(self, taps: int) -> Work:
        """One warp's slide_along."""
        run, channels = self.layout.run, self.layout.channels
        depth = self.layout.lead + (taps - 1) * channels + 1
        guarded = depth if channels > 1 else min(depth, (WIDE_RUNS + 1) * run)
        products = taps * WIDE_RUNS * run * self.layout.job.product_cost
        steps = ceil_div(depth, run)
        return Work(products, WIDE_RUNS + steps, 20 + 3 * steps + 2 * guarded)

    def _filtering_lines(self, tiling: Tiling) -> Work:
        """A warp that is left idle saves only some of its time."""
        sweeps, warps = ceil_div(tiling.box.lines, tiling.lines_a_sweep), tiling.threads // WARP
        a_sweep = self._along(self.layout.taps[COLUMNS]).plus(Work(0, WIDE_RUNS, 30))
        return a_sweep.times((sweeps + round_up(sweeps, warps)) / 2)

    def _room_along(self, slab: Triple) -> TapRoom:
        lead, channels = self.layout.lead, self.layout.channels
        pitch = round_up(lead + (slab[COLUMNS] - 1) * channels + 1, self.layout.run)
        return TapRoom(pitch, slab[ROWS], slab[PLANES], lead, channels)


class Stencil(Core):
    name = "stencil"

    @property
    def _tap_registers(self) -> int:
        """For one row."""
        return self.layout.taps[COLUMNS] * self.layout.job.tap_type.size // 4

    @property
    def _chunk(self) -> int:
        return evenly(self.layout.taps[ROWS], min(_MOST_TAP_REGISTERS // self._tap_registers, 2 * TALL_ROWS))

    @property
    def _runs(self) -> int:
        """That an item reads from each line."""
        layout = self.layout
        return 1 + ceil_div(layout.lead + (layout.taps[COLUMNS] - 1) * layout.channels, layout.run)

    @property
    def is_able(self) -> bool:
        """Taps are compiled in, so it leaves 1-D filters, which come in every length, to the others."""
        layout = self.layout
        fits = self._tap_registers <= _MOST_TAP_REGISTERS and self._runs <= _MOST_STENCIL_RUNS
        is_small = layout.taps[COLUMNS] <= _MOST_STENCIL_COLUMNS and layout.job.taps <= MOST_TERMS
        return fits and is_small and sum(axis.taps > 1 for axis in layout.axes) > 1

    def registers(self, tiling: Tiling) -> int:
        live_rows = min(self._chunk, TALL_ROWS)
        wanted = (
            _SUM_WORDS * (TALL_ROWS + self._runs)
            + live_rows * self._tap_registers
            + 16 * (1 + (tiling.slabs > 1))
        )
        return 80 if wanted <= 80 else 128

    def slabs(self) -> Iterator[Triple]:
        columns, rows, planes = self.layout.taps
        return ((columns, rows, own) for own in _halvings(planes))

    def work(self, tiling: Tiling) -> Work:
        columns, rows, _ = self.layout.taps
        chunks = ceil_div(rows, self._chunk)
        lines = rows + chunks * (TALL_ROWS - 1)
        products = columns * rows * math.prod(self.item) * self.layout.job.product_cost
        a_plane = Work(
            products, lines * self._runs, lines + rows * ceil_div(columns, self.layout.run) + 10 * chunks
        )
        return a_plane.times(self.layout.job.taps // (columns * rows) * tiling.threads // WARP)

    def template_arguments(self, tiling: Tiling) -> tuple[object, ...]:
        layout, chunk = self.layout, self._chunk
        numbers = layout.taps[COLUMNS], layout.channels, layout.lead, chunk, layout.taps[ROWS] % chunk
        return (f"halotile::Stencil<{', '.join(map(str, numbers))}>", tiling.slabs > 1)


class Wide(Core):
    name, stages_results = "wide", True

    def registers(self, tiling: Tiling) -> int:
        return 128 if tiling.slabs > 1 else 80

    @property
    def item(self) -> tuple[int, int]:
        return WIDE_RUNS * self.layout.run, 1

    def widths(self) -> set[int]:
        return self._wide_widths((8, 16, 32, 64, 128))

    def slabs(self) -> Iterator[Triple]:
        columns, rows, planes = self.layout.taps
        if columns > MOST_SLAB_COLUMNS:  # Whole runs, so that every slab has the same lead.
            yield round_up(evenly(columns, MOST_SLAB_COLUMNS), self.layout.run), 1, 1
            return
        shapes = [(columns, rows, own) for own in _halvings(planes)]
        shapes += [(columns, own, 1) for own in _halvings(rows)[1:]]
        yield from (shape for shape in shapes if math.prod(shape) <= _MOST_TERMS_OF_A_SLAB)

    def tiling(self, extents: Triple, slab: Triple) -> Tiling:
        return Tiling(self.layout, extents, self.item, slab, (self._room_along(slab),), extents[ROWS])

    def work(self, tiling: Tiling) -> Work:
        slides = self.layout.job.taps / tiling.slab[COLUMNS]
        return self._along(tiling.slab[COLUMNS]).times(slides * tiling.threads / WARP)

    def template_arguments(self, tiling: Tiling) -> tuple[object, ...]:
        return (tiling.slabs > 1,)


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
        return super().work(tiling).plus(self._filtering_lines(tiling))

    def template_arguments(self, tiling: Tiling) -> tuple[object, ...]:
        return (True,)

    def constants(self, tiling: Tiling) -> tuple[Any, ...]:
        return (_along_struct(tiling, first_tap=self.layout.taps[ROWS]),)


class Along(Core):
    """A 1-D filter along the columns, of many rows."""

    name, file, items_a_thread, stages_results = "along", "separable", 3, True

    @property
    def item(self) -> tuple[int, int]:
        return WIDE_RUNS * self.layout.run, 1

    def widths(self) -> set[int]:
        return self._wide_widths((4, 8, 16, 32))

    def tiling(self, extents: Triple, slab: Triple) -> Tiling:
        lines_a_warp = WARP // (extents[COLUMNS] // self.item[COLUMNS])
        return Tiling(
            self.layout,
            extents,
            self.item,
            slab,
            (self._room_along(slab),),
            lines_a_warp,
            self.items_a_thread,
        )

    def work(self, tiling: Tiling) -> Work:
        return self._filtering_lines(tiling)

    def constants(self, tiling: Tiling) -> tuple[Any, ...]:
        return (_along_struct(tiling, first_tap=0),)


class Ordered(Core):
    name, items_a_thread = "ordered", 2

    def registers(self, tiling: Tiling) -> int:
        return 64

    @property
    def item(self) -> tuple[int, int]:
        return (1, TALL_ROWS) if self.layout.outputs[ROWS] >= TALL_ROWS else (TALL_ROWS, 1)

    def widths(self) -> set[int]:
        scale = self.item[COLUMNS]
        pairs = ceil_div(self.layout.outputs[COLUMNS], scale * self.layout.run)
        return {
            scale * width for most in (8, 16, 32, 64) for width in (min(pairs, most), evenly(pairs, most))
        }

    def work(self, tiling: Tiling) -> Work:
        terms = self.layout.job.taps * TALL_ROWS
        return Work(3 * terms, terms / 2, terms + 150).times(tiling.items / WARP)

    def constants(self, tiling: Tiling) -> tuple[Any, ...]:
        layout, room, line = self.layout, tiling.rooms[0], tiling.pitch * self.layout.run
        sample_steps = layout.channels, line, line * tiling.box.rows
        tap_steps = 1, room.pitch, room.pitch * room.rows
        loops = [*(axis for axis in TILE_AXES if axis not in layout.job.tap_order), *layout.job.tap_order]
        order = _ORDER(
            taps=tuple(layout.taps[axis] for axis in loops),
            sample_step=tuple(sample_steps[axis] for axis in loops),
            tap_step=tuple(tap_steps[axis] for axis in loops),
        )
        return (order,)


def _along_struct(tiling: Tiling, first_tap: int) -> Any:
    """Its room is the last."""
    return _ALONG(
        room=tiling.rooms[-1].struct(tiling.places[len(tiling.rooms) - 1]),
        items=divisor(tiling.tile.runs // WIDE_RUNS),
        lines_a_warp=tiling.lines_a_sweep,
        first_tap=first_tap,
    )


def _halvings(count: int) -> list[int]:
    return [count, *_halvings(ceil_div(count, 2))] if count > 1 else [1]
