"""Where the wrong elements lie."""

import math

import numpy as np

from halotile.check.values import phrases
from halotile.check.values.comparison import Mask
from halotile.check.values.phrases import Indices

_NEARLY = 0.9  # Inside a faulty region, some elements come out right by chance.
_ALL_BUT_A_FEW = 0.99
_MOST_LISTED = 3
_TILES = (1024, 512, 256, 128, 64, 32, 16, 8, 4)


def describe(name: str, wrong: Mask) -> str:
    """For some elements, but not all."""
    flat = np.flatnonzero(wrong)
    # A few right elements here and there, such as those that a transpose leaves in place, form no pattern.
    has_stragglers = flat.size >= _ALL_BUT_A_FEW * wrong.size and bool(np.any(np.diff(flat) > 1))
    if words := region(name, wrong, may_count_along_rows=not has_stragglers):
        return words
    if flat.size <= _MOST_LISTED:
        return phrases.listed([phrases.element(name, wrong.shape, index) for index in flat.tolist()])
    if flat.size >= _NEARLY * wrong.size:
        return "nearly all"
    first, last = (phrases.element(name, wrong.shape, int(index)) for index in flat[[0, -1]])
    return _confined(wrong) or f"scattered from {first} to {last}"


def region(name: str, chosen: Mask, may_count_along_rows: bool = True) -> str | None:
    """If they form a pattern."""
    if chosen.all():
        return None
    if words := _box(name, chosen) or _all_but_a_box(name, chosen) or _triangle(chosen):
        return words
    if chosen.ndim == 1 or not may_count_along_rows:
        return None
    words = along(np.flatnonzero(chosen), chosen.size, "element")
    return words and f"{words}, counting along the rows"


def _projections(mask: Mask) -> list[Indices]:
    """For each axis, the indices at which any element is set."""
    axes = range(mask.ndim)
    return [np.flatnonzero(mask.any(axis=tuple(a for a in axes if a != axis))) for axis in axes]


def _on_axis(indices: Indices, shape: tuple[int, ...], axis: int) -> str | None:
    words = along(indices, shape[axis], phrases.axis_noun(axis, len(shape)))
    return f"{words} of axis {axis}" if words and len(shape) > 2 else words


def _box(name: str, wrong: Mask) -> str | None:
    """Some rows, some columns, or where they cross."""
    axes, count = _projections(wrong), np.count_nonzero(wrong)
    if count == 1:
        flat = int(wrong.argmax())
        place = {0: "the first, ", wrong.size - 1: "the last, "}.get(flat, "")
        return place + phrases.element(name, wrong.shape, flat)
    if wrong.ndim == 1 and not along(axes[0], wrong.size, "element"):
        axes = [np.arange(axes[0][0], axes[0][-1] + 1)]
    size = math.prod(axis.size for axis in axes)
    parts = [_on_axis(axis, wrong.shape, a) for a, axis in enumerate(axes) if axis.size < wrong.shape[a]]
    if count < _NEARLY * size or not parts or None in parts:
        return None
    if count < size and size >= _NEARLY * wrong.size and count < size - (wrong.size - size):
        return None  # Its edges are as likely to be chance as the holes in it are.
    words = ", in ".join(map(str, parts))
    slices = [phrases.as_slice(axis, extent) for axis, extent in zip(axes, wrong.shape, strict=True)]
    notation = "" if None in slices else f", {name}[{', '.join(map(str, slices))}]"
    return f"{'' if count == size else 'most of '}{words}{notation}"


def _all_but_a_box(name: str, wrong: Mask) -> str | None:
    """The edges, the partial tiles on two sides, or everything outside the first tile."""
    if wrong.ndim < 2:
        return None
    # A line through the right part has many right elements, and one outside it has a few by chance at most.
    kept = []
    for axis in range(wrong.ndim):
        right = np.count_nonzero(~wrong, axis=tuple(a for a in range(wrong.ndim) if a != axis))
        kept.append(np.flatnonzero(right > right.max() / 2))
    size, count = math.prod(axis.size for axis in kept), np.count_nonzero(wrong)
    slices = [phrases.as_slice(axis, extent) for axis, extent in zip(kept, wrong.shape, strict=True)]
    if None in slices or wrong[np.ix_(*kept)].any() or count < _NEARLY * (wrong.size - size):
        return None
    if wrong.size - count > 2 * size:
        return None  # Most of the right elements are elsewhere.
    rest = f"{'' if count == wrong.size - size else 'nearly '}all but {name}[{', '.join(map(str, slices))}]"
    cut = [(axis, extent) for axis, extent in zip(kept, wrong.shape, strict=True) if axis.size < extent]
    if any(axis[-1] - axis[0] + 1 != axis.size for axis, _ in cut):
        return rest
    if all(axis[0] == 0 and 2 * axis.size <= extent for axis, extent in cut):
        return f"{rest}, the first tile"
    if all(axis[0] == 0 and _last_tile(axis.size, extent) for axis, extent in cut):
        return f"the last, partial tiles: {rest}"
    return f"the edges: {rest}" if all(2 * axis.size > extent for axis, extent in cut) else rest


def _triangle(wrong: Mask) -> str | None:
    if wrong.ndim < 2 or min(wrong.shape[-2:]) < 3:
        return None
    row, column = np.ogrid[: wrong.shape[-2], : wrong.shape[-1]]
    regions = {
        "the diagonal": row == column,
        "above the diagonal": row < column,
        "below the diagonal": row > column,
        "the diagonal and above": row <= column,
        "the diagonal and below": row >= column,
        "all but the diagonal": row != column,
    }
    for words, region in regions.items():
        is_mostly_wrong = wrong[..., region].mean() >= _NEARLY
        if is_mostly_wrong and not wrong[..., ~region].any():
            return words
    return None


def _confined(wrong: Mask) -> str | None:
    """Scattered elements may still keep to a few rows or columns."""
    count, parts = np.count_nonzero(wrong), []
    for axis, indices in enumerate(_projections(wrong) if wrong.ndim > 1 else ()):
        is_no_chance = (indices.size / wrong.shape[axis]) ** (count - indices.size) < 1e-4
        if is_no_chance and (words := _on_axis(indices, wrong.shape, axis)):
            parts.append(words)
    return f"scattered over {', in '.join(parts)}" if parts else None


def _last_tile(start: int, extent: int) -> bool:
    """Whether the indices from ``start`` on are what is left over after whole tiles of some usual size."""
    return any(start % tile == 0 and extent - start < tile for tile in _TILES) and start > 0


def along(indices: Indices, extent: int, noun: str) -> str | None:
    """Words for some of the indices of one axis, if they have a pattern."""
    runs, nouns = phrases.runs_in(indices), phrases.plural(noun)

    def some(count: int) -> str:
        return noun if count == 1 else f"{count:,} {nouns}"

    (start, end), (last_start, last_end) = runs[0], runs[-1]
    if len(runs) == 1:
        if end == extent and start <= extent - start and extent > 2:
            return f"all but the first {some(start)}"
        if end == extent:
            is_tile = end - start > 1 and _last_tile(start, extent)
            return f"the last {some(end - start)}{' (a partial tile)' if is_tile else ''}"
        if start == 0:
            return f"the first {some(end)}" if 2 * end <= extent else f"all but the last {some(extent - end)}"
        return f"{noun} {start}" if end - start == 1 else f"{nouns} {start} to {end - 1}"
    if len(runs) == 2 and start == 0 and last_end == extent and 2 * indices.size <= extent:
        return f"both edges (the first {some(end)} and the last {some(last_end - last_start)})"
    if repeating := _repeating(indices, runs, extent, noun):
        return repeating
    if len(runs) <= _MOST_LISTED:
        spans = [str(a) if b - a == 1 else f"{a} to {b - 1}" for a, b in runs]
        return f"{nouns} {phrases.listed(spans)}"
    return None


def _repeating(indices: Indices, runs: list[tuple[int, int]], extent: int, noun: str) -> str | None:
    """The same places in every group. Either end of the axis may break the pattern."""
    if len(runs) < 2:
        return None
    gaps, counts = np.unique(np.diff([start for start, _ in runs[len(runs) > 3 :]]), return_counts=True)
    period = int(gaps[counts.argmax()])
    places = np.unique(indices % period)
    whole = np.count_nonzero(np.isin(np.arange(extent) % period, places))
    missing = whole - indices.size
    is_regular = missing <= max((1 - _NEARLY) * whole, places.size if len(runs) > 2 else 0)
    if places.size == period or not is_regular or (len(runs) == 2 and indices.size < 4 and extent > 4):
        return None
    nearly = "nearly " if missing > places.size else ""
    if period == 2:
        return f"{nearly}every other {noun} (the {'odd' if places[0] else 'even'} ones)"
    spans = phrases.runs_in(places)
    (start, end), group = spans[0], f"{nearly}every {period:,} {phrases.plural(noun)}"
    if len(spans) == 2 and start == 0 and spans[1][1] == period:
        return f"both edges of {group}"
    if len(spans) > 1:
        return None
    count = "" if end - start == 1 else f" {end - start:,}"
    if start == 0 or end == period:
        return f"the {'last' if start else 'first'}{count} of {group}"
    return f"number {start} of {group}" if not count else f"numbers {start} to {end - 1} of {group}"
