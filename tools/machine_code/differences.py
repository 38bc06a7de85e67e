"""How the launches of one problem differ between two commits, in words."""

import difflib
import itertools
from collections.abc import Iterator, Sequence

from machine_code.records import Launched

_NUMBERS = ("registers", "stack", "static_shared", "grid", "block", "dynamic_shared")


def describe(old: Sequence[Launched], new: Sequence[Launched]) -> list[str]:
    """A line for each launch that differs, so none if all are the same."""
    # Lining them up first keeps one added launch from making all the later ones look changed.
    matcher = difflib.SequenceMatcher(None, _compared(old), _compared(new), autojunk=False)
    lines = []
    for verdict, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if verdict == "equal":
            continue
        for before, after in itertools.zip_longest(old[old_start:old_end], new[new_start:new_end]):
            if before is None:
                lines.append(f"{after.entry}: a new launch")
            elif after is None:
                lines.append(f"{before.entry}: no longer launched")
            else:
                name = before.entry if before.entry == after.entry else f"{before.entry} -> {after.entry}"
                lines.append(f"{name}: {'; '.join(_changes(before, after))}")
    return lines


def _compared(launches: Sequence[Launched]) -> list[str]:
    return [repr(launch._replace(entry="")) for launch in launches]


def _changes(old: Launched, new: Launched) -> Iterator[str]:
    if old.digest != new.digest:
        yield f"other instructions ({old.instructions} -> {new.instructions})"
    if old.constant_data != new.constant_data:
        yield "other constant data"
    for field in _NUMBERS:
        before, after = getattr(old, field), getattr(new, field)
        if before != after:
            yield f"{field.replace('_', ' ')} {before} -> {after}"
