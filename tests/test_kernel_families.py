"""Every kernel that the operations ship compiles for four architectures, with the flags that users get."""

import itertools
import re
from pathlib import Path

import pytest
from support.plans import dense, plan_for

import halotile as ht
from halotile.ops import random_conv
from halotile.ops.depthwise.decoding import FULL_UPDATE, UPDATE
from halotile.ops.depthwise.gated.primitives import GATED_BACKWARD, GATED_CONVOLVE
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.prefill import PREFILL, PrefillOptions
from halotile.ops.depthwise.primitives import BACKWARD, CONVOLVE, FILTER_GRADIENT
from halotile.ops.elementwise import primitive as elementwise
from halotile.ops.filters import recipes
from halotile.ops.filters.primitive import FILTER
from halotile.ops.random_conv import problem as bank
from halotile.ops.resample import options as resampling
from halotile.ops.resample.primitives import FOLD, RESAMPLE, TAP_GRADIENT, Folding
from halotile.ops.signal import problem as signal
from halotile.ops.signal.primitive import CORRELATE
from halotile.runtime import nvrtc
from halotile.runtime.dtypes import BFLOAT16, FLOAT32, INT32, UINT8
from halotile.runtime.gpus import KNOWN_GPUS
from halotile.runtime.plans import preferring
from halotile.runtime.view import Spec

GPUS = ["a100", "rtx3090", "h100", "rtx5090"]


def depthwise_calls():
    weight, states, causal = dense((64, 4), FLOAT32), dense((2, 64, 3), BFLOAT16), Options(padding="causal")
    for order in ((0, 1, 2), (0, 2, 1)):
        x = Spec((2, 64, 3000), BFLOAT16).dense(0, order)
        yield CONVOLVE, causal, x, dense((64, 31), BFLOAT16)
        yield CONVOLVE, causal, x, weight, None, None, states
        yield BACKWARD, causal._replace(activation="silu"), x, x, weight, None, None, states
        yield GATED_CONVOLVE, causal, x, dense((64, 64), BFLOAT16), *[None] * 4, x, x
        yield GATED_CONVOLVE, causal, x, weight, None, None, states, None, x, x, x
        yield GATED_BACKWARD, causal, x, x, weight, *[None] * 4, x, x
    for dtype in (BFLOAT16, FLOAT32):  # Each core of the tile kernels.
        short = dense((512, 512, 49), dtype)
        yield BACKWARD, Options(padding=25), short, short, dense((512, 51), dtype)
    long_ids = x, dense((64, 12), FLOAT32), None, dense((2, 3000), INT32), dense((2, 64, 11), BFLOAT16)
    yield BACKWARD, causal._replace(activation="gelu"), x, *long_ids
    yield CONVOLVE, Options(stride=2**21, padding=2, padding_mode="reflect"), x, weight
    long, by_fft = dense((8, 4, 2**14), BFLOAT16), causal._replace(method="fft")
    for kernel in ("convolve_segments 512", "convolve_rows 16384"):
        with preferring(kernel):
            yield CONVOLVE, by_fft, long, dense((4, 2**14), FLOAT32)
    for tokens in ((2, 64), (2, 64, 5)):
        yield UPDATE, causal, dense(tokens, BFLOAT16), weight, None, None, None, dense((2, 64, 4), BFLOAT16)


def serving_calls():
    weight, causal, pool = dense((128, 4), BFLOAT16), Options(padding="causal"), dense((2, 128, 4), BFLOAT16)
    for order in ((0, 1, 2), (0, 2, 1)):
        yield (
            PREFILL,
            PrefillOptions(returns_states=True),
            Spec((2, 128, 50), BFLOAT16).dense(0, order),
            weight,
        )
    yield PREFILL, PrefillOptions(dilation=2, returns_states=True), dense((2, 128, 50), BFLOAT16), weight
    for tokens, accepted in (((2, 128), None), ((2, 128, 2), None), ((2, 128, 2), dense((2,), INT32))):
        x = dense(tokens, BFLOAT16)
        yield FULL_UPDATE, causal, x, weight, None, None, None, pool, accepted, x


def spatial_calls():
    padded = Options(padding=1, layout="NCHW")
    for dtype, order in ((BFLOAT16, (0, 1, 2, 3)), (FLOAT32, (0, 1, 2, 3)), (BFLOAT16, (0, 2, 3, 1))):
        x, weight = Spec((64, 64, 56, 56), dtype).dense(0, order), dense((64, 3, 3), dtype)
        yield CONVOLVE, padded, x, weight
        yield BACKWARD, padded, x, x, weight
        yield FILTER_GRADIENT, padded, x, x, weight
    few = dense((2, 4, 1, 1), FLOAT32), dense((2, 4, 3, 3), FLOAT32), dense((4, 3, 3), FLOAT32)
    yield BACKWARD, Options(stride=2**31, activation="relu", layout="NCHW"), *few


def other_calls():
    for taps, method, normalize in (
        (5, "auto", False), (40, "direct", False), (10**6 - 2, "direct", False), (300, "fft", False),
        (50_000, "fft", False), (50_000, "fft", True),
    ):  # fmt: skip
        options = signal.Options(False, "valid", method, None, None, normalize, None, "numpy")
        yield CORRELATE, options, dense([10**6], FLOAT32), dense([taps], FLOAT32)
    integers = signal.Options(False, "valid", "auto", None, None, False, None, "numpy")
    yield CORRELATE, integers, dense([10**6], INT32), dense([3000], INT32)
    for size, rectifiers in ((3, None), (9, None), (3, bank.Rectifiers(1.0, 1.0, None))):
        options = bank.Options(bank.Layer(3, size, 1, 1, 0, 1.0), range(512), rectifiers)
        yield random_conv._BANK, options, dense((2, 3, 32, 32), UINT8)
    product = elementwise.Options(elementwise.Recipe(lambda a, b: a * b, "ab"))
    for order in ((0, 1), (1, 0)):
        other = Spec((512, 512), FLOAT32).dense(0, order)
        yield elementwise.primitive_for(("a", "b")), product, dense((512, 512), FLOAT32), other


def correlation(in1, in2, method="fft", mode="valid", axes=None, lags=None, normalize=False, dtype=FLOAT32):
    options = signal.Options(False, mode, method, axes, lags, normalize, None, "numpy")
    return CORRELATE, options, dense(in1, dtype), dense(in2, dtype)


def filter_calls():
    yield correlation((512, 512), (15, 15), lags=((-20, 9), (0, 400)), axes=(0, 1))
    yield correlation((512, 512), (15, 15), dtype=INT32)
    yield correlation((20000, 512), (20000, 512), mode="full", axes=1)
    yield correlation((4096, 4096), (4082, 4082))
    yield correlation((64, 64, 64), (7, 7, 7))
    yield correlation((1, 10**6), (64, 400), "auto", axes=1, normalize=True)
    yield correlation((1024, 1024), (15, 15), normalize=True)
    blur = recipes.gaussian(2, 2, 0, "reflect", 0, 4.0, None, None)
    for kernel, call in {
        "filter_stencil": correlation((1024, 1024), (3, 3), "direct"),
        "filter_wide": correlation((1024, 1024), (31, 31), "direct"),
        "filter_spread": correlation((1024, 1024), (1020, 1020), "direct"),
        "filter_separable": (FILTER, blur, dense((1024, 1024), FLOAT32)),
        "filter_ordered": (FILTER, blur, dense((1024, 1024), UINT8)),
    }.items():
        with preferring(kernel, "two axes in one pass"):  # It holds while the caller plans.
            yield call
    yield FILTER, recipes.gaussian_1d(1, 10**4, 0, "constant", 0, 4.0, None, 0), dense([10**5], UINT8)

    rates, x, h = resampling.Options(3, 2, 1), dense((64, 100_000), FLOAT32), dense([61], FLOAT32)
    yield RESAMPLE, rates, x, h, None
    yield RESAMPLE, rates._replace(window="hann"), dense((1, 9), FLOAT32), None, None
    yield TAP_GRADIENT, rates, x, dense((64, 150_029), FLOAT32), h
    yield FOLD, Folding(1, 5, 5, "reflect"), x


def family_of(kernel):
    """Its name, and for a tile kernel its core."""
    return re.match(r"halotile::(?:\w+::)*(\w+)", kernel.entry)[1], *re.findall(r"By[FM]ma", kernel.entry)


@pytest.mark.parametrize("name", GPUS)
def test_every_family_compiles(name):
    gpu, families = KNOWN_GPUS[name], {}
    for call in itertools.chain(
        depthwise_calls(), serving_calls(), spatial_calls(), filter_calls(), other_calls()
    ):
        for launch, _ in plan_for(gpu, *call).steps:
            families.setdefault(family_of(launch.kernel), launch.kernel)
    headers = "".join(path.read_text() for path in (Path(ht.__file__).parent / "ops").rglob("*.cuh"))
    assert sum(len(family) > 1 for family in families) == 10
    assert {name for name, *_ in families} == set(
        re.findall(r"__global__\s+void\s+(?:__launch_bounds__\(.*\)\s+)??(?!__)(\w+)\(", headers)
    )
    for kernel in families.values():
        assert nvrtc.compile_cached(kernel, gpu.arch).code.startswith(b"\x7fELF")
