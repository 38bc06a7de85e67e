"""A report in another language's words."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from halotile.check import gaps
from halotile.check.arrays import Array
from halotile.check.costs.cost import Cost
from halotile.check.reporting.finding import Finding
from halotile.check.reporting.report import Report

# Regular expressions, and what replaces each.
Phrases = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]
Said = TypeVar("Said", Finding, Cost)


def reworded(
    report: Report, phrases: Phrases, arrays: Mapping[str, Array], change: Callable[[Finding], Finding]
) -> Report:
    """``change`` is for what no phrase can do."""
    findings = [change(_about_argument(finding, arrays)) for finding in report.findings]
    return dataclasses.replace(
        report,
        findings=[_in_words(finding, phrases) for finding in findings],
        costs=[_in_words(cost, phrases) for cost in report.costs],
    )


def _in_words(said: Said, phrases: Phrases) -> Said:
    cause, hint = said.cause, said.hint
    for pattern, replacement in phrases:
        cause, hint = re.sub(pattern, replacement, cause), re.sub(pattern, replacement, hint)
    return dataclasses.replace(said, cause=cause, hint=hint)


def _about_argument(finding: Finding, arrays: Mapping[str, Array]) -> Finding:
    """In an argument, only an Output's elements and a view's gaps start unwritten."""
    array = arrays.get(finding.buffer or "")
    if finding.kind != "uninitialized-read" or array is None or "which nothing wrote" not in finding.cause:
        return finding
    if array.is_output:
        hint = f"if the kernel is meant to add to {array.name}, give its Output initialized=True"
        return dataclasses.replace(finding, hint=finding.hint or hint)
    if array.span <= array.values.nbytes:
        return finding
    cause = finding.cause.replace("in global memory, which nothing wrote", gaps.BETWEEN)
    return dataclasses.replace(finding, kind="out-of-bounds", cause=cause, hint=gaps.HINT)
