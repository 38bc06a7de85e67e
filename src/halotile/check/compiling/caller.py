"""Building sources into a program that calls one of their functions."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from halotile.check.compiling import includes, nvcc, pasted
from halotile.check.compiling.source import Options, Source, source_of
from halotile.errors import ArgumentValueError

_BINDINGS = re.compile(r"\b(PYBIND11_MODULE|TORCH_LIBRARY\w*)\s*\(")
# torch's header brings most of the standard library along. The stand-in has what a source names.
_STANDARD_HEADERS = {
    "atomic": "atomic", "chrono": "chrono", "complex": "complex", "deque": "deque", "list": "list",
    "map": "map", "set": "set", "unordered_map": "unordered_map", "unordered_set": "unordered_set",
    "variant": "variant|visit", "functional": "function|bind|multiplies|plus", "thread": "thread",
    "mutex": "mutex|lock_guard|unique_lock|call_once|once_flag", "iomanip": "setw|setprecision|setfill",
    "numeric": "accumulate|iota|gcd|lcm|partial_sum|inner_product|reduce",
    "random": r"mt19937\w*|random_device|default_random_engine|\w+_distribution",
}  # fmt: skip


class Caller(NamedTuple):
    """What to hand to the build."""

    sources: list[Source]
    prelude: str
    suffix: str


def sources_of(given: object) -> list[Source]:
    if not isinstance(given, list | tuple):
        return [source_of(given, "source.cu")]
    if not given:
        raise ArgumentValueError("source is an empty list; pass at least one text or pathlib.Path")
    sources = [source_of(item, f"source{number}.cu") for number, item in enumerate(given, 1)]
    return list({source.name: source for source in sources}.values())


def callers(sources: Sequence[Source], name: str, options: Options) -> Iterator[Caller]:
    """The ways to reach the function, in the order to try them."""
    plain = name.partition("<")[0].rpartition(":")[2]
    headers = [includes.reached_from(source, options.include_dirs, "").headers for source in sources]
    text = "\n".join([*(s.text for s in sources), *(text for found in headers for text in found.values())])
    if plain not in text and "##" not in text and '#include "' not in text:
        raise ArgumentValueError(f"name={name!r} does not occur in the source")
    prelude = _prelude("\n".join(source.text for source in sources), text)

    # Through the module's own table, one build serves for every function in it.
    if plain == name and (binder := next((s for s in sources if _binds(s.text, name, text)), None)):
        yield _caller(sources, binder, f"#define HALOTILE_BOUND\n{prelude}", "call_bound()")
    definers = [source for source in sources if _defines(source.text, plain)]
    mentioners = [source for source in sources if re.search(rf"\b{plain}\b", source.text)]
    yield _caller(sources, (*definers, *mentioners, *sources)[0], prelude, f"call({name})")


def _defines(text: str, name: str) -> bool:
    return bool(re.search(rf"\b{name}\s*\([^;{{}}]*\)\s*\{{", text))


def _binds(text: str, name: str, everything: str) -> bool:
    module = _BINDINGS.search(text)
    bindings = text[module.start() :] if module else ""
    if re.search(rf'"{name}"[^;"]*\b{name}\b|\b[A-Z_]+\(\s*{name}\b', bindings):
        return True
    # A function of that name comes before another that is only bound under it.
    return bool(re.search(rf'"(\w+::)?{name}["(]', bindings)) and not _defines(everything, name)


def _prelude(own_text: str, with_headers: str) -> str:
    lines = ["#ifdef __cplusplus"]
    if pasted.USES_TORCH.search(with_headers):
        lines += ["#define HALOTILE_TORCH_BLAS"] * ("getCurrentCUDABlasHandle" in with_headers)
        lines += ["#define HALOTILE_TORCH_AUTOGRAD"] * bool(re.search(r"\bautograd\b|IValue", with_headers))
        used = " ".join(set(re.findall(r"std::\w+", with_headers)))  # A library's headers may be megabytes.
        lines += [
            f"#include <{header}>"
            for header, names in _STANDARD_HEADERS.items()
            if re.search(rf"\bstd::({names})\b", used)
        ]
    lines += [nvcc.usual_includes(own_text), "#endif"]
    lines += ["#ifdef __CUDACC__", pasted.implied_lines(own_text), "#endif"]
    # The user's own main(), if there is one, steps aside.
    return "\n".join([*lines, "#define main halotile_unused_main", ""])


def _caller(sources: Sequence[Source], home: Source, prelude: str, call: str) -> Caller:
    """Every source gets the suffix, and only ``home`` turns it on."""
    marked = home._replace(text=f"{home.text}\n\n#define HALOTILE_CALLER")
    main = f"int main() {{ halotile::{call}; }}"
    suffix = f"#ifdef HALOTILE_CALLER\n#undef main\n#include <halotile/call.h>\n{main}\n#endif"
    return Caller([marked if source is home else source for source in sources], prelude, suffix)
