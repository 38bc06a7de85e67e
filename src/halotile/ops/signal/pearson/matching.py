"""The launches of kernels/matching.cuh, and their times as measured on an H100."""

import functools

from halotile.ops.common.indexing import ceil_div, evenly
from halotile.ops.signal.pearson.match import Match
from halotile.ops.signal.pearson.passes import Line, Pass, add_pass
from halotile.ops.signal.pearson.places import DOUBTS, FOLDER, MEMBERS, Place, Span, grid, launch, size_of
from halotile.plan import grids
from halotile.runtime.plans import SCRATCH, Candidate, Pointer
from halotile.runtime.sources import asserting, packaged_kernels
from halotile.runtime.structs import Struct

_FILE = f"{FOLDER}/matching.cuh"
_SEGMENTS = Struct(_FILE, "Segments", **MEMBERS)
_SEGMENT, _THREADS, _REGISTERS = 4096, 256, 128
_EXCHANGE_BYTES, _SPECTRUM_BYTES = _SEGMENT * 17 // 2, _SEGMENT * 16
_MOST_TAPS = 3 * _SEGMENT // 4
_FORWARD_MICROSECONDS, _INVERSE_MICROSECONDS = 0.025, 0.035  # With the loads, and the stores.
_ROUND_MICROSECONDS = 8
_LEAST_BUDGET = 1 << 19


def candidate(m: Match) -> Candidate | None:
    """For one sliding axis, and templates on one axis at most. Its time leaves out the norms."""
    (along,), varying = m.sliding, [a for a, step in enumerate(m.steps) if step.filter]
    axis = m.axes[along]
    if axis.taps > _MOST_TAPS or len(varying) > 1:
        return None
    templates = m.axes[varying[0]].outputs if varying else 1
    held = evenly(templates, max(3 * m.input_bytes, _LEAST_BUDGET) // _SPECTRUM_BYTES)
    inverses = ceil_div(axis.outputs, _outputs_per_block(m)) * size_of(_spans(m, along))
    forwards = inverses / held if set(varying) & set(m.shared) else inverses
    # Its loads and stores run along the signal, and waste what lies between.
    reading, writing = (max(min(abs(step), 36) / 3, 1) for step in (axis.x, axis.y))
    time = (
        forwards * reading + templates
    ) * _FORWARD_MICROSECONDS + inverses * writing * _INVERSE_MICROSECONDS
    time += _ROUND_MICROSECONDS * ceil_div(templates, held)
    return Candidate(
        "match_segments", time, functools.partial(_add, m, varying[0] if varying else None, held)
    )


def _outputs_per_block(m: Match) -> int:
    return (1 if m.sum.is_complex else 2) * (_SEGMENT - m.taps + 1)


def _spans(m: Match, *without: int | None) -> list[Span]:
    return [Span(axis.outputs, m.steps[a]) for a, axis in enumerate(m.axes) if a not in without]


def _add_scales(m: Match) -> tuple[Pointer, list[Place]]:
    """Returns their place, and the steps with theirs as ``sums``. Unless shared, each waits in its output."""
    (along,), at, steps = m.sliding, m.kept.at, list(m.steps)
    if m.shared:
        at = SCRATCH.moved(m.plan.reserve(m.windows * m.kept.dtype.size))
        steps = [step._replace(sums=step.doubt) for step in steps]
    own = {a: Place(steps[a].source, steps[a].sums, doubt=steps[a].doubt) for a in m.order}
    others = tuple(Span(m.axes[a].outputs, own[a]) for a in own if a != along)
    add_pass(m, Pass("SCALES", m.x.at, at, Line.of(m.axes[along]), own[along], others))
    return at, steps


def _add(m: Match, varying: int | None, held: int) -> None:
    """A round holds the spectra of so many templates."""
    (along,), is_shared = m.sliding, varying in m.shared
    axis, (scales, steps) = m.axes[along], _add_scales(m)
    templates, next_template = (1, Place()) if varying is None else (m.axes[varying].outputs, steps[varying])
    spectra = SCRATCH.moved(m.plan.reserve(held * _SPECTRUM_BYTES))
    instances = ("pearson::transform_templates", m.sum.cuda), ("pearson::match_segments", m.types, is_shared)
    sizes = {"halotile::pearson::SEGMENT": _SEGMENT, "halotile::pearson::SEGMENT_THREADS": _THREADS}
    transform, match = (asserting(kernel, sizes) for kernel in packaged_kernels(_FILE, *instances))
    shared, tile = _EXCHANGE_BYTES + is_shared * _SPECTRUM_BYTES, _outputs_per_block(m)
    spans = [Span(own.outputs, steps[a]) for a, own in enumerate(m.axes) if a not in (along, varying)]
    spans.append(Span(ceil_div(axis.outputs, tile), Place(position=tile)))
    resident = m.gpu.sms * grids.blocks_per_sm(m.gpu, _THREADS, _REGISTERS, shared)

    for first in range(0, templates, held):
        count = min(held, templates - first)
        per_block = _templates_per_block(count, size_of(spans), resident) if is_shared else 1
        blocks = [*spans, Span(ceil_div(count, per_block), next_template.times(per_block))]
        blocks.sort(key=lambda span: abs(span.step.target + span.step.position * axis.y))
        constant = _SEGMENTS(
            blocks=grid(blocks, next_template.times(first)._replace(filter=0)),
            step=steps[along].packed(), next_template=next_template.packed(),
            length=axis.length, first=axis.first, count=axis.outputs, taps=axis.taps,
            templates=count, templates_per_block=per_block, conjugated=m.x.conjugated,
            kept_at=_EXCHANGE_BYTES, doubts=DOUBTS(unit_bits=m.unit_bits),
        )  # fmt: skip
        centred = m.centred.at.moved(first * m.taps * m.sum.size)
        launch(
            m.plan, transform, grids.covering(count), _THREADS, (centred, spectra), m.taps, _EXCHANGE_BYTES
        )
        pointers = m.x.at, spectra, scales, m.y.at, m.doubts
        launch(m.plan, match, grids.covering(size_of(blocks)), _THREADS, pointers, constant, shared)


def _templates_per_block(templates: int, segments: int, resident: int) -> int:
    """More save forward transforms, and fewer leave less of the GPU idle at the end."""

    def transforms_in_turn(per_block: int) -> float:
        return (segments * ceil_div(templates, per_block) / resident + 0.5) * (per_block + 1)

    return min((ceil_div(templates, parts) for parts in range(1, templates + 1)), key=transforms_in_turn)
