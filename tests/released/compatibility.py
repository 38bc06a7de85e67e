"""Whether every call that a release took still means the same."""

import json
from collections.abc import Iterator
from typing import NamedTuple

POSITIONAL, EITHER, KEYWORD = "positional", "either", "keyword"


class Parameter(NamedTuple):
    name: str
    kind: str  # How it is passed: one of the three above, or "*" or "**" for one that collects the rest.
    default: str | None  # Its repr, or None if it has no default.


Surface = dict[str, list[Parameter] | None]  # By public name. None where only the name is promised.


def parse(text: str) -> Surface:
    return {
        name: None if own is None else [Parameter(*fields) for fields in own]
        for name, own in json.loads(text).items()
    }


def breaks(released: Surface, current: Surface) -> list[str]:
    found = []
    for name, old in released.items():
        if name not in current:
            found.append(f"{name}: is gone")
        elif old is not None:
            new = current[name]
            faults = ["can no longer be called"] if new is None else _parameter_breaks(old, new)
            found += [f"{name}: {fault}" for fault in faults]
    return found


def _parameter_breaks(old: list[Parameter], new: list[Parameter]) -> Iterator[str]:
    old_places, new_places = _by_position(old), _by_position(new)
    kept = []
    for before in old:
        after = _successor(before, old_places, new)
        if after is None:
            yield f"{before.name} is lost or renamed"
            continue
        kept.append(after)
        if after.kind not in (before.kind, EITHER):
            yield f"{before.name} is now {after.kind}-only"
        elif before in old_places and old_places.index(before) != new_places.index(after):
            yield f"{before.name} has moved"
        if before.default is not None and after.default is None:
            yield f"{before.name} is now required"
        elif before.default not in (None, after.default):
            yield f"the default of {before.name} was {before.default} and is {after.default}"
    for added in new:
        if added not in kept and added.default is None and added.kind not in ("*", "**"):
            yield f"{added.name} is new and required"


def _by_position(parameters: list[Parameter]) -> list[Parameter]:
    return [own for own in parameters if own.kind in (POSITIONAL, EITHER, "*")]


def _successor(before: Parameter, old_places: list[Parameter], new: list[Parameter]) -> Parameter | None:
    """Callers can't see the name of a parameter that they can't pass by name."""
    if before.kind in ("*", "**"):
        return next((own for own in new if own.kind == before.kind), None)
    if before.kind == POSITIONAL:
        place, new_places = old_places.index(before), _by_position(new)
        return new_places[place] if place < len(new_places) else None
    return next((own for own in new if own.name == before.name), None)
