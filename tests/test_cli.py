import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from rich.console import Console
from support import backends

import halotile as ht
from halotile.bench import depthwise, report
from halotile.bench.depthwise_peers import Layer
from halotile.bench.model import Measured, Result, Row, Target, WrongResultError

PNG = b"\x89PNG"


def halotile(*arguments, cwd=None, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "halotile", *map(str, arguments)], capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_info_shows_what_is_there_and_what_is_missing():
    output = halotile("info").stdout
    assert "NVRTC 1" in output
    assert "entries" in output
    assert ("cuda:0" if backends.has_gpu() else "install NVIDIA's driver") in output


def test_demo_draws_and_measures(tmp_path):
    output = halotile("demo", cwd=tmp_path).stdout
    assert (tmp_path / "halotile-demo.png").read_bytes().startswith(PNG)
    assert 0 < float(output.split("against float64:")[1].split()[0]) < 1e-3
    assert "times as long" in output
    assert "error: race in smooth" in output


@pytest.mark.gpu
def test_demo_uses_the_gpu_without_torch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from halotile.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "demo"], capture_output=True, text=True, cwd=tmp_path)
    assert "NumPy on the CPU" in done.stdout, done.stderr


def test_bench_as_json_and_plot(tmp_path):
    plot = tmp_path / "a [plot].png"
    done = halotile("bench", "depthwise", "--only", "cpu-k4-bld", "--json", "--plot", plot)
    (row,) = json.loads(done.stdout)["rows"]
    assert row["error"] < 1e-6
    assert min(row["halotile"], row["floor"], row["peers"]["F.conv1d"], row["peers"]["conv2d"]) > 0
    assert "[1/1] cpu-k4-bld" in done.stderr
    assert plot.read_bytes().startswith(PNG)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bench", "nothing"], "choose from depthwise"),
        (["bench", "--only", "nothing"], "there is no row 'nothing'"),
        (["bench", "--plot", "no/such/folder.png"], "can't write"),
        (["demo", "--plot", "picture.xyz"], "image format"),
    ],
)
def test_bad_command_lines_fail_before_any_work(arguments, message):
    assert message in halotile(*arguments, status=2).stderr


@pytest.mark.parametrize("damage", [np.nan, 1e-3])
def test_bench_refuses_to_time_a_wrong_result(damage):
    layer = Layer(2, 50, 4, 3, "BLD", "float32", "causal", "silu")
    operands = depthwise.numpy_operands(layer)
    result = ht.depthwise_conv1d(*operands, **layer.options)
    assert depthwise.check(layer, result, *operands) < 1e-6
    result[1, 7, 2] += damage
    with pytest.raises(WrongResultError):
        depthwise.check(layer, result, *operands)


def test_targets():
    result = Result(halotile=11, floor=10, peers={"slow": 40, "fast": 20})
    assert [result.meets(Target(ratio)) for ratio in (1.05, 1.1)] == [False, True]
    assert [result.meets(Target(ratio, "peer")) for ratio in (1.5, 2)] == [True, False]


MEASURED = [
    Measured(
        "depthwise",
        Row("a-rather-long-name-of-a-row", "", "gpu", Target(1.15), None),
        Result(123456, floor=101234, calls=134567, peers={"causal-conv1d [fused]": 98765432}),
    ),
    Measured("check", Row("program", "", "cpu", Target(45, "seconds"), None), Result(12.34e6)),
]


@pytest.mark.parametrize("width", [40, 80, 200])
def test_bench_table_keeps_every_digit_and_unit(width):
    console = Console(file=io.StringIO(), width=width)
    report.print_table(MEASURED, console)
    text = console.file.getvalue()
    figures = {"123,456", "101,234", "134,567", "1.22", "98,765,432", "800.01", "1.15x"}
    assert figures | {"a-rather-long-name-of-a-row", "[fused]", "missed", "speed-up"} <= set(text.split())
    assert "12.34 s" in text


def test_bench_progress_is_in_the_rows_unit():
    first, second = (report.summary(item.result, item.row.target) for item in MEASURED)
    assert first.endswith("98,765,432 us")
    assert second == "halotile 12.34 s"


# The command, with a stand-in for the check itself.
CHECK = """
from halotile.check.reporting.report import Report
from halotile.cli import check, main
def check_program(*arguments, on_output, **options):
    {}
    return Report("clean", [])
check.check_program = check_program
main()
"""


@pytest.mark.parametrize(
    ("step", "options", "output", "words"),
    [
        ("pass", [], "closed", ""),
        ("pass", ["--json"], "closed", ""),
        ("on_output(b'printed')", [], "closed", ""),
        ("pass", [], "/dev/full", "No space left"),
        ("pass", ["--json"], "/dev/full", "No space left"),
        ("1 / 0", [], os.devnull, "ZeroDivisionError"),
        ("pass", ["--plot", "full.png"], os.devnull, "can't write 'full.png'"),
    ],
)
def test_a_failure_of_check_itself_is_not_taken_for_faults(tmp_path, step, options, output, words):
    (tmp_path / "full.png").symlink_to("/dev/full")
    if output == "closed":
        reader, output = os.pipe()
        os.close(reader)
    with open(output, "w") as stdout:
        command = [sys.executable, "-c", CHECK.format(step), "check", "a.cu", *options]
        done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, cwd=tmp_path)
    assert done.returncode == 2, done.stderr
    assert words in done.stderr if words else not done.stderr
