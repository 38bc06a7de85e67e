"""The filters' benchmark: its draw, its reference, its peers and its report. Nothing is timed."""

import functools
import json
import math
import os

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from halotile.bench import compiling, suite, timing
from halotile.bench.filters import census, cliffs, measuring, peers, reference, summary, table
from halotile.bench.filters.job import Job, random_operands
from halotile.bench.filters.measuring import Filtered
from halotile.bench.model import Measured, Row, Target, WrongResultError
from halotile.cli import app
from halotile.errors import ArgumentValueError

SMALL = 3000  # Elements.
SMALL_JOBS = [job for seed in (0, 1) for job in census.draw(seed, SMALL)]
BLUR = Job("ndimage.gaussian_filter", (30, 41), None, {"sigma": 2})


def by_scipy(job, x, h):
    """Integers are widened where SciPy's result would wrap, and floats where it sums in float32."""
    x, h = (None if tensor is None else tensor.numpy() for tensor in (x, h))
    if job.module == "ndimage":
        return torch.from_numpy(job.form("scipy")(x, h))
    y = next(iter(peers.of_scipy(job).values()))(
        x.astype(np.result_type(x, float)), h if h is None else h.astype(np.result_type(h, float))
    )
    if job.is_integer:
        return torch.from_numpy(y.round() if job.taps_dtype == job.dtype else y)
    return torch.from_numpy(y.astype(job.dtype))


def shrunk(job):
    """Long sides are cut, and the filter is cut to fit."""
    shape = tuple(min(side, round(SMALL ** (1 / len(job.shape)))) for side in job.shape)
    taps = job.taps and tuple(
        min(own, (side - 1) | 1) if axis in job.axes else min(own, max(shape))
        for axis, (own, side) in enumerate(zip(job.taps, shape, strict=True))
    )
    return job._replace(shape=shape, taps=taps)


def test_a_seed_gives_the_same_jobs_of_every_function():
    jobs = census.draw(3)
    assert jobs == census.draw(3) != census.draw(4)
    assert (len(jobs), len({job.function for job in jobs})) == (48, 18)
    assert [job.dtype for job in jobs] == [job.dtype for job in census.draw(3, census.CPU_ELEMENTS)]


def test_jobs_are_of_the_size_asked_for():
    for job in (job for seed in range(30) for job in census.draw(seed)):
        growth = max(job.options.get("up", 1) / job.options.get("down", 1), 1)
        assert 0.3 < math.prod(job.shape) * growth / census.GPU_ELEMENTS < 3, job


def test_the_reference_agrees_with_scipy():
    for job in SMALL_JOBS:
        x, h = random_operands(job, "cpu")
        assert x.is_contiguous() == (job.order == "C") or x.ndim == 1
        reference.check(job, by_scipy(job, x, h), reference.expected(job, x, h))


def test_one_wrong_element_is_found():
    for job in SMALL_JOBS[:48]:
        x, h = random_operands(job, "cpu")
        y, exact = by_scipy(job, x, h).contiguous(), reference.expected(job, x, h)
        y.view(-1)[-1] += 4 if job.is_integer else 1e-3 * (1 + y.abs().max())
        with pytest.raises(WrongResultError, match="wrong in 1 places"):
            reference.check(job, y, exact)


@pytest.mark.parametrize("damage", [lambda y: y[1:], torch.Tensor.double, lambda y: y * np.nan])
def test_a_wrong_shape_or_type_or_a_nan_is_found(damage):
    x, h = random_operands(BLUR, "cpu")
    with pytest.raises(WrongResultError):
        reference.check(BLUR, damage(by_scipy(BLUR, x, h)), reference.expected(BLUR, x, h))


def test_rounding_in_place_of_a_cast_is_found():
    job = BLUR._replace(dtype="uint8")
    x, _ = random_operands(job, "cpu")
    rounded = by_scipy(BLUR, x.float(), None).round().byte()
    with pytest.raises(WrongResultError):
        reference.check(job, rounded, reference.expected(job, x, None))


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_a_wide_blur_of_integers_leaves_something_to_check(dtype):
    job = BLUR._replace(dtype=dtype, options={"sigma": 12})
    assert reference.expected(job, *random_operands(job, "cpu")).value.min() > 100


def test_the_reference_for_normalize_is_pearsons_coefficient():
    job = Job("signal.correlate", (20, 31), (9, 8), {"mode": "valid", "normalize": True})
    x, h = random_operands(job, "cpu")
    coefficient = np.corrcoef(x[3:12, 5:13].flatten(), h.flatten())[0, 1]
    assert reference.expected(job, x, h).value[3, 5].item() == pytest.approx(coefficient, abs=1e-12)


def assert_peers_agree(job, forms, convert):
    operands = random_operands(job, "cpu")
    expected = reference.expected(job, *operands).value
    for name, form in forms.items():
        measuring._check_peer(
            f"{name} for {job}", form(*(own if own is None else convert(own) for own in operands)), expected
        )


def test_scipy_and_torch_are_given_the_same_job():
    for job in SMALL_JOBS[:48]:
        assert_peers_agree(job, peers.of_scipy(job), torch.Tensor.numpy)
    for job, _ in table.GPU_JOBS.values():
        small = shrunk(job).without("normalize")
        assert_peers_agree(small, peers.of_torch(small), lambda tensor: tensor)


def test_opencv_is_given_the_same_job():
    pytest.importorskip("cv2")
    for job in map(shrunk, table.CPU_IMAGE_JOBS.values()):
        assert_peers_agree(job, peers.of_opencv(job), torch.Tensor.numpy)


def test_the_reference_for_loud_audio_is_exact():
    pair = cliffs._loud_audio()
    a, b = pair.hard.args
    assert pair.expected[len(a) - 1] == a.astype(np.int64) @ b


def test_rows_have_names_of_their_own():
    names = [row.name for _, row in suite.select(None, [])]
    ours = [row.name for row in (*table.rows(), *census.rows())]
    assert [name for name in ours if names.count(name) > 1] == []


def test_only_the_census_takes_a_seed():
    assert suite.select_census("filter-census", [], 5) == []
    assert suite.select("filter-census", ["filter-7"], 5)[0][1].description == str(census.draw(5)[7])
    for group, seed, ranks in (("filters", 5, []), ("filter-census", None, [2])):
        with pytest.raises(ArgumentValueError, match="--seed is for"):
            suite.select_census(group, [], seed, ranks)


def test_the_summary_names_the_worst_rows_and_their_kernels():
    def measured(name, time, peer):
        peer_times = {"CuPy direct": peer, "CuPy fftconvolve": 2 * peer} if peer else {}
        result = Filtered(
            time, floor=10, peers=peer_times, kernels=[f"kernel_of_{name}"], scratch=time, input_bytes=20
        )
        return Measured("filter-census", Row(name, "a job", "gpu", Target(1, "peer"), None), result)

    rows = [measured("ahead", 10, 80), measured("behind", 20, 10), measured("alone", 40, None)]
    (found,) = summary.summaries(rows)
    assert {figure.name: (round(figure.value, 6), figure.met, figure.row) for figure in found.figures} == {
        "mean speed-up": (2, None, None),
        "least speed-up": (0.5, False, "behind"),
        "mean over the floor": (2, None, None),
        "worst over the floor": (4, None, "alone"),
        "most scratch memory over the inputs": (2, None, "alone"),
    }
    assert (found.too_slow, found.worst) == (["behind", "alone"], ["behind", "ahead", "alone"])
    assert "kernel_of_behind" in summary.text(0, rows)


def test_a_target_behind_a_peer_reads_as_a_multiple_of_its_time():
    assert str(Target(1 / 1.5, "peer")) == "1.5x peer"


@pytest.mark.parametrize(("flag", "peer_times"), [("--peers", {"SciPy": 1}), ("--no-peers", {})])
def test_a_wrong_row_fails_the_command_and_spares_the_others(flag, peer_times, monkeypatch):
    form = Job.form

    def wrong_if_wide(job, package="halotile"):
        right = form(job, "scipy")
        return (lambda x, h: -right(x, h)) if job.options["sigma"] > 2 else right

    monkeypatch.setattr(census, "draw", lambda *_: [BLUR._replace(options={"sigma": 3}), BLUR])
    monkeypatch.setattr(Job, "form", wrong_if_wide)
    monkeypatch.setattr(timing, "time_wall", lambda call, seconds: 1.0)
    done = CliRunner().invoke(app, ["bench", "filter-census", "--seed", "2", "--only", "cpu", "--json", flag])
    assert isinstance(done.exception, WrongResultError)
    assert "cpu-filter-0 (ndimage.gaussian_filter" in str(done.exception)
    figures = json.loads(done.stdout)
    assert [(row["name"], row["peers"]) for row in figures["rows"]] == [("cpu-filter-1", peer_times)]
    assert figures["filter_census"]["seed"] == 2


def test_a_rehearsal_that_fails_spares_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling.cores, "usable", lambda: 1)
    compiling.rehearse_all([functools.partial(os.mkdir, tmp_path / name) for name in ("no/parent", "made")])
    assert (tmp_path / "made").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("job", census.draw(0, 2**18)[::12], ids=str)
def test_a_row_runs_in_a_graph(job, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)  # So that it is put back afterwards.
    assert measuring.measure_gpu(job, ()).kernels
