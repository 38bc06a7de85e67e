"""CUDA source text, with the headers that it needs."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import resources

_OWN_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


@dataclass(frozen=True)
class KernelSource:
    file: str
    text: str
    entry: str  # A C++ expression that names the kernel, with its template arguments.
    headers: tuple[tuple[str, str], ...] = ()  # (name, text)
    unit: tuple[str, ...] = ()  # The entries that compile together, if this is one of several.
    options: tuple[str, ...] = ()  # For the compiler.


def packaged_kernels(file: str, *instances: tuple[object, ...]) -> list[KernelSource]:
    """Templates of a ``.cuh`` file, each a name and its arguments. Paths start at the package's root."""
    entries = []
    for name, *arguments in instances:
        spelled = (str(value).lower() if isinstance(value, bool) else str(value) for value in arguments)
        entries.append(f"halotile::{name}<{', '.join(spelled)}>")
    return [KernelSource(file, read(file), entry, _headers(file), tuple(entries)) for entry in entries]


def packaged_kernel(file: str, name: str, *arguments: object) -> KernelSource:
    return packaged_kernels(file, (name, *arguments))[0]


def asserting(source: KernelSource, sizes: Mapping[str, int]) -> KernelSource:
    """The compile fails unless each C++ expression has the value that the host has worked out for it."""
    lines = [
        f'static_assert({text} == {value}, "the host planned with another size");'
        for text, value in sizes.items()
    ]
    return replace(source, text="\n".join([source.text, *lines]))


@functools.cache
def read(file: str) -> str:
    return resources.files("halotile").joinpath(file).read_text(encoding="utf-8")


@functools.cache
def _headers(file: str) -> tuple[tuple[str, str], ...]:
    found: dict[str, str] = {}
    for name in _OWN_INCLUDE.findall(read(file)):
        found |= {name: read(name), **dict(_headers(name))}
    return tuple(found.items())
