"""The launch of kernels/planes.cuh: the last two passes in one."""

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.signal.pearson.match import Match
from halotile.ops.signal.pearson.passes import LINE, LONGEST_RUN, PASS, Line, Pass
from halotile.ops.signal.pearson.places import FOLDER, MEMBERS, Place, Span, launch
from halotile.plan import grids
from halotile.runtime.gpus import WARP
from halotile.runtime.sources import asserting, packaged_kernel
from halotile.runtime.structs import Struct

_FILE = f"{FOLDER}/planes.cuh"
_PLANES = Struct(_FILE, "Planes", Pass=PASS, Line=LINE, **MEMBERS)
_ROWS, _COLUMNS = LONGEST_RUN, WARP * LONGEST_RUN
_MOST_TAPS = _COLUMNS // 2


def picoseconds(m: Match, down: Line, along: Line, from_parts: bool) -> float | None:
    """For an output on an H100, apart from reading Parts. None if the kernel can't take the windows."""
    if m.sum.is_complex or max(down.taps, along.taps) > _MOST_TAPS:
        return None
    items = round_up(down.outputs, _ROWS) * ceil_div(along.outputs, _COLUMNS - along.taps + 1) * _COLUMNS
    each = 6.5 + 0.085 * (down.taps * (2 if from_parts else 1) + along.taps)
    return each * items / (down.outputs * along.outputs)


def add_planes(m: Match, p: Pass, down: Line, next_row: Place) -> None:
    """``p`` is the last pass, but with the source of the one before, and without that one's axis."""
    width = _COLUMNS - p.line.taps + 1
    tiles = [
        *p.others,
        Span(ceil_div(p.line.outputs, width), Place(position=width)),
        Span(ceil_div(down.outputs, _ROWS), Place(row=_ROWS)),
    ]
    tiles.sort(
        key=lambda own: p.pace(
            own.step.plus(p.step.times(own.step.position)).plus(next_row.times(own.step.row))
        )
    )
    along, count = p.packed(m, tiles, _COLUMNS)
    kernel = packaged_kernel(_FILE, "pearson::divide_planes", m.types, p.from_parts, down.run, p.line.run)
    kernel = asserting(
        kernel, {"halotile::pearson::TILE_ROWS": _ROWS, "halotile::pearson::TILE_COLUMNS": _COLUMNS}
    )
    planes = _PLANES(along=along, down=down.packed(), next_row=next_row.packed())
    pointers = p.source, p.target, m.kept.at, p.peaks.at, m.doubts
    launch(m.plan, kernel, grids.covering(count), _COLUMNS, pointers, planes)
