"""One pass of kernels/norms.cuh: the moments of the windows along one axis."""

import ctypes
import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.signal.pearson.match import Axis, Match, Peaks, packed_steps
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

# How far a window's deviations may lie below its offset. Beyond this, the mean of a Part is too coarse, and
# so is that of a centred template.
FINEST_BITS = 25
LONGEST_RUN = 8

LINE = Struct(f"{FOLDER}/runs.cuh", "Line")
PASS = Struct(f"{FOLDER}/runs.cuh", "Pass", Line=LINE, **MEMBERS)
_THREADS_ALONG, _THREADS_ACROSS = 128, 256
_LEAST_LINES_ACROSS = 8  # Side by side in memory. So many fill a sector.
_LARGEST_TEAM_ACROSS = 16
_CREW_BITS = 1, 3, 5  # Along a line.
_MOST_SPANS_IN_A_LOOSE_CORE = 7


class Line(NamedTuple):
    """Window j has the ``taps`` items from ``first + j`` on."""

    length: int
    taps: int
    first: int
    outputs: int

    @classmethod
    def of(cls, axis: Axis) -> "Line":
        return cls(axis.length, axis.taps, axis.first, axis.outputs)

    @property
    def run(self) -> int:
        """A thread's windows."""
        return 1 << bits_within(self.taps, LONGEST_RUN)

    def packed(self) -> ctypes.Structure:
        return LINE(
            length=self.length, taps=self.taps, first=self.first, count=self.outputs, share=1 / self.taps
        )


@dataclass(frozen=True)
class Pass:
    result: Literal["MOMENTS", "SPANS", "SCALES", "COEFFICIENTS"]
    source: Pointer
    target: Pointer
    line: Line
    step: Place
    others: tuple[Span, ...]  # Where the lines are.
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
        beside = size_of(span for span in self.others if self.pace(span.step) < self.pace(self.step))
        return beside < _LEAST_LINES_ACROSS

    def packed(
        self, m: Match, crews: list[Span], crew_size: int, team_bits: int = 0, in_core: int = 0
    ) -> tuple[ctypes.Structure, int]:
        """The kernel's argument, and the number of crews."""
        templates, next_template = self.templates or Span(1, Place())
        wanted = 2 * m.gpu.sms * m.gpu.threads_per_sm  # With fewer threads, crews divide the templates too.
        per_crew = ceil_div(templates, ceil_div(wanted, max(size_of(crews) * crew_size, 1)))
        crews = [
            *crews,
            Span(ceil_div(templates, per_crew), next_template.times(per_crew)._replace(filter=per_crew)),
        ]
        offset_bits = min(self.offset_bits, FINEST_BITS) if in_core else self.offset_bits
        argument = PASS(
            crews=grid(crews, self.origin), step=self.step.packed(), next_template=next_template.packed(),
            line=self.line.packed(), in_core=in_core, group=self.peaks.group,
            templates=templates, templates_per_crew=per_crew, samples_per_item=m.taps / self.line.taps,
            least_scatter_over_pivot=m.taps * 4.0**-offset_bits,
            team_bits=team_bits, doubts=DOUBTS(unit_bits=m.unit_bits),
        )  # fmt: skip
        return argument, size_of(crews)


def part_bytes(m: Match) -> int:
    return 2 * m.sum.size


def add_pass(m: Match, p: Pass, is_along: bool | None = None) -> None:
    is_along = p.is_along if is_along is None else is_along
    line, threads = p.line, _THREADS_ALONG if is_along else _THREADS_ACROSS
    team_bits = bits_within(line.taps // line.run, WARP if is_along else _LARGEST_TEAM_ACROSS)
    crew_size = _lanes(line, team_bits) if is_along else 1 << team_bits
    span, windows = line.run << team_bits, line.run * crew_size

    next_crew = Place(position=windows, target=p.step.target if p.result == "SPANS" else 0)
    crews, cores, in_core = [*p.others, Span(ceil_div(line.outputs, windows), next_crew)], NULL, 0
    if line.taps // span > _MOST_SPANS_IN_A_LOOSE_CORE:
        in_core = (line.taps // span - 1) * span
        cores, steps = _add_cores(m, p, span, in_core // span, is_along)
        crews = [Span(own.extent, own.step._replace(core=n)) for own, n in zip(crews, steps, strict=True)]
    crews.sort(key=lambda own: p.pace(own.step) + own.step.position * p.pace(p.step))

    argument, count = p.packed(m, crews, crew_size, team_bits, in_core)
    options = p.from_parts, f"halotile::pearson::{p.result}", crew_size if is_along else 0, line.run, threads
    kernel = packaged_kernel(f"{FOLDER}/norms.cuh", "pearson::slide_moments", m.types, *options)
    sizes = {
        f"sizeof(halotile::pearson::Part<{m.sum.cuda}>)": part_bytes(m),
        "halotile::pearson::LONGEST_RUN": LONGEST_RUN,
    }
    pointers = p.source, p.target, m.kept.at, cores, p.peaks.at, m.doubts
    launch(
        m.plan,
        asserting(kernel, sizes),
        grids.covering(count * crew_size, threads),
        threads,
        pointers,
        argument,
    )


def _lanes(line: Line, team_bits: int) -> int:
    """A wide crew moves longer stretches of memory, but may overhang the end of a line by more."""
    choices = (1 << bits for bits in _CREW_BITS if bits >= team_bits)
    return min(choices, key=lambda lanes: round_up(line.outputs, line.run * lanes) * (1 + 1 / lanes))


def _add_cores(m: Match, p: Pass, span: int, taps: int, is_along: bool) -> tuple[Pointer, tuple[int, ...]]:
    """A Part for each team's ``taps`` whole spans. Returns the steps on each other axis, and for a team."""
    own = [n for n, other in enumerate(p.others) if other.step.source]  # The rest repeat a line.
    own.sort(key=lambda n: abs(p.others[n].step.source))
    order = [len(p.others), *own] if is_along else [*own, len(p.others)]

    def table(length: int) -> tuple[Pointer, tuple[int, ...]]:
        at = SCRATCH.moved(m.plan.reserve(size_of(p.others[n] for n in own) * length * part_bytes(m)))
        return at, packed_steps([*(other.extent for other in p.others), length], order)

    def between(sources: tuple[int, ...], targets: tuple[int, ...]) -> tuple[Place, tuple[Span, ...]]:
        others = tuple(Span(p.others[n].extent, Place(sources[n], targets[n])) for n in own)
        return Place(sources[-1], targets[-1]), others

    teams = ceil_div(p.line.outputs, span)
    over_spans = Line(teams + taps - 1, taps, 0, teams)
    over_items = Line(p.line.length, span, p.line.first + span, over_spans.length * span)
    (spans, of_spans), (cores, of_cores) = table(over_spans.length), table(teams)
    of_items = (*(other.step.source for other in p.others), p.step.source)
    first = Pass("SPANS", p.source, spans, over_items, *between(of_items, of_spans), Place(p.origin.source))
    add_pass(m, replace(first, from_parts=p.from_parts), is_along)
    add_pass(m, Pass("MOMENTS", spans, cores, over_spans, *between(of_spans, of_cores), from_parts=True))
    return cores, of_cores
