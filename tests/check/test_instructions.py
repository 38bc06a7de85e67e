"""The machine gives the bits that an H100 gave."""

import json

import numpy as np
import pytest
from support import instructions, texture_cases

import halotile as ht
from halotile.check.program import check_program
from halotile.runtime import cuda

groups = pytest.mark.parametrize("group", instructions.GROUPS)


def disagreements(group, on_gpu):
    recorded = json.loads(instructions.RECORD.read_text())[group].split()
    pairs = zip(instructions.GROUPS[group], recorded, strict=True)
    return [
        case for case, digest in pairs if instructions.digest(instructions.answers(case, on_gpu)) != digest
    ]


@groups
def test_machine_agrees_with_the_record(group):
    assert disagreements(group, on_gpu=False) == []


@groups
@pytest.mark.gpu
def test_gpu_agrees_with_the_record(group):
    if cuda.get_device(0).gpu.capability != (9, 0):
        pytest.skip("the record is of sm_90")
    assert disagreements(group, on_gpu=True) == []


def test_textures_and_surfaces_agree_with_the_record(tmp_path):
    def run(program, *arguments):
        report = check_program([program], arguments)
        assert report.verdict == "clean", report
        return report.stdout

    recorded = json.loads(instructions.RECORD.read_text())
    for name, results in texture_cases.answers(tmp_path, run).items():
        assert list(map(instructions.digest, results)) == recorded[name].split(), name


def test_video_result_goes_into_the_high_half():
    case = "vadd.u32.u32.u32 =b32.h1, $b32, $b32, $b32"
    a, b, c = instructions.build(case)[1]
    assert (instructions.answers(case) == (a + b) % 2**16 * 2**16 + c % 2**16).all()


MATH = {
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "log": np.log,
    "log2": np.log2, "log1p": np.log1p, "sqrt": np.sqrt, "cbrt": np.cbrt, "tanh": np.tanh, "sinh": np.sinh,
    "atan": np.arctan, "asinh": np.arcsinh, "floor": np.floor, "rint": np.rint, "rsqrt": lambda x: x**-0.5,
}  # fmt: skip


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_math_library_is_within_its_documented_error(name, dtype):
    calls = [f"{function}(v)" for function in MATH] + [
        "pow(v, T(2.5))",
        "fmod(v, T(0.75))",
        "sin(v * 1048576)",
    ]
    source = f"""typedef {name} T;
    __global__ void apply(const T* x, T* y) {{
        T v = x[threadIdx.x], results[] = {{{", ".join(calls)}}};
        for (int i = 0; i < {len(calls)}; i++) y[i * blockDim.x + threadIdx.x] = results[i];
    }}"""
    x = np.random.default_rng(0).uniform(0.01, 20, 64).astype(dtype)
    y = np.full((len(calls), 64), np.nan, dtype)
    assert ht.check.run_kernel(source, "apply", 1, 64, [x, ht.check.Output(y)]).findings == []
    wide = x.astype(np.float64)
    expected = np.array(
        [*(f(wide) for f in MATH.values()), wide**2.5, np.fmod(wide, 0.75), np.sin(wide * 2**20)]
    )
    assert (abs(y - expected) <= 4 * np.spacing(abs(expected).astype(dtype))).all()
