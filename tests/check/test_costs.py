"""Each kind of cost has a slow kernel that gets it, and a twin that doesn't."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import halotile as ht
from halotile.check.program import check_program

SOURCE = Path(__file__).parent / "kernels/costs.cu"
LINES = SOURCE.read_text().splitlines()


def run(name, grid, block, n, **options):
    x = np.random.default_rng(0).integers(0, 9, 1 << 14).astype(np.float32)
    y = np.ones_like(x)
    report = ht.check.run_kernel(SOURCE, name, grid, block, [x, y, n], costs=True, **options)
    assert (report.verdict, report.findings) == ("clean", []), report
    return report, x, y


# The ratios are worked out by hand. The last column is the twin's grid, where it differs.
SLOW = [
    ("columns<{}>", (2, 16), (32, 4), 64, "uncoalesced", 8, "swap the indices: threadIdx.y", None),
    ("runs<{}>", 3, 64, 768, "uncoalesced", 4, "interleave", None),
    ("row_sums<{}>", 1, 64, 128, "uncoalesced", 8, "give a row to a warp", 32),
    ("flip<{}>", 1, (32, 4), 32, "bank-conflict", 32, "declare tile[32][33]", None),
    ("flip<{}, short>", 1, (32, 4), 32, "bank-conflict", 16, "declare tile[32][34]", None),
    ("flip<{}, double>", 1, (32, 4), 32, "bank-conflict", 16, "declare tile[32][33]", None),
    ("flat_flip<{}>", 1, (32, 4), 32, "bank-conflict", 32, "from 32 to 33", None),
    ("quads<{}>", 1, 128, 0, "bank-conflict", 4, "i + i / 32", None),
    ("strided_tree<{}>", 1, 256, 0, "bank-conflict", None, "i + i / 32", None),
    ("tree<{}>", 2, 256, 0, "divergence", 47 * 32 / 255, "consecutive threads", None),
    ("two_ways<{}>", 1, 128, 50, "divergence", 2, "the same for a whole warp", None),
    ("counts<{}>", 1, 64, 20, "local-memory", None, "bins lives in local memory", None),
]


@pytest.mark.parametrize(("name", "grid", "block", "n", "kind", "ratio", "words", "fast_grid"), SLOW)
def test_a_slow_kernel_and_its_twin(name, grid, block, n, kind, ratio, words, fast_grid):
    slow, _, _ = run(name.format("false"), grid, block, n)
    line = next(number for number, text in enumerate(LINES, 1) if text.endswith(f"// {name.split('<')[0]}"))
    assert {(cost.kind, cost.file, cost.line) for cost in slow.costs} == {(kind, str(SOURCE), line)}, slow
    assert words in slow.costs[0].message
    assert slow.costs[0].ratio == pytest.approx(ratio, rel=0.02) if ratio else slow.costs[0].ratio > 2
    assert slow.costs[0].hint in str(slow)
    fast, _, _ = run(name.format("true"), fast_grid or grid, block, n)
    assert (fast.costs, len(fast.profiles)) == ([], 1), fast


def test_spilled_registers():
    slow, fast = (run(f"crowded<{is_fast}>", 1, 32, 2)[0] for is_fast in ("false", "true"))
    assert [cost.kind for cost in slow.costs] == ["local-memory"]
    assert "more than its 32 registers" in slow.costs[0].cause
    assert fast.costs == []


def test_blocks_that_fill_no_warp():
    report, _, _ = run("runs<true>", 6, 8, 192)
    assert [(cost.kind, cost.ratio) for cost in report.costs] == [("divergence", 4)]


def test_one_thread_that_does_everything():
    long, short = (run("two_ways<true>", 1, 1, n)[0] for n in (4000, 10))
    assert [(cost.kind, cost.ratio) for cost in long.costs] == [("divergence", 32)]
    assert short.costs == []


def test_measuring_leaves_results_and_output_alone():
    n = 101
    report, x, y = run("smooth", (4, 26), (32, 4), n)
    padded = np.pad(x[: n * n].reshape(n, n).astype(np.float64), ((0, 0), (1, 1)))
    assert (y[: n * n].reshape(n, n) == 1 + padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]).all()
    assert (y[n * n :] == 1).all()
    assert (report.stdout, report.costs, report.unchecked) == ("visit 1\n", [], ())


@pytest.mark.parametrize("blocks", [None, 4])
def test_the_profile_of_a_product(blocks):
    a, c = np.ones((64, 64), np.float32), np.empty((64, 64), np.float32)
    arguments = [a, a.copy(), ht.check.Output(c), 64]
    report = ht.check.run_kernel(
        SOURCE, "product", (4, 4), (16, 16), arguments, costs=True, gpu="rtx3090", blocks=blocks
    )
    (profile,) = report.profiles
    assert report.costs == []
    assert (profile.flops, profile.bytes_written) == (2 * 64**3, c.nbytes)
    assert profile.bytes_read == 2 * a.nbytes or blocks
    planned = ht.plan.occupancy("rtx3090", threads=256, registers=profile.registers, shared=2048)
    assert (profile.occupancy, profile.waves, profile.balance) == (planned.fraction, 1, 16 / 82)
    assert "66 SMs get nothing" in str(report)
    assert ("scaled from the blocks that ran" in str(report)) == bool(blocks)


def test_costs_are_off_unless_asked_for():
    x = np.ones(1 << 12, np.float32)
    report = ht.check.run_kernel(SOURCE, "columns<false>", (2, 16), (32, 4), [x, x.copy(), 64])
    assert (report.costs, report.profiles, report.as_json()["costs"]) == ([], [], [])


def test_a_program(tmp_path):
    path = tmp_path / "program.cu"
    path.write_text(f"""#include <cstdio>
        #include "{SOURCE}"
        namespace {{ __device__ int stride; __global__ void spread(float* y) {{ y[threadIdx.x * stride] += 1; }} }}
        __global__ void allocates() {{ free(malloc(4)); }}
        int main() {{
            float *x, *y; int step = 16;
            cudaMallocManaged(&x, 1 << 16); cudaMallocManaged(&y, 1 << 16); cudaMemcpyToSymbol(stride, &step, 4);
            cudaMemset(x, 0, 1 << 16); cudaMemset(y, 0, 1 << 16);
            for (int i = 0; i < 3; i++) flip<false><<<1, dim3(32, 4)>>>(x, y, 32);
            spread<<<1, 32>>>(y); allocates<<<1, 1>>>();
            cudaDeviceSynchronize(); printf("%g", y[16]);
        }}""")
    report = check_program([path], costs=True, strict=True)
    assert (report.verdict, report.stdout) == ("clean", "1")
    shown = json.loads(json.dumps(report.as_json()))
    assert [(cost["kernel"], cost["kind"], cost["ratio"]) for cost in shown["costs"]] == [
        ("flip", "bank-conflict", 32),
        ("spread", "uncoalesced", 8),
    ]
    assert [profile["launches"] for profile in shown["profiles"]] == [3, 1]
    assert [text.partition(":")[0] for text in report.unchecked] == ["the costs of allocates"]
    titles = [axes.get_title() for axes in report.plot().axes]
    assert [title.split()[0] for title in titles if "times the least work" in title] == ["tile", "y"]


def test_example_goes_from_wrong_to_right_to_fast():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/wrong_right_fast/follow.py"))
    unguarded, guarded, right, tiled, padded = map(example["check"], example["STEPS"])
    assert "need a guard" in unguarded.findings[0].hint
    assert "wrong: nearly all" in guarded.findings[0].message
    assert "transposed" in guarded.findings[0].hint
    assert "through shared memory" in right.costs[0].hint
    assert "declare tile[32][33]" in tiled.costs[0].hint
    assert right.findings == tiled.findings == padded.findings == padded.costs == []
