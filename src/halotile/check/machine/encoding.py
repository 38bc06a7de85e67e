"""The machine's enumerations, read from its headers so that they are written down once."""

import functools
import re

from halotile.check.machine.build import FOLDER


@functools.cache
def _enumerations() -> dict[str, dict[str, int]]:
    found = {}
    for path in [*FOLDER.glob("*.h"), FOLDER / "api.cpp"]:
        text = re.sub(r"//.*", "", path.read_text())
        for name, body in re.findall(r"enum (?:class )?(\w+) : \w+ \{([^}]*)\}", text):
            members = re.findall(r"(\w+)(?: = 1 << (\d+))?", body)
            found[name] = {member: 1 << int(bit) if bit else n for n, (member, bit) in enumerate(members)}
    return found


@functools.cache
def number(qualified: str) -> int:
    """For example, of ``"Op.ADD"``."""
    enumeration, _, member = qualified.partition(".")
    return _enumerations()[enumeration][member]


def name(enumeration: str, value: int) -> str:
    return next(member for member, own in _enumerations()[enumeration].items() if own == value)
