"""Triton kernels: right ones are clean and right, and faults are named in Triton's words."""

import linecache

import numpy as np
import pytest

import halotile as ht
from halotile.check import Output, run_triton

triton = pytest.importorskip("triton")
tl = triton.language


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, pytestconfig):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(pytestconfig.cache.mkdir("triton")))


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def text_at(said):
    return linecache.getline(said.file, said.line)


@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr, MASKS_LOAD: tl.constexpr = True):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if MASKS_LOAD:  # noqa: SIM108
        values = tl.load(x + offsets, mask=offsets < n)
    else:
        values = tl.load(x + offsets)
    tl.store(y + offsets, 2 * values, mask=offsets < n)


@triton.jit
def softmax(x, y, row_stride, column_stride, columns, BLOCK: tl.constexpr, PADDING: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * row_stride + column * column_stride, mask=column < columns, other=PADDING)
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(y + row * columns + column, powers / tl.sum(powers, 0), mask=column < columns)


@triton.jit
def product(a, b, c, m, n, k, TILE: tl.constexpr):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 16):
        inner = start + tl.arange(0, 16)
        left = tl.load(a + rows * k + inner[None, :], mask=(rows < m) & (inner[None, :] < k), other=0)
        right = tl.load(b + inner[:, None] * n + columns, mask=(columns < n) & (inner[:, None] < k), other=0)
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * n + columns, sums, mask=(rows < m) & (columns < n))


@triton.jit
def total(x, result, BLOCK: tl.constexpr, IS_ATOMIC: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)), 0)
    if IS_ATOMIC:
        tl.atomic_add(result, part)
    else:
        tl.store(result, tl.load(result) + part)


def test_right_kernel_changes_its_arguments_in_place():
    x, y = normal(1001), np.full(1001, np.nan, np.float32)
    report = run_triton(
        twice, lambda meta: (triton.cdiv(1001, meta["BLOCK"]),), x, Output(y), 1001, BLOCK=256
    )
    assert report.findings == []
    np.testing.assert_array_equal(y, 2 * x.astype(float))


def test_bound_that_keeps_triton_from_using_vectors():
    def costs(n):
        x = normal(n)
        return run_triton(twice, 4, x, Output(np.empty_like(x)), n, BLOCK=1024, costs=True).costs

    assert "here n = 4,001" in costs(4001)[0].hint
    assert costs(4000) == []


def test_missing_mask():
    x = normal(1001)
    first = run_triton(twice, 4, x, Output(np.empty_like(x)), 1001, BLOCK=256, MASKS_LOAD=False).findings[0]
    assert (first.kind, first.buffer, first.file) == ("out-of-bounds", "x", __file__)
    assert text_at(first).strip() == "values = tl.load(x + offsets)"
    assert "mask=offsets < n" in first.hint
    assert "program (3,0,0)" in first.message
    assert "thread" not in first.message


def test_grid_that_is_rounded_down():
    x = normal(1001)
    first = run_triton(twice, 1001 // 256, x, Output(np.empty_like(x)), 1001, BLOCK=256).findings[0]
    assert first.kind == "unwritten-output"
    assert "triton.cdiv(n, BLOCK)" in first.hint


@pytest.mark.parametrize(("padding", "kinds"), [(-np.inf, []), (0.0, ["wrong-value"])])
def test_softmax_of_a_strided_tensor(padding, kinds):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(normal(77, 5)).T
    y = Output(torch.empty(5, 77), x.double().softmax(1))
    report = run_triton(softmax, 5, x, y, *x.stride(), 77, BLOCK=128, PADDING=padding, costs=True)
    assert [finding.kind for finding in report.findings] == kinds, report
    if kinds:
        assert "factor of its own" in report.findings[0].hint
    assert [cost.kind for cost in report.costs] == ["uncoalesced"]
    assert "tl.load" in text_at(report.costs[0])


def test_product_is_compiled_for_an_a100_and_says_so():
    a, b = normal(70, 40, dtype=np.float16), normal(40, 67, dtype=np.float16)
    c = np.full((70, 67), np.nan, np.float32)
    report = run_triton(product, (2, 2), a, b, Output(c), 70, 67, 40, TILE=64)
    assert report.findings == []
    assert "A100" in report.unchecked[0]
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float), atol=1e-4)


def test_race_between_programs_and_its_atomic_twin():
    x = normal(192)
    first = run_triton(total, 3, x, np.zeros(1, np.float32), BLOCK=64, IS_ATOMIC=False).findings[0]
    assert first.kind == "race"
    assert "tl.atomic_add" in first.hint
    result = Output(np.zeros(1, np.float32), x.sum(dtype=float), initialized=True)
    assert run_triton(total, 3, x, result, BLOCK=64, IS_ATOMIC=True).findings == []


def test_autotuner_configuration_that_alone_is_faulty():
    configs = [triton.Config({"BLOCK": size}) for size in (128, 256)]
    tuned = triton.autotune(configs, key=["n"])(twice)

    def check(**meta):
        x = normal(384)
        arguments = x, Output(np.empty_like(x), 2 * x), 384
        return run_triton(
            tuned, lambda m: (triton.cdiv(384, m["BLOCK"]),), *arguments, MASKS_LOAD=False, **meta
        )

    assert "tuned with BLOCK=256" in check().findings[0].message
    assert check(BLOCK=128).findings == []
    assert "1 of the 2 tuned configurations" in check(configs=1).unchecked[0]


def test_wrong_values_are_explained_in_tritons_words():
    def hint(x, strides, padding):
        y = Output(np.empty((5, 100), np.float32), np.exp(x) / np.exp(x).sum(1, keepdims=True))
        report = run_triton(softmax, 5, x, y, *strides, 100, BLOCK=128, PADDING=padding)
        return "".join(finding.hint for finding in report.findings)

    x = normal(100, 5).T
    assert hint(x, (1, 5), -np.inf) == ""
    assert "lanes that a load's mask= turns off still count" in hint(x, (1, 5), 0.0)
    assert "ignores the strides of x" in hint(x, (100, 1), -np.inf)


def test_bad_calls():
    x = normal(8)
    with pytest.raises(ht.ArgumentTypeError, match=r"triton\.jit"):
        run_triton(twice.fn, 1, x, x, 8, BLOCK=8)
    with pytest.raises(ht.ArgumentTypeError, match="twice takes x, y, n"):
        run_triton(twice, 1, x, BLOCK=8)
    with pytest.raises(ht.UnjudgedError, match="power of 2"):
        run_triton(twice, 1, x, x, 8, BLOCK=7)
