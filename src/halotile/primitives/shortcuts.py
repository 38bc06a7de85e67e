"""A repeated call as one function with no loops, written for its number of arrays.

It does what ``Call.run`` does, after its framework's test. On a tiny call, loops and helpers would cost as
much as the launch. The text holds only names and counts of halotile's own.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

# Given a primitive's inputs and ``out``, it gives the results, or None if the call is not like its own.
Shortcut = Callable[[Sequence[Any], Any], Sequence[Any] | None]


class Outline(NamedTuple):
    """All that the text depends on. Present arrays are a0, a1 and so on, with their addresses in p0, p1."""

    present: tuple[bool, ...]  # For each input, and then ``out``.
    test: tuple[str, ...]  # A matcher's lines.
    written: tuple[int, ...]
    clashes: tuple[tuple[int, int], ...]  # The pairs that must not overlap.
    allocations: int
    results: tuple[int | None, ...]  # Their numbers among the arrays, where new ones follow those present.
    is_counted: bool
    needs_only_a_launch: bool
    is_recorded: bool


def shortcut(outline: Outline, names: Mapping[str, Any]) -> Shortcut:
    """``names`` has a value for each name that the text leaves open."""
    scope = dict(names)
    exec(_compiled(outline), scope)
    return scope.pop("repeat")  # type: ignore[no-any-return]


@functools.cache
def _compiled(outline: Outline) -> CodeType:
    text = "\n    ".join(["def repeat(inputs, out):", *_checking(outline), *_running(outline)])
    return compile(text, "<halotile shortcut>", "exec")


def _listed(prefix: str, count: int) -> str:
    return "".join(f"{prefix}{n}, " for n in range(count))


def _checking(outline: Outline) -> list[str]:
    names, differences, count = [], [], 0
    for place, is_present in enumerate(outline.present):
        names.append(f"a{count}" if is_present else f"absent{place}")
        differences.append(
            f"type(a{count}) is not type{count}" if is_present else f"absent{place} is not None"
        )
        count += is_present
    return [
        f"{', '.join(names[:-1])}, = inputs",
        f"{names[-1]} = out",
        f"if {' or '.join(differences)} or is_watched(): return None",
        *outline.test,
    ]


def _running(outline: Outline) -> list[str]:
    given = sum(outline.present)
    arrays, addresses = (_listed(prefix, given + outline.allocations) for prefix in "ap")
    near = " or ".join(f"least{n} < p{a} - p{b} < most{n}" for n, (a, b) in enumerate(outline.clashes))
    lines = [f"if {near}: check_overlaps(({_listed('p', given)}))"] if near else []
    lines += [f"mark_written(a{n})" for n in outline.written]
    lines += [f"a{given + n}, p{given + n} = allocate{n}(a0)" for n in range(outline.allocations)]
    lines += ["counts[caller] += 1"] if outline.is_counted else []
    lines.append("for observe in observers: observe(bound)")
    if outline.needs_only_a_launch:
        lines.append(f"start(({addresses}), stream(ordinal))")
    else:
        lines.append(f"start_with_care([{arrays}], [{addresses}], None)")
    results = "".join("None, " if n is None else f"a{n}, " for n in outline.results)
    return [*lines, f"return record(({results}), *inputs)" if outline.is_recorded else f"return ({results})"]
