"""What host code means by a call or an access, where only its source can tell."""

import re

from halotile.check.catalog import Catalog, Line

_REACH = 8  # Lines that one statement or one small loop may take.
_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|//.*|/\*[\s\S]*?\*/|^\s*#.*', re.MULTILINE)
_STATEMENT_ENDS = re.compile(r"(^|[;{}]|\belse|\b(if|for|while)\s*\(.*\))\s*$")
_ATOMIC = re.compile(r"\batomic(_ref|_load\w*|_store\w*)?\b|__atomic_|__sync_|[.>](load|store|wait)\s*\(")
_FLAG_TYPE = re.compile(
    r"\btypedef\b[^;{]*\b(?:volatile|atomic)\b[^;{]*\b(\w+)\s*;|\busing\s+(\w+)\s*=[^;]*\b(?:volatile|atomic)\b"
)
_LOOP = re.compile(r"\bwhile\b|\bdo\b|\bfor\s*\(\s*;|\bbreak\b")
_WAYS_TO_SIGNAL = re.compile(
    r"\b(atomic|mutex|condition_variable|promise|future|latch|volatile|sem_post|omp_\w+|u?sleep\w*|yield)\b"
    r"|pthread_|atomic_|__sync_fetch|std::thread|semaphore|\bwhile\s*\(\s*!|[.>]wait\s*\("
)


def _code(catalog: Catalog, file: str, first: int, last: int) -> str:
    """These lines, without comments, strings and directives."""
    text = "\n".join(catalog.source(Line(file, line)) for line in range(max(first, 1), last + 1))
    return _COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)


def drops_result(catalog: Catalog, where: Line, function: str) -> bool:
    """Whether the call of a function at this line is a statement of its own."""
    before = _code(catalog, where.file, where.line - _REACH, where.line - 1) + "\n"
    text = before + _code(catalog, where.file, where.line, where.line)
    # A C++ overload may have a shorter name than the function that it calls.
    names = {function, function.removesuffix("WithFlags"), function.replace("HostAlloc", "MallocHost")}
    calls = re.finditer(rf"(::)?\b({'|'.join(map(re.escape, names))})\s*(<[^;()]*>)?\s*\(", text)
    leads = [text[: call.start()] for call in calls if ";" not in text[call.end() : len(before)]]
    return bool(leads) and all(_is_between_statements(lead) for lead in leads)


def _is_between_statements(lead: str) -> bool:
    line = lead.rpartition("\n")[2]
    return line.count("(") <= line.count(")") and bool(_STATEMENT_ENDS.search(lead))


def is_signal(catalog: Catalog, where: Line, writes: bool) -> bool:
    """Whether an access is to a flag that the host shares with a running kernel, on purpose."""
    line = _code(catalog, where.file, where.line, where.line)
    if _ATOMIC.search(line):
        return True
    if not writes and not _LOOP.search(_code(catalog, where.file, where.line - 2, where.line + 2)):
        return False
    if re.search(r"\bvolatile\b", line):
        return True
    declarations = _code(catalog, where.file, 1, where.line)
    if writes:
        declarations = re.sub(r"__(global|device)__[^{;]*", "", declarations)
    aliases = [name for found in _FLAG_TYPE.findall(declarations) for name in found if name]
    marks = "|".join([r"atomic(?:_ref)?\s*<", *(rf"{word}\b" for word in ("volatile", *aliases))])
    declared = re.findall(rf"\b(?:{marks})([^;=(){{}}]*)", declarations)
    return not set(re.findall(r"\w+", " ".join(declared))).isdisjoint(_variables_in(line))


def _variables_in(line: str) -> list[str]:
    return re.findall(r"\b(?!(?:int|unsigned|long|float|double|bool|char|const|\w+_t)\b)[A-Za-z_]\w*", line)


def is_for_the_host(catalog: Catalog, where: Line) -> bool:
    """Whether a kernel's access is an atomic that the host is meant to take part in."""
    return bool(re.search(r"_system\s*\(", catalog.source(where)))


def can_signal(source: str) -> bool:
    """Whether a program has any way for a host function to tell another thread that it has run."""
    return bool(_WAYS_TO_SIGNAL.search(_COMMENT.sub("", source)))
