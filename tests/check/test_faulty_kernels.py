"""Each fault is named first, at its line, with what a person needs to find it."""

import re
from pathlib import Path

import numpy as np
import pytest

import halotile as ht
from halotile.check import Output

FAULTY = Path(__file__).parent / "kernels" / "faulty.cu"


def marked_faults():
    """A mark belongs to the kernel in its paragraph."""
    line = 1
    for paragraph in FAULTY.read_text().split("\n\n"):
        if mark := re.search(r"// (error|warning): ([\w-]+)", paragraph):
            name = re.search(r"__global__ void (\w+)", paragraph)[1]
            yield pytest.param(name, mark[1], mark[2], line + paragraph.count("\n", 0, mark.start()), id=name)
        line += paragraph.count("\n") + 2


def run(name, grid=2, block=64, **options):
    x, y = np.arange(128, dtype=np.float32), np.full(128, np.nan, np.float32)
    return ht.check.run_kernel(FAULTY, name, grid, block, [x, Output(y)], **options)


@pytest.mark.parametrize(("name", "severity", "kind", "line"), list(marked_faults()))
def test_first_finding(name, severity, kind, line):
    report = run(name)
    first = report.findings[0]
    assert (first.severity, first.kind, first.file, first.line) == (severity, kind, str(FAULTY), line), report
    assert f"// {severity}: {kind}" in first.source
    assert report.verdict == ("faults" if severity == "error" else "clean")


def test_finding_names_the_thread_the_buffer_and_the_element():
    (finding,) = run("one_past_the_end").findings
    assert (finding.block, finding.thread, finding.buffer, finding.element) == (
        (1, 0, 0),
        (63, 0, 0),
        "x",
        128,
    )
    assert "thread (63,0,0) of block (1,0,0) reads x[128], but x has 128 elements" in finding.message


def test_shared_and_local_arrays_go_by_their_names():
    assert "writes first[63]" in run("into_the_next_shared_array").findings[0].message
    assert "writes acc[4]" in run("overrun_in_a_callee").findings[0].message


def test_repeats_are_folded():
    (finding,) = run("into_the_next_local_array").findings
    assert finding.count == 128


def test_race_shows_both_sides():
    report = run("missing_barrier")
    (finding,) = report.findings
    assert finding.other.line == finding.line + 1
    assert finding.other.thread[0] == 63 - finding.thread[0]
    assert finding.source.strip() in str(report)
    assert finding.other.source.strip() in str(report)


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        ({"block": (16, 16, 16)}, "4,096 threads"),
        ({"block": (1, 1, 65)}, "z = 65"),
        ({"grid": (1, 65536)}, "y = 65,536"),
        ({"grid": 0}, "x = 0"),
        ({"shared": 100 << 10, "gpu": "rtx3090"}, "101,376"),
    ],
)
def test_launch_past_a_limit(launch, words):
    (finding,) = run("skips_the_last", **launch).findings
    assert finding.kind == "launch-config"
    assert words in finding.message


FILL = """__global__ void fill(float* y, int rows, int columns) {
    int row = blockIdx.x * blockDim.x + threadIdx.x, column = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < rows && column < columns) y[row * columns + column] = 1;
}"""


def fill(grid):
    return ht.check.run_kernel(FILL, "fill", grid, (8, 8), [Output(np.zeros((44, 16), np.float32)), 44, 16])


@pytest.mark.parametrize(
    ("grid", "hint"), [((2, 6), "swapped"), ((5, 2), "rounded down"), ((3, 2), "too small")]
)
def test_hints_about_the_grid(grid, hint):
    (finding,) = fill(grid).findings
    assert finding.kind == "unwritten-output"
    assert hint in finding.hint
    assert "rows = 44" in finding.hint


@pytest.mark.parametrize(("threads", "hinted"), [(64, True), (33, False)])
def test_hint_about_half2_needs_evidence(threads, hinted):
    text = "__global__ void clear(half2* y) { y[threadIdx.x] = __float2half2_rn(0); }"
    (finding,) = ht.check.run_kernel(text, "clear", 1, threads, [Output(np.ones(64, np.float16))]).findings
    assert finding.kind == "out-of-bounds"
    assert ("indexed in halves" in finding.hint) == hinted


def test_plot_shows_never_once_and_more(tmp_path):
    text = "__global__ void some(int* y) { y[1] = y[2] = 1; y[2] = 2; }"
    figure = ht.check.run_kernel(text, "some", 1, 1, [Output(np.zeros((1, 3), np.int32))]).plot(
        tmp_path / "y.png"
    )
    assert figure.axes[0].images[0].get_array().tolist() == [[0, 1, 2]]
    assert (tmp_path / "y.png").read_bytes().startswith(b"\x89PNG")
