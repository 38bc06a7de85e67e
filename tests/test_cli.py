import json
import subprocess
import sys

import numpy as np
import pytest
from support import backends

import halotile as ht
from halotile.bench import depthwise
from halotile.bench.depthwise_peers import Layer
from halotile.bench.model import Result, Target, WrongResultError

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
