"""A result of unwritten memory is an error only if something uses it."""

from pathlib import Path

import pytest

from halotile.check.program import check_program

PROGRAM = Path(__file__).parent / "programs" / "padding.cu"
LINE = 1 + PROGRAM.read_text().partition("// The finding.")[0].count("\n")
CAUSE = "reads rows[6], in global memory, which nothing wrote; the value reaches a result"
USES = "wrong_pitch branch address print atomic managed child device_copy member download early_exit"


def assert_only_finding(severity, ending, argument, **options):
    report = check_program([PROGRAM], [argument], flags=["-rdc=true"], **options)
    found = [(finding.kind, finding.severity, finding.line, finding.count) for finding in report.findings]
    assert found == [("uninitialized-read", severity, LINE, 8)], report
    assert report.findings[0].cause.endswith(ending)
    assert (report.verdict, report.reason) == ("faults" if severity == "error" else "clean", "")


def test_padding_that_nothing_uses_is_a_warning():
    assert_only_finding("warning", f"{CAUSE}, but nothing goes on to use that", "nothing")


@pytest.mark.parametrize("use", USES.split())
def test_padding_that_is_used_is_an_error_where_it_was_read(use):
    assert_only_finding("error", CAUSE, use)


def test_work_that_was_left_out_might_have_used_it():
    assert_only_finding("error", CAUSE, "nothing", kernels=["fill", "scale"])
