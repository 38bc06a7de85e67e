"""A report as a compiler would print it."""

import re
from collections.abc import Sequence

from rich.text import Text

from halotile.check.reporting.finding import Finding

_COLOURS = {"error": "bold red", "warning": "bold yellow", "faults": "bold red", "clean": "bold green"}
_MAX_SOURCE = 160


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def printable(text: str) -> str:
    """Source and program output must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def render(findings: Sequence[Finding], verdict: str, reason: str, launches: int) -> Text:
    text = Text()
    for finding in findings:
        _add_finding(text, finding)
    errors = sum(finding.severity == "error" for finding in findings)
    totals = [counted(n, noun) for n, noun in ((errors, "error"), (len(findings) - errors, "warning")) if n]
    text.append(f"{verdict}: ", _COLOURS.get(verdict, "bold yellow"))
    if verdict == "unjudged":
        return text.append(printable(reason))
    text.append(f"{' and '.join(totals) or 'no findings'} in {counted(launches, 'launch')}.")
    if verdict == "clean":
        text.append(" Values were not compared with anything, so the result can still be wrong.")
    return text.append(f"\nThe run is incomplete: {printable(reason)}" if reason else "")


def _add_finding(text: Text, finding: Finding) -> None:
    text.append(printable(f"{finding.file}:{finding.line}: " if finding.line else ""), "bold")
    text.append(f"{finding.severity}: {finding.kind}", _COLOURS[finding.severity])
    repeats = f", {finding.count:,} times" if finding.count > 1 else ""
    text.append(printable(f" in {finding.kernel}" if finding.kernel else "") + f"{repeats}\n")
    _add_source(text, finding.line, finding.source)
    text.append(f"        {printable(finding.cause)}\n")
    other = finding.other
    if other and other.line and (other.file, other.line) != (finding.file, finding.line):
        text.append("  note: ", "bold cyan").append(printable(f"{other.role} at {other.file}:{other.line}\n"))
        _add_source(text, other.line, other.source)
    if finding.hint:
        text.append("  hint: ", "bold cyan").append(f"{printable(finding.hint)}\n")
    text.append("\n")


def _add_source(text: Text, line: int, source: str) -> None:
    if shown := printable(source.strip()):
        text.append(f"{line:>5} | ", "dim")
        text.append(f"{shown}\n" if len(shown) <= _MAX_SOURCE else f"{shown[:_MAX_SOURCE]} ...\n")
