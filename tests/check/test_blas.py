"""The stand-in for cuBLAS, and the other libraries that programs include on the side."""

import re
from pathlib import Path

import numpy as np
import pytest

from halotile.check.program import check_program

PROGRAM = Path(__file__).with_name("blas_calls.cu")
LINES = PROGRAM.read_text().splitlines()


def filled(seed):
    i = np.arange(64)
    return ((i * i + seed * i + seed) % 11 - 5).astype(float)


def places(rows, columns, leading):
    return np.arange(rows)[:, None] + leading * np.arange(columns)


def changed(index, update):
    """The program's usual output buffer, after a change to some of its elements."""
    c = filled(3)
    c[index] = update(c[index])
    return c


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def expected_results():
    a, b, c = filled(1), filled(2), filled(3)
    product = a[places(5, 3, 6)].T @ b[places(5, 4, 7)]
    gemm = changed(places(3, 4, 4), lambda old: 2 * product + old / 2)
    batch = [2 * a[start + places(3, 5, 3)] @ b[places(4, 5, 4)].T for start in (0, 16)]
    complex_a, complex_b = a.view(complex)[places(5, 3, 6)], b.view(complex)[places(5, 4, 7)]
    light = a[places(5, 3, 5)].T @ b[places(5, 4, 5)] / 32
    before = light + filled(4)[:3, None]
    gradient = light * (gelu(before + 1e-6) - gelu(before - 1e-6)) / 2e-6
    fraction, exponent = np.frexp(product / 3)
    return {
        "gemm": gemm,
        "strided": np.hstack(batch),
        "batched": np.hstack(batch),
        "repeated": 14 * product,
        "gemv": changed([0, 3, 6], lambda old: 2 * a[places(5, 3, 6)].T @ b[8::-2] + old / 2),
        "ger": changed(places(3, 4, 4), lambda old: old + 2 * np.outer(a[:3], b[:8:2])),
        "half": gemm,
        "bfloat": np.ldexp(np.rint(fraction * 256) / 256, exponent),
        "integers": product,
        "complex": (1j * complex_a.conj().T @ complex_b).ravel("F").view(float),
        "gelu": gelu(before),
        "dgelu": gradient,
        "bgrad": gradient.sum(axis=1),
        "bgradb": b[places(5, 4, 5)].sum(axis=0),
        "by_rows": np.maximum(a[:15].reshape(5, 3).T @ b[:20].reshape(5, 4) / 32, 0).ravel(),
        "geam": 2 * a[places(4, 3, 6)].T + b[places(3, 4, 7)] / 2,
        "axpy": changed(slice(9), lambda old: old + 2 * a[:18:2]),
        "scal": changed(slice(0, 27, 3), lambda old: 2 * old),
        "copy": a[8::-1],
        "swap": np.r_[c[9:18], c[:9], c[18:]],
        "reductions": [a[:18:2] @ b[:9], abs(a[:9]).sum(), 1 + abs(a[:9]).argmin()],
        "on_device": np.linalg.norm(a[:9]) * b[:9],
        "padded": np.zeros(9),
        "inverse_fft": 5 * np.fft.ifft(a[:20].view(complex).reshape(2, 5)).ravel().view(float),
        "in_place_fft": np.fft.rfft2(a[:18].reshape(3, 6)[:, :4]).ravel().view(float),
        "round_trip": 12 * a[:18].reshape(3, 6)[:, :4].ravel(),
    }


def test_right_calls_are_clean_and_compute_what_numpy_does():
    report = check_program([PROGRAM], flags=["-lcublas", "-lcublasLt", "-lcurand"])
    assert (report.verdict, report.findings) == ("clean", []), report
    printed = {
        name: np.array(numbers, float) for name, *numbers in map(str.split, report.stdout.splitlines())
    }
    for name, expected in expected_results().items():
        np.testing.assert_allclose(printed[name], np.ravel(expected, "F"), rtol=1e-5, atol=1e-5, err_msg=name)
    assert list(printed["random"]) == list(printed["random_host"])
    assert len({number for number in printed["random"] if 0 < number <= 1}) == 4


def test_faulty_calls_are_named_at_their_lines():
    marked = {
        n: found for n, line in enumerate(LINES, 1) if (found := re.search(r"; +// ([a-z-]+): (.*)", line))
    }
    report = check_program([PROGRAM], ["faults"])
    errors = {finding.line: finding for finding in report.findings if finding.severity == "error"}
    assert errors.keys() == marked.keys(), report
    for line, mark in marked.items():
        assert (errors[line].kind, mark[2] in errors[line].message) == (mark[1], True), report


def test_a_result_with_no_value_blames_the_product_first():
    first = check_program([PROGRAM], ["unwritten"]).findings[0]
    assert (first.kind, "Adds to nothing" in first.source, "beta" in first.hint) == (
        "uninitialized-read",
        True,
        True,
    )


def test_blocks_that_were_left_out_are_not_blamed():
    report = check_program([PROGRAM], ["kernel"], blocks=2)
    assert (report.verdict, report.findings) == ("clean", []), report


@pytest.mark.parametrize("name", ["cublasSsyrk", "cuFFT's advanced"])
def test_other_calls_are_unjudged_by_name(name):
    report = check_program([PROGRAM], [name])
    assert (report.verdict, f"uses {name}" in report.reason) == ("unjudged", True), report


def test_the_first_api_from_c(tmp_path):
    (tmp_path / "first.c").write_text("""#include <cublas.h>
        #include <nvToolsExt.h>
        int main() {
          float host[] = {1, 2, 3, 4}, *a, *c;
          cublasInit(), cublasAlloc(4, 4, (void**)&a), cublasAlloc(4, 4, (void**)&c);
          cublasSetMatrix(2, 2, 4, host, 2, a, 2);
          cublasSgemm('t', 'n', 2, 2, 2, 1, a, 2, a, 2, 0, c, 2);
          return cublasGetError() + cublasSasum(4, c, 1);
        }""")
    assert check_program([tmp_path / "first.c"]).program_exit_code == 5 + 11 + 11 + 25
