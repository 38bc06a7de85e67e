"""What real programs do, and the checker must not mistake."""

from pathlib import Path

import numpy as np
from support.marked import marks_in, marks_of

from halotile.check import run_kernel
from halotile.check.program import check_program
from halotile.check.ptx import addresses, builder

PROGRAM = Path(__file__).parent / "programs" / "habits.cu"


def check(*arguments, **options):
    return check_program([PROGRAM], arguments, flags=["-rdc=true"], **options)


def test_marked_lines_and_no_others_get_findings():
    report, marks = check(), marks_in(PROGRAM)
    assert (marks_of(report), report.reason, report.stdout) == (set(marks), "", ""), report
    for mark, words in marks.items():
        assert any(words in finding.message for finding in report.findings if finding.line == mark.line)


def test_a_static_kernel_in_relocatable_code_goes_by_its_name():
    report = check(kernels="keep_odd")
    assert (report.verdict, report.launches) == ("clean", 1), report


def test_endless_complaints_about_blocks_that_were_left_out_end_the_run():
    report = check("complain", blocks=2)
    assert (report.verdict, "64 MB of output" in report.unchecked[-1]) == ("clean", True)


def test_among_too_many_locals_the_largest_keep_their_bounds(monkeypatch):
    monkeypatch.setattr(addresses, "MAX_LOCALS", 8)
    monkeypatch.setattr(builder, "_MOST_BOUNDED", 2)
    small = "".join(f"int v{n}; set(&v{n}); *out += v{n};" for n in range(20))
    source = f"""__device__ void set(int* p) {{ *p = 1; }}
        __global__ void many(int* out) {{ {small} int row[4]; set(row + *out / 5); }}"""
    report = run_kernel(source, "many", grid=1, block=1, args=[np.zeros(1, np.int32)])
    assert [(finding.kind, finding.buffer) for finding in report.findings] == [("out-of-bounds", "row")]
