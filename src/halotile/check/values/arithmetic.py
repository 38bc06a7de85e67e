"""Causes that change each value in the same way: a factor, a term, or a last step that is missing."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile.check.values import phrases
from halotile.check.values.comparison import EXACT, PRECISIONS, Comparison, Numbers, has_variety
from halotile.check.values.rearrangements import splits

_LEAST_IN_A_LINE = 4  # Elements that share a factor, for that to mean something.
_LEAST_IN_A_RUN = 8
_MOST_PLACINGS = 64
_MOST_DIGITS = 5

# What the result would need, to become the reference.
_MISSING_STEPS: dict[str, Callable[[Numbers], Numbers]] = {
    "a ReLU": lambda x: np.maximum(x, 0),
    "an absolute value": np.abs,
    "a square root": np.sqrt,
    "a square": np.square,
    "a reciprocal": np.reciprocal,
    "an exponential": np.exp,
    "a logarithm": np.log,
    "a tanh": np.tanh,
    "a sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "a SiLU": lambda x: x / (1 + np.exp(-x)),
}


class Operand(NamedTuple):
    """An array argument, as it was before the run."""

    name: str
    values: Numbers
    was_read: bool
    is_a_source: bool  # Whether some of it flows into a wrong value.


def off_by_argument(
    comparison: Comparison, operands: Sequence[Operand], scalars: Mapping[str, float]
) -> str | None:
    # Equal values could stand for any constant, unless the kernel has ignored them.
    for operand in sorted(operands, key=lambda operand: operand.was_read):
        name, values, was_read, _ = operand
        if was_read and not has_variety(values, 2):
            continue
        placings = list(itertools.islice(_placings(values, comparison.want.shape), _MOST_PLACINGS))
        for spread in placings:
            if words := _with_operand(comparison, operand, spread, scalars):
                return words if was_read else f"{words}, and never reads it"
        for right, used in itertools.permutations(placings[:4], 2):
            if _fits(comparison, lambda want, a, b: want - a + b, right, used):
                return f"{name} is added along the wrong axis; look at its index"
    return None


def _placings(values: Numbers, shape: tuple[int, ...]) -> Iterator[Numbers]:
    """Each way to spread an argument over a result, as a view with its elements in the result's order."""
    size = int(np.prod(shape))
    if not values.size or size % values.size:
        return
    flat = values.reshape(-1)
    if values.size in (1, size):
        yield np.broadcast_to(flat, size)
        return
    long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    for count in range(1, len(long_axes)):
        for axes in reversed(list(itertools.combinations(long_axes, count))):
            extents = [extent if axis in axes else 1 for axis, extent in enumerate(shape)]
            if np.prod(extents) == values.size:
                yield np.broadcast_to(flat.reshape(extents), shape)
    if len(long_axes) == 1:
        copies = size // values.size
        for outer, inner in [(copies, 1), (1, copies), *splits(copies)]:
            yield np.broadcast_to(flat[:, None], (outer, values.size, inner))


def _fits(comparison: Comparison, guess: Callable[..., Numbers], *spread: Numbers) -> bool:
    """Whether every wrong element is that function of the reference and of these arrays."""
    want, sample = comparison.want, comparison.sample
    if not comparison.might_be(guess(want.flat[sample], *(values.flat[sample] for values in spread))):
        return False
    whole = guess(want, *(values.reshape(want.shape) for values in spread))
    return _is_enough(comparison) and comparison.is_explained_by(whole, comparison.suspect)


def _is_enough(comparison: Comparison) -> bool:
    """A few small integers differ by 1 or by a factor of 2 all the time."""
    is_exact = comparison.precision is EXACT
    return has_variety(comparison.got[comparison.suspect], 5 if is_exact else 3)


def _with_operand(
    comparison: Comparison, operand: Operand, spread: Numbers, scalars: Mapping[str, float]
) -> str | None:
    name = operand.name
    if _fits(comparison, lambda want, other: want - other, spread):
        more = " as a term of its own; look at a loop's bound, an edge or a residual" * operand.is_a_source
        return f"each wrong value is short by exactly {name}: the kernel leaves out {name}{more}"
    if _fits(comparison, lambda want, other: want + other, spread):
        return f"each wrong value is over by exactly {name}: the kernel adds {name} once too often"
    if _fits(comparison, lambda want, other: want - 2 * other, spread):
        return f"each wrong value is short by exactly twice {name}: {name} has the wrong sign"
    if _fits(comparison, lambda want, other: want / other, spread):
        return f"each wrong value lacks exactly the factor {name}: the kernel leaves out {name}"
    if _fits(comparison, lambda want, other: want * other, spread):
        return f"each wrong value has the factor {name} once too often, or lacks a division by it"
    sample = comparison.sample
    times = _ratio((comparison.got - comparison.want).flat[sample], spread.flat[sample])
    if has_variety(spread.flat[sample]) and _fits(
        comparison, lambda want, other: want + times * other, spread
    ):
        amount = _named(abs(times), scalars, comparison) or phrases.number(abs(times), 4)
        side = "over" if times.real > 0 else "short"
        return f"each wrong value is {side} by exactly {amount} times {name}; look at how often it is added"
    return None


def _ratio(top: Numbers, bottom: Numbers) -> Any:
    """By least squares."""
    finite = np.isfinite(top) & np.isfinite(bottom)
    return np.vdot(bottom[finite], top[finite]) / np.vdot(bottom[finite], bottom[finite])


def _named(value: Any, scalars: Mapping[str, float], comparison: Comparison) -> str | None:
    """A scalar argument with this value, if there is one."""
    margin = max(4 * comparison.precision.epsilon, 1e-5) * abs(value)
    names = [name for name, scalar in scalars.items() if abs(scalar - value) <= margin]
    return f"{phrases.number(scalars[names[0]])} ({' or '.join(names)})" if names else None


def scaled(comparison: Comparison, scalars: Mapping[str, float]) -> str | None:
    suspect = comparison.suspect
    factor = _ratio(comparison.got[suspect], comparison.want[suspect])
    if not factor or not _fits(comparison, lambda want: factor * want):
        return None
    start = "these are the right values, scaled by"
    if abs(factor + 1) < 1e-3:
        return f"{start} -1; a sign is wrong"
    if abs(factor - 1) < PRECISIONS["float32"].epsilon:
        return f"{start} {phrases.number(factor, 12)}; a constant may be a float, such as 0.1f for 0.1"
    if words := _one_off(factor, scalars, comparison):
        return f"{start} {words}; a count is off by one, as in a variance"
    if name := _named(1 / factor, scalars, comparison):
        return f"{start} 1 / {name}; a multiplication is missing, or a division is one too many"
    if name := _named(factor, scalars, comparison):
        return f"{start} {name}; a division is missing, or a multiplication is one too many"
    inverse = f", or 1 / {_plainest(1 / factor, comparison)}" if abs(factor) < 1 else ""
    return f"{start} {_plainest(factor, comparison)}{inverse}; look for a missing or a wrong factor"


def _one_off(factor: Any, scalars: Mapping[str, float], comparison: Comparison) -> str | None:
    """Such as n / (n - 1), where the values are precise enough to tell which n."""
    margin = max(4 * comparison.precision.epsilon, 1e-6)
    for name, count in scalars.items():
        if not (isinstance(count, int) and count > 2 and count**2 * margin < 1):
            continue
        for words, other in ((f"({name} - 1)", count - 1), (f"({name} + 1)", count + 1)):
            if abs(factor - count / other) < margin:
                return f"{name} / {words}"
            if abs(factor - other / count) < margin:
                return f"{words} / {name}"
    return None


def lone_value(comparison: Comparison, amounts: Mapping[str, float]) -> str | None:
    """One or two values fit any factor or term, so only an amount that has a name is evidence."""
    got, want = comparison.got[comparison.suspect], comparison.want[comparison.suspect]
    is_precise = 0 < comparison.precision.epsilon <= PRECISIONS["float32"].epsilon
    if got.size > 2 or not is_precise or np.iscomplexobj(want):
        return None
    if not ((got * 64 % 1) + (want * 64 % 1)).all():
        return None  # Round numbers fit by chance.
    for name, amount in amounts.items():
        named = f"{phrases.number(amount)} ({name})"
        guesses = {
            f"this is the right value, scaled by {named}; a division is missing": want * amount,
            f"this is the right value, scaled by 1 / {named}; a multiplication is missing": want / amount,
            f"the value is short by exactly {named}, which the kernel leaves out": want - amount,
        }
        for words, guess in guesses.items():
            if amount and (np.abs(got - guess) <= 1e-4 * np.minimum(np.abs(got), np.abs(got - want))).all():
                return words
    return None


def _plainest(factor: Any, comparison: Comparison) -> str:
    """With no more digits than the values' type can show: 2, and not 1.9982."""
    epsilon = comparison.precision.epsilon
    digits = int(-np.log10(epsilon)) if epsilon else _MOST_DIGITS
    whole = np.round(factor.real)
    if abs(factor - whole) <= epsilon * abs(factor):
        return phrases.number(whole, _MOST_DIGITS)
    return phrases.number(factor, min(digits + 1, _MOST_DIGITS))


def offset(comparison: Comparison, scalars: Mapping[str, float]) -> str | None:
    term = np.mean((comparison.got - comparison.want)[comparison.suspect])
    if not _fits(comparison, lambda want: want + term):
        return None
    if name := _named(-term, scalars, comparison):
        return f"each wrong value is short by exactly {name}, which the kernel leaves out"
    amount = _named(term, scalars, comparison) or phrases.number(term, 5)
    return f"each wrong value is the right one plus {amount}; look for a missing term, or at a first value"


def missing_step(comparison: Comparison) -> str | None:
    got, want = comparison.got, comparison.want
    if np.iscomplexobj(got) or np.iscomplexobj(want):
        is_conjugate = _fits(comparison, np.conjugate)
        return "these are the conjugates of the right values; a sign is wrong" if is_conjugate else None
    is_cut_off = not comparison.differs(np.where(want < 0, want, got)).any() and not got[want < 0].any()
    if is_cut_off and has_variety(want[comparison.suspect], 5) and has_variety(got):
        return "just the negative values have become 0, so a ReLU is one too many, or a maximum starts at 0"
    if not _is_enough(comparison):
        return None
    sample = comparison.sample
    for step, function in _MISSING_STEPS.items():
        is_possible = np.abs(function(got.flat[sample]) - want.flat[sample]) <= 2 * comparison.allowance(
            want.flat[sample]
        )
        if is_possible.all() and not (comparison.differs(function(got)) & ~comparison.unwritten).any():
            return f"{step} of these values gives the right ones, so that step is missing"
    for step, function in _MISSING_STEPS.items():
        if _fits(comparison, function):
            return f"each wrong value is {step} of the right one, so that step is one too many"
    if any(_fits(comparison, rounding) for rounding in (np.trunc, np.floor, np.rint)):
        return "these are the right values without their fractions; look for an integer type or division"
    return None


def scaled_by_line(comparison: Comparison) -> str | None:
    """As after a wrong sum or maximum in a softmax or a norm."""
    got, want = comparison.got, comparison.want
    if want.ndim < 2 or not _is_enough(comparison):
        return None
    for axis in reversed(range(want.ndim)):
        lines = np.broadcast_to(comparison.suspect.any(axis, keepdims=True), want.shape)
        if np.median(np.count_nonzero(want, axis)) < _LEAST_IN_A_LINE:
            continue
        line = ("column", "row")[axis] if want.ndim == 2 else f"line along axis {axis}"
        factors = (want.conj() * got).sum(axis, keepdims=True) / (np.abs(want) ** 2).sum(axis, keepdims=True)
        is_varied = has_variety(np.moveaxis(want, axis, -1)[np.moveaxis(lines, axis, -1)][: want.shape[axis]])
        if is_varied and factors.all() and comparison.is_explained_by(want * factors, lines):
            return (
                f"each wrong {line} is the right one times a factor of its own; look at what it is divided by"
            )
        if is_varied and comparison.is_explained_by(want + (got - want).mean(axis, keepdims=True), lines):
            return f"each wrong {line} is the right one plus a term of its own, such as a mean or a bias"
    return None


def offset_by_run(comparison: Comparison) -> str | None:
    """As in a scan whose blocks each start from nothing."""
    want, errors = comparison.want, (comparison.got - comparison.want).ravel()
    steps = np.abs(np.diff(errors)) > comparison.allowance(want).ravel()[1:]
    starts = np.r_[0, np.flatnonzero(steps) + 1]
    lengths = np.diff(np.r_[starts, errors.size])
    is_regular = lengths.size > 1 and lengths[0] >= _LEAST_IN_A_RUN and (lengths[:-1] == lengths[0]).all()
    guess = want + np.repeat(errors[starts], lengths).reshape(want.shape)
    if not (is_regular and has_variety(want) and comparison.is_explained_by(guess, comparison.suspect)):
        return None
    return (
        f"each run of {lengths[0]:,} values is the right one plus a term of its own, such as a bias, or the "
        "total that a scan carries over from the runs before"
    )
