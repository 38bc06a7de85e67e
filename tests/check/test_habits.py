"""What real programs do, and the checker must not mistake."""

from pathlib import Path

from support.marked import marks_in, marks_of

from halotile.check.program import check_program

PROGRAM = Path(__file__).parent / "programs" / "habits.cu"


def check(**options):
    return check_program([PROGRAM], flags=["-rdc=true"], **options)


def test_marked_lines_and_no_others_get_findings():
    report, marks = check(), marks_in(PROGRAM)
    assert (marks_of(report), report.reason, report.stdout) == (set(marks), "", ""), report
    for mark, words in marks.items():
        assert any(words in finding.message for finding in report.findings if finding.line == mark.line)


def test_a_static_kernel_in_relocatable_code_goes_by_its_name():
    report = check(kernels="keep_odd")
    assert (report.verdict, report.launches) == ("clean", 1), report
