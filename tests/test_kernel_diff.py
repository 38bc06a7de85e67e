"""tools/kernel_diff.py, on copies of the working tree, so that it needs no history."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from halotile.bench import suite
from halotile.runtime import nvrtc
from halotile.runtime.device import EMULATOR
from halotile.runtime.sources import KernelSource

ROOT = Path(__file__).parent.parent

KERNEL = """
__constant__ float table[2] = {1, 2};
template <int N> __global__ void scale(float* a) {
  __shared__ float tile[32];
  tile[threadIdx.x] = a[threadIdx.x] * 3;
  __syncthreads();
  a[threadIdx.x] = tile[threadIdx.x ^ 1] * table[threadIdx.x % 2] + N;
}
"""


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return lambda name: importlib.import_module(f"machine_code.{name}")


def kernel_diff(*arguments):
    command = [sys.executable, ROOT / "tools" / "kernel_diff.py", *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def copy_of_package(folder):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "src" / "halotile", folder / "src" / "halotile", ignore=ignored)


def put_before_headers(folder, text):
    for header in folder.rglob("*.cuh"):
        header.write_text(text + header.read_text())


def test_comments_and_moved_lines_are_the_same(tmp_path):
    put_before_headers(copy_of_package(tmp_path / "a copy; $HOME") / "ops", "// A comment.\n\n")
    done = kernel_diff(tmp_path / "a copy; $HOME", "--only", "training/decode")
    assert (done.returncode, done.stdout) == (0, "Problems on sm_90: 1 same, 0 different, 0 failed\n")


def test_planted_change_is_found(tmp_path):
    put_before_headers(copy_of_package(tmp_path) / "ops" / "elementwise", "#define threadIdx blockIdx\n")
    done = kernel_diff(
        ROOT, tmp_path, "--gpu", "a100", "--only", "elementwise/add-128", "--only", "signal/k3"
    )
    assert done.returncode == 1, done.stdout + done.stderr
    problem, change, summary = done.stdout.splitlines()
    assert problem == "elementwise/add-128"
    assert "other instructions" in change
    assert summary == "Problems on sm_80: 1 same, 1 different, 0 failed"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["HEAD", "--only", "nothing"], "no problem matches 'nothing'"),
        (["HEAD", "--gpu", "abacus"], "'abacus' is unknown"),
        (["--", "--output=x", "no; such"], "'--output=x' is neither a commit nor a folder"),
    ],
)
def test_failures_exit_with_2(arguments, complaint):
    done = kernel_diff(*arguments)
    assert done.returncode == 2
    assert complaint in done.stderr


def test_every_gpu_row_of_the_benchmark_is_a_problem(part):
    rows = {f"{group}/{row.name}" for group, row in suite.select(None, ["gpu"])}
    rows = {name for name in rows if not name.startswith(("host/", "jax/", "candidates/", "filter-census/"))}
    rows |= {f"census/{case.name}" for case in suite.select_census(None, ["gpu"], 0) if not case.is_drawn}
    assert rows - {problem.name for problem in part("problems").select([])} == {"elementwise/mappings"}


def test_each_kind_of_problem_reaches_the_recorder(part):
    one_of_each = {problem.call: problem for problem in reversed(part("problems").select([]))}
    assert one_of_each.keys() == part("calls").CALLS.keys()
    for call, problem in one_of_each.items():
        recorder = part("recording").Recorder("h100")
        token = EMULATOR.set(recorder)
        try:
            part("calls").CALLS[call](**problem.arguments)
        finally:
            EMULATOR.reset(token)
        assert len(recorder.launches) >= (2 if call in ("training", "layer") else 1), problem.name


def test_a_problem_that_launches_nothing_is_a_failure(part, monkeypatch):
    monkeypatch.setitem(part("calls").CALLS, "idle", lambda: None)
    outcome = part("recording").record(part("records").Problem("idle", "idle", {}), "h100")
    assert outcome.error == "no kernel was launched"


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_only_what_runs_is_read_from_a_cubin(part, arch):
    def code(text, entry="scale<1>", unit=()):
        symbol, binary = nvrtc.compile_cached(KernelSource("a.cu", text, entry, unit=unit), arch)
        return part("cubin").read(binary, symbol)

    plain = code(KERNEL)
    assert 0 < plain.registers < 32
    assert code("// Moved.\n" + KERNEL.replace("scale", "other").replace("tile", "row"), "other<1>") == plain
    assert code(KERNEL, unit=("scale<2>", "scale<1>", "scale<3>")) == plain
    assert code(KERNEL.replace("* 3", "* 5")).digest != plain.digest
    assert code(KERNEL.replace("[32]", "[64]")).static_shared == plain.static_shared + 128
    assert code(KERNEL.replace("{1, 2}", "{1, 3}")).constant_data != plain.constant_data


def test_differences_are_named(part):
    describe = part("differences").describe
    first = part("records").Launched("first", "aa", 10, 32, 0, 0, "cc", [4, 1, 1], [128, 1, 1], 0)
    second = first._replace(entry="second", digest="bb")
    assert describe([first], [first._replace(entry="renamed")]) == []
    assert describe([second], [first, second]) == ["first: a new launch"]
    assert describe([first, second], [first]) == ["second: no longer launched"]
    assert describe([first], [second._replace(registers=40, grid=[8, 1, 1], dynamic_shared=16)]) == [
        "first -> second: other instructions (10 -> 10); registers 32 -> 40; grid [4, 1, 1] -> [8, 1, 1]; dynamic shared 0 -> 16"
    ]
