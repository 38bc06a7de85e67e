"""The launches of kernels/pearson.cuh: centring before the sums, and peaks and doubts after them."""

import math

from halotile.ops.common.indexing import ceil_div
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
    merged,
    size_of,
)
from halotile.plan import grids
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import NULL, SCRATCH, Pointer
from halotile.runtime.sources import KernelSource, asserting, packaged_kernels
from halotile.runtime.structs import Struct

_FILE = f"{FOLDER}/pearson.cuh"
_TEMPLATES, _STRETCHES = Struct(_FILE, "Templates", **MEMBERS), Struct(_FILE, "Stretches", **MEMBERS)
_SLIDE = Struct(f"{FOLDER}/redo.cuh", "Slide")
_WINDOWS = Struct(f"{FOLDER}/redo.cuh", "Windows", Slide=_SLIDE, **MEMBERS)
_THREADS = 128
_MOST_TAPS_IN_ONE_CHUNK, _LEAST_CHUNK = 512, 128
_SAMPLES_PER_STRETCH = 2048


def add_centring(m: Match) -> None:
    """Fills ``m.centred``, and clears the doubts."""
    varying = sorted((a for a, step in enumerate(m.steps) if step.filter), key=lambda a: m.steps[a].filter)
    filters = [Span(m.axes[a].outputs, Place(source=m.axes[a].h)) for a in varying]
    taps = [Span(m.axes[a].taps, Place(source=m.axes[a].h)) for a in m.sliding]
    # Each team merges all of its template's chunks, so their size balances their number.
    chunk = m.taps if m.taps <= _MOST_TAPS_IN_ONE_CHUNK else max(math.isqrt(m.taps), _LEAST_CHUNK)
    chunks, team_bits = ceil_div(m.taps, chunk), bits_within(chunk // 4, WARP)
    templates = _TEMPLATES(
        filters=grid(filters), taps=grid(taps), chunk=chunk, chunks=chunks, team_bits=team_bits,
        conjugated=m.h.conjugated,
    )  # fmt: skip
    blocks, moments = grids.covering(size_of(filters) * chunks << team_bits, _THREADS), NULL
    _clear(m, m.doubts, m.doubt_words)
    if chunks > 1:
        moments = SCRATCH.moved(m.plan.reserve(size_of(filters) * chunks * _moments_bytes(m)))
        launch(m.plan, _kernel(m, "measure_templates"), blocks, _THREADS, (m.h.at, moments), templates)
    pointers = m.h.at, moments, m.centred.at
    launch(m.plan, _kernel(m, "centre_templates"), blocks, _THREADS, pointers, templates)


def add_peaks_of_groups(m: Match, group: int) -> Peaks:
    """For one sliding axis, where a transform makes ``group`` outputs."""
    (a,), others = m.sliding, [b for b in m.order if not m.axes[b].taps]
    axis, groups = m.axes[a], ceil_div(m.axes[a].outputs, group)
    steps = packed_steps([groups if own.taps else own.outputs for own in m.axes], [a, *others])
    spans = [Span(m.axes[b].outputs, Place(source=m.axes[b].x, peak=steps[b])) for b in others]
    spans.append(Span(groups, Place(peak=1, position=group)))
    at = _measure_peaks(m, spans, size_of(spans), axis.x, axis.length, axis.first, group + axis.taps)
    return Peaks(at, tuple(0 if own.taps else step for own, step in zip(m.axes, steps, strict=True)), group)


def add_peaks_of_signals(m: Match) -> Peaks:
    """Where any of a signal's samples may share a transform."""
    signals = [a for a in m.order if not m.axes[a].taps]
    steps = packed_steps([axis.outputs for axis in m.axes], signals)
    others = [Span(m.axes[a].outputs, Place(source=m.axes[a].x, peak=steps[a])) for a in signals]
    lines = merged(Span(m.axes[a].length, Place(source=m.axes[a].x)) for a in m.sliding) or [Span(1, Place())]
    line = next((span for span in lines if span.extent >= WARP), max(lines))
    lines.remove(line)
    at = _measure_peaks(m, [*lines, *others], size_of(others), line.step.source, line.extent, 0, line.extent)
    return Peaks(at, steps, max(axis.outputs for axis in m.axes))


def add_redoing(m: Match) -> None:
    """Works the doubtful windows out again."""
    slides = tuple(
        _SLIDE(
            taps=axis.taps, length=axis.length, first=axis.first, outputs=axis.outputs,
            x_step=axis.x, tap_step=m.centred_steps[a], doubt_step=m.steps[a].doubt,
        )
        for a, axis in sorted(((a, m.axes[a]) for a in m.sliding), key=lambda pair: -pair[1].taps)
    )  # fmt: skip
    # A window finds its own samples within its signal.
    windows = [
        Span(m.axes[a].outputs, m.steps[a]._replace(source=0) if m.axes[a].taps else m.steps[a])
        for a in m.order
    ]
    sharers = [Span(m.axes[a].outputs, m.steps[a]) for a in m.shared]
    constant = _WINDOWS(
        windows=grid(windows), sharers=grid(sharers), slide=slides, slides=len(slides),
        taps=m.taps, lines=m.taps // slides[0].taps, conjugated=m.x.conjugated,
        doubts=DOUBTS(unit_bits=m.unit_bits),
    )  # fmt: skip
    blocks = grids.striding(m.gpu, ceil_div(m.windows, 1 << m.unit_bits) * size_of(sharers) * WARP, _THREADS)
    pointers = m.x.at, m.centred.at, m.y.at, m.doubts
    launch(m.plan, _kernel(m, "redo_doubtful"), blocks, _THREADS, pointers, constant)


def _measure_peaks(
    m: Match, spans: list[Span], peaks: int, step: int, length: int, first: int, samples: int
) -> Pointer:
    """Each place has ``samples`` of a line, from ``first`` on."""
    at, each = SCRATCH.moved(m.plan.reserve(4 * peaks)), min(samples, _SAMPLES_PER_STRETCH)
    spans = [*spans, Span(ceil_div(samples, each), Place(position=each))]
    spans.sort(key=lambda span: abs(span.step.source + span.step.position * step))
    stretches = _STRETCHES(starts=grid(spans, Place(position=first)), samples=each, length=length, step=step)
    _clear(m, at, peaks)
    blocks = grids.covering(size_of(spans) * WARP, _THREADS)
    launch(m.plan, _kernel(m, "measure_peaks"), blocks, _THREADS, (m.x.at, at), stretches)
    return at


def _clear(m: Match, at: Pointer, words: int) -> None:
    launch(m.plan, _kernel(m, "clear_words"), grids.striding(m.gpu, words, _THREADS), _THREADS, (at,), words)


def _moments_bytes(m: Match) -> int:
    return 64 if m.sum.is_complex else 48


def _kernel(m: Match, name: str) -> KernelSource:
    """They compile together."""
    of_taps = m.h.dtype.cuda, m.sum.cuda
    arguments = {
        "clear_words": ("unsigned",),
        "measure_templates": of_taps,
        "centre_templates": of_taps,
        "measure_peaks": (m.types,),
        "redo_doubtful": (m.types,),
    }
    kernels = packaged_kernels(_FILE, *((f"pearson::{own}", *types) for own, types in arguments.items()))
    sizes = {f"sizeof(halotile::pearson::Moments<{m.sum.cuda}>)": _moments_bytes(m)}
    return asserting(kernels[[*arguments].index(name)], sizes)
