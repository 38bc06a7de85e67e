"""NVRTC's debug information leaves out a function's shared arrays, but has its other variables.

So each such array gets an unused pointer beside it, whose type tells the array's elements and shape.
"""

import re

from halotile.check.ptx.debug_info import POINTER_TO_SHARED

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_DECLARATION = re.compile(r"(\bextern\s+(?:volatile\s+)?)?\b__shared__\b([^;{}#]*);")
_ARRAY = re.compile(r"(\w+)\s*(?:\[[^\[\]]+\]\s*)+(?=,|$)")


def with_pointers(text: str) -> str:
    """No line moves. The result may not compile, as where a declaration is outside any function."""
    code = _COMMENT_OR_STRING.sub(lambda found: " " * len(found[0]), text)
    for declaration in reversed(list(_DECLARATION.finditer(code))):
        end, is_dynamic = declaration.end(), bool(declaration[1])
        is_at_top_level = code.count("{", 0, end) == code.count("}", 0, end)
        if is_dynamic or is_at_top_level:
            continue
        pointers = "".join(
            f" [[maybe_unused]] decltype({name})* {POINTER_TO_SHARED}{name};"
            for name in _ARRAY.findall(declaration[2])
        )
        text = text[:end] + pointers + text[end:]
    return text
