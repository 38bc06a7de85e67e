"""One pass of kernels/norms.cuh: the moments of the windows along one axis."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.signal.pearson.match import Match, Peaks, packed_steps
from halotile.ops.signal.pearson.places import (
    DOUBTS,
    FOLDER,
    MEMBERS,
    Place,
    Span,
    bits_within,
    grid,
    launch,
    size_of,
)
from halotile.plan import grids
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import NULL, SCRATCH, Pointer
from halotile.runtime.sources import asserting, packaged_kernel
from halotile.runtime.structs import Struct

# How far a window's deviations may lie below its offset. Beyond this, the means of its Parts are too coarse.
FINEST_BITS = 26

_FILE = f"{FOLDER}/norms.cuh"
_PASS = Struct(_FILE, "Pass", **MEMBERS)
_RUN = 8
_THREADS = {True: 128, False: 256}  # Along a line, and across lines.
_LEAST_LINES_ACROSS = 8  # Side by side in memory. So many fill a sector.
_LARGEST_TEAM_ACROSS = 16
_CREW_BITS = 1, 3, 5  # Along a line.
_MOST_SPANS_IN_A_LOOSE_CORE = 7


@dataclass(frozen=True)
class Pass:
    """Window j of a line has the ``taps`` items from ``first + j`` on."""

    result: Literal["MOMENTS", "SPANS", "SCALES", "COEFFICIENTS"]
    source: Pointer
    target: Pointer
    length: int
    taps: int
    first: int
    count: int
    step: Place
    lines: tuple[Span, ...]
    origin: Place = field(default_factory=Place)
    from_parts: bool = False
    templates: Span | None = None  # Those that share a crew's scales.
    peaks: Peaks = field(default_factory=Peaks)
    offset_bits: float = math.inf  # As FINEST_BITS, for the sums.

    def pace(self, step: Place) -> int:
        """A stride in the array that has most of the traffic."""
        return abs(step.target if self.result == "COEFFICIENTS" else step.source)

    @property
    def is_along(self) -> bool:
        beside = size_of(line for line in self.lines if self.pace(line.step) < self.pace(self.step))
        return beside < _LEAST_LINES_ACROSS


def part_bytes(m: Match) -> int:
    return 2 * m.sum.size


def add_pass(m: Match, p: Pass, is_along: bool | None = None) -> None:
    is_along = p.is_along if is_along is None else is_along
    run, threads = 1 << bits_within(p.taps, _RUN), _THREADS[is_along]
    team_bits = bits_within(p.taps // run, WARP if is_along else _LARGEST_TEAM_ACROSS)
    crew_bits = _crew_bits(p.count, run, team_bits) if is_along else team_bits
    span, windows = run << team_bits, run << crew_bits

    cores, in_core = NULL, 0
    spans = [*p.lines, Span(ceil_div(p.count, windows), Place(position=windows))]
    if p.result == "SPANS":  # Each gives one item.
        spans[-1] = Span(spans[-1].extent, Place(position=windows, target=p.step.target))
    if p.taps // span > _MOST_SPANS_IN_A_LOOSE_CORE:
        in_core = (p.taps // span - 1) * span
        cores, steps = _add_cores(m, p, span, in_core // span, is_along)
        spans = [Span(own.extent, own.step._replace(core=n)) for own, n in zip(spans, steps, strict=True)]
    spans.sort(key=lambda own: p.pace(own.step) + own.step.position * p.pace(p.step))

    templates, next_template = p.templates or Span(1, Place())
    wanted = 2 * m.gpu.sms * m.gpu.threads_per_sm  # With fewer threads, crews divide the templates too.
    per_crew = ceil_div(templates, ceil_div(wanted, max(size_of(spans) << crew_bits, 1)))
    spans.append(Span(ceil_div(templates, per_crew), next_template.times(per_crew)._replace(filter=per_crew)))

    offset_bits = min(p.offset_bits, FINEST_BITS) if in_core or p.from_parts else p.offset_bits
    constant = _PASS(
        crews=grid(spans, p.origin), step=p.step.packed(), next_template=next_template.packed(),
        length=p.length, taps=p.taps, first=p.first, count=p.count, in_core=in_core, group=p.peaks.group,
        templates=templates, templates_per_crew=per_crew, share=1 / p.taps, samples_per_item=m.taps / p.taps,
        least_scatter_over_pivot=m.taps * 4.0**-offset_bits,
        team_bits=team_bits, doubts=DOUBTS(unit_bits=m.unit_bits),
    )  # fmt: skip
    options = p.from_parts, f"halotile::pearson::{p.result}", 1 << crew_bits if is_along else 0, run, threads
    kernel = packaged_kernel(_FILE, "pearson::slide_moments", m.types, *options)
    kernel = asserting(kernel, {f"sizeof(halotile::pearson::Part<{m.sum.cuda}>)": part_bytes(m)})
    pointers = p.source, p.target, m.kept.at, cores, p.peaks.at, m.doubts
    launch(m.plan, kernel, grids.covering(size_of(spans) << crew_bits, threads), threads, pointers, constant)


def _crew_bits(count: int, run: int, team_bits: int) -> int:
    """A wide crew moves longer stretches of memory, but may overhang the end of a line by more."""
    choices = (bits for bits in _CREW_BITS if bits >= team_bits)
    return min(choices, key=lambda bits: round_up(count, run << bits) * (1 + 2.0**-bits))


def _add_cores(m: Match, p: Pass, span: int, taps: int, is_along: bool) -> tuple[Pointer, tuple[int, ...]]:
    """A Part for each team's ``taps`` whole spans. Returns the steps for each line, and for a team."""
    teams = ceil_div(p.count, span)
    own = [n for n, line in enumerate(p.lines) if line.step.source]  # The others repeat a line.
    own.sort(key=lambda n: abs(p.lines[n].step.source))
    order = [len(p.lines), *own] if is_along else [*own, len(p.lines)]

    def table(length: int) -> tuple[Pointer, tuple[int, ...]]:
        size = size_of(p.lines[n] for n in own) * length * part_bytes(m)
        return SCRATCH.moved(m.plan.reserve(size)), packed_steps(
            [*(a.extent for a in p.lines), length], order
        )

    def between(sources: tuple[int, ...], targets: tuple[int, ...]) -> tuple[Place, tuple[Span, ...]]:
        lines = tuple(Span(p.lines[n].extent, Place(sources[n], targets[n])) for n in own)
        return Place(sources[-1], targets[-1]), lines

    length = teams + taps - 1
    (parts, of_parts), (cores, of_cores) = table(length), table(teams)
    of_items = (*(line.step.source for line in p.lines), p.step.source)
    spans = Pass(
        "SPANS", p.source, parts, p.length, span, p.first + span, length * span, *between(of_items, of_parts)
    )
    add_pass(m, replace(spans, origin=Place(p.origin.source), from_parts=p.from_parts), is_along)
    add_pass(
        m,
        Pass("MOMENTS", parts, cores, length, taps, 0, teams, *between(of_parts, of_cores), from_parts=True),
    )
    return cores, of_cores
