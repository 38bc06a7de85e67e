"""The cores for filters of any shape: kernels/stencil.cuh, wide.cuh and ordered.cuh."""

import math
from collections.abc import Iterator
from typing import Any

from halotile.ops.common.indexing import ceil_div, evenly, round_up
from halotile.ops.filters.gpu_arguments import FOLDER
from halotile.ops.filters.gpu_cores import MOST_TERMS, Core, Work
from halotile.ops.filters.gpu_layouts import COLUMNS, ROWS, TILE_AXES
from halotile.ops.filters.gpu_tiling import TALL_ROWS, WIDE_RUNS, Tiling, Triple
from halotile.runtime.gpus import WARP
from halotile.runtime.structs import Struct

_ORDER = Struct(f"{FOLDER}/ordered.cuh", "Order")
_MOST_STENCIL_COLUMNS, _MOST_STENCIL_RUNS, _MOST_TAP_REGISTERS = 16, 8, 56
_MOST_TERMS_OF_A_SLAB, _MOST_SLAB_COLUMNS = 1024, 192
_RUN_REGISTERS = 4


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
        for_indices = 32 if tiling.slabs > 1 else 16
        wanted = _RUN_REGISTERS * (TALL_ROWS + self._runs) + live_rows * self._tap_registers + for_indices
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
        if columns > _MOST_SLAB_COLUMNS:  # Whole runs, so that every slab has the same lead.
            yield round_up(evenly(columns, _MOST_SLAB_COLUMNS), self.layout.run), 1, 1
            return
        shapes = [(columns, rows, own) for own in _halvings(planes)]
        shapes += [(columns, own, 1) for own in _halvings(rows)[1:]]
        yield from (shape for shape in shapes if math.prod(shape) <= _MOST_TERMS_OF_A_SLAB)

    def tiling(self, extents: Triple, slab: Triple) -> Tiling:
        return Tiling(self.layout, extents, self.item, slab, (self._room_along(slab),), extents[ROWS])

    def work(self, tiling: Tiling) -> Work:
        slides = self.layout.job.taps / tiling.slab[COLUMNS]
        return self.work_along(tiling.slab[COLUMNS]).times(slides * tiling.threads / WARP)

    def template_arguments(self, tiling: Tiling) -> tuple[object, ...]:
        return (tiling.slabs > 1,)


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


def _halvings(count: int) -> list[int]:
    return [count, *_halvings(ceil_div(count, 2))] if count > 1 else [1]
