"""Causes that further runs show: an input that is read flipped, transposed or only in part."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.check.arrays import Array
from halotile.check.values import location, phrases, provenance
from halotile.check.values.comparison import Comparison, Mask, has_variety
from halotile.check.values.held import Held
from halotile.check.values.rearrangements import splits
from halotile.check.values.reruns import Change, Rerun, Reruns

_LEAST_EVIDENCE = 2  # Different right values, without which a match could be luck.


class _Experiment(NamedTuple):
    change: Change
    words: str


def misread_input(
    result: Held, comparison: Comparison, inputs: Sequence[Held], scalars: Collection[float], reruns: Reruns
) -> str | None:
    """Looks for a rearrangement of the inputs with which the kernel gets everything right."""
    if not has_variety(comparison.want, _LEAST_EVIDENCE) and comparison.stored.dtype.kind != "f":
        return None
    for change, words in _experiments(inputs, scalars):
        if not reruns.can_experiment:
            break
        if (rerun := reruns.experiment(change)) and (again := rerun.held.get(result.key)):
            numbers = again.numbers
            if numbers.size != comparison.got.size:
                continue
            if change is _pack_densely:
                numbers = numbers.transpose(_axes_in_memory(again.stored))
            numbers = numbers.reshape(comparison.got.shape)
            # Another order of the same terms can bring a rounding error just within the tolerance.
            is_far_better = (
                np.abs(numbers - comparison.want)[comparison.suspect].mean() < comparison.error / 10
            )
            if is_far_better and not comparison.differs(numbers).any():
                return words
    return None


def _experiments(inputs: Sequence[Held], scalars: Collection[float]) -> Iterator[_Experiment]:
    """The likeliest first: a filter is small."""
    if names := [held.name for held in inputs if _is_permuted(held.stored)]:
        words = (
            f"the kernel ignores the strides of {phrases.listed(names)}, since it is right when every array "
            "is contiguous; index by the strides, or pass contiguous copies"
        )
        yield _Experiment(_pack_densely, words)
    varied = sorted(
        (held for held in inputs if has_variety(held.numbers, 2)), key=lambda held: held.stored.size
    )
    for round_ in itertools.zip_longest(*(_rearrangements(held, scalars) for held in varied)):
        yield from filter(None, round_)
    for first, second in itertools.combinations(inputs, 2):
        if (first.stored.shape, first.type_name) == (second.stored.shape, second.type_name):
            words = (
                f"the result is right if {first.name} and {second.name} change places; look at their order"
            )
            yield _Experiment(functools.partial(_swap, first.key, second.key), words)


def _rearrangements(held: Held, scalars: Collection[float]) -> Iterator[_Experiment]:
    name, shape = held.name, held.stored.shape
    long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]

    def rearranged(how: Callable[[NDArray[Any]], NDArray[Any]], words: str) -> _Experiment:
        def change(arrays: dict[str, Array]) -> None:
            values = arrays[held.key].values
            values[...] = how(values).copy().reshape(shape)

        return _Experiment(change, words)

    def flipped(axes: Sequence[int]) -> _Experiment:
        along = f" along ax{'i' if len(axes) == 1 else 'e'}s {phrases.listed(list(map(str, axes)))}"
        is_a_pixel = len(shape) > 2 and shape[-1] == 3 != shape[-2] and list(axes) == [len(shape) - 1]
        reason = "a convolution flips its filter and a correlation does not"
        reason += ", and a pixel may be RGB or BGR" * is_a_pixel
        return rearranged(
            functools.partial(np.flip, axis=tuple(axes)),
            f"the kernel reads {name} flipped{along if len(shape) > 1 else ''}, since it is right when given "
            f"that array reversed; {reason}",
        )

    def transposed(chosen: Sequence[int]) -> _Experiment:
        order = np.arange(len(shape))
        order[long_axes] = chosen
        return rearranged(
            functools.partial(np.transpose, axes=tuple(order)),
            f"the kernel reads {name} transposed, since it is right when given a copy with its axes in the "
            f"order {tuple(order.tolist())}; look at the index into {name}",
        )

    last = long_axes[-1:]
    flips = [last, long_axes[-2:], long_axes[:1], long_axes[-3:]]
    orders = [long_axes[:-2] + last + long_axes[-2:-1], long_axes[1:2] + long_axes[:1] + long_axes[2:]]
    if len(long_axes) > 2:  # Channels first for channels last, and the reverse.
        orders += [long_axes[:1] + long_axes[2:] + long_axes[1:2], long_axes[:1] + last + long_axes[1:-1]]
        orders += [long_axes[1:] + long_axes[:1], last + long_axes[:-1]]
    transposes = [
        transposed(order) for order in dict.fromkeys(map(tuple, orders)) if list(order) != long_axes
    ]
    # A flat array may be a square, or a matrix with a side among the arguments.
    for rows, columns in splits(held.stored.size) if len(long_axes) == 1 else ():
        if rows == columns or rows in scalars or columns in scalars:
            matrix = f"as a {rows} x {columns} matrix"
            words = f"the kernel reads {name} transposed, {matrix}; look at the index into {name}"
            transposes.append(rearranged(functools.partial(_transposed_rows, rows), words))
    if held.stored.dtype.kind == "c":
        yield rearranged(np.conjugate, f"the result is right if {name} is conjugated; look at that sign")
    for pair in itertools.zip_longest(transposes, map(flipped, dict.fromkeys(map(tuple, flips)))):
        yield from filter(None, pair)


def _transposed_rows(rows: int, values: NDArray[Any]) -> NDArray[Any]:
    return values.reshape(rows, -1).T


def _axes_in_memory(values: NDArray[Any]) -> list[int]:
    return sorted(range(values.ndim), key=lambda axis: -values.strides[axis])


def _is_permuted(values: NDArray[Any]) -> bool:
    return not values.flags.c_contiguous and values.transpose(_axes_in_memory(values)).flags.c_contiguous


def _pack_densely(arrays: dict[str, Array]) -> None:
    """Leaves each array's memory as that of a contiguous copy would be."""
    for values in (array.values for array in arrays.values() if _is_permuted(array.values)):
        memory = values.transpose(_axes_in_memory(values))
        memory[...] = values.copy().reshape(memory.shape)


def _swap(first: str, second: str, arrays: dict[str, Array]) -> None:
    a, b = arrays[first].values, arrays[second].values
    a[...], b[...] = b.copy(), a.copy()


def unread_input(result: Held, inputs: Sequence[Held], rerun: Rerun, reruns: Reruns | None) -> str | None:
    """``reruns`` is given if host code may have read what no thread did."""
    for held in inputs:
        unread = ~provenance.was_read(rerun.machine, rerun.held[held.key])
        if not unread.any() or _is_padding(held, unread):
            continue
        where = location.region(held.name, unread)
        if not (where or unread.all()):
            continue  # As in a gather.
        if reruns and not _has_no_effect(result, held, unread, rerun, reruns):
            continue
        if unread.all():
            return f"{held.name} is never read: if the reference uses it, the kernel leaves out {held.name}"
        return (
            f"{held.name} is read only in part: no thread reads {where}; "
            "if all of it should count, look at the bounds of the loops, the grid and the index"
        )
    return None


def dropped_input(result: Held, inputs: Sequence[Held], rerun: Rerun, reruns: Reruns) -> str | None:
    """Elements that are read, and then lost. ``rerun`` has followed the values of all blocks."""
    floats = [held for held in inputs if held.stored.dtype.kind == "f"]
    reaching = provenance.reaching(
        rerun.machine, rerun.held[result.key], [rerun.held[held.key] for held in floats]
    )
    for held in floats:
        if held.key not in reaching or reaching[held.key].all():
            continue
        lost = ~reaching[held.key]
        where = None if _is_padding(held, lost) else location.region(held.name, lost)
        # A value that only takes part in comparisons flows nowhere, but an extreme one would show.
        extreme = 2 * np.abs(np.nan_to_num(held.stored)).max() + 1
        if where and _has_no_effect(result, held, lost, rerun, reruns, (extreme, -extreme)):
            return (
                f"{held.name} counts only in part: {result.name} does not depend on {where}; "
                "if all of it should count, look at the steps of a reduction, and for = in place of +="
            )
    return None


def _is_padding(held: Held, unread: Mask) -> bool:
    """Zeros or NaNs, or one filler among other values."""
    numbers = held.numbers
    rest = numbers[unread]
    if not np.nan_to_num(rest).any():
        return True
    return (
        rest.size > 2
        and not has_variety(rest, 2)
        and not (numbers[~unread] == rest[0]).any()
        and not unread.all()
    )


def _has_no_effect(
    result: Held, held: Held, unread: Mask, rerun: Rerun, reruns: Reruns, fillers: Sequence[float] = (0,)
) -> bool:
    def disturb(arrays: dict[str, Array]) -> None:
        values = arrays[held.key].values
        values[unread] = np.resize(fillers, np.count_nonzero(unread))

    disturbed = reruns.experiment(disturb)
    if disturbed is None or result.key not in disturbed.held:
        return False
    first, second = (run.held[result.key].numbers for run in (rerun, disturbed))
    return first.shape == second.shape and bool(np.allclose(first, second, 1e-5, 0, equal_nan=True))
