"""run_function, on a judge's entry point and on torch extensions."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import halotile as ht
from halotile.check import Output, run_function

EXAMPLE = Path(__file__).parents[2] / "examples" / "half2_extension"
SOLVE = """__global__ void scale(const float* x, float* y, float by, int n) { if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] * by; }
extern "C" int solve(const float* x, float* y, float by, int n) { scale<<<1, 4>>>(x, y, by, n); puts("said"); return n; }
int main() { return 1; }"""
EXTENSION = """#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
template <typename T> __global__ void copy(const T* x, torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits> y, double by) {
  T value = x[blockIdx.x * blockDim.x + threadIdx.x];
  value += value * T(by);
  y[blockIdx.x][threadIdx.x] = value;
}
std::tuple<at::Tensor, std::vector<at::Tensor>> f(const torch::Tensor& x, c10::optional<at::Tensor> by, at::IntArrayRef shape, std::string how) {
  TORCH_CHECK(how != "throw", "asked for ", x.sizes());
  auto turned = x.t().contiguous();
  auto y = torch::empty(shape, x.options());
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "f", [&] {
    copy<<<turned.size(0), turned.size(-1), 0, at::cuda::getCurrentCUDAStream()>>>(
        turned.data_ptr<scalar_t>(), y.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), by ? by->item<double>() : 1);
  });
  return {how == "part" ? y.slice(1, 0, x.size(0)) : y, {torch::full({2}, 7, torch::dtype(torch::kInt32).device(torch::kCUDA))}};
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("f", &f, py::arg("x")); }"""


def test_solve_changes_its_arguments_in_place():
    x, y = np.arange(5, dtype=np.float32), np.full(5, np.nan, np.float32)
    report = run_function(SOLVE, "solve", [x, Output(y), 2, 5])
    assert (report.result, report.stdout, y[:4].tolist()) == (5, "said\n", [0, 2, 4, 6])
    assert [(f.kind, f.line, f.element) for f in report.findings] == [("unwritten-output", 2, 4)]


@pytest.mark.parametrize(
    ("args", "words"), [([1], "takes 4 arguments"), ([np.zeros(3), None, 1, 1], "points at float32")]
)
def test_arguments_are_checked(args, words):
    with pytest.raises(TypeError, match=words):
        run_function(SOLVE, "solve", args)


def test_extension_with_views_options_and_dispatch():
    x = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    report = run_function(EXTENSION, "f", [x, np.array([2.0]), (3, 4), "part"])
    y, (sevens,) = report.result
    assert (report.findings, y.dtype, sevens.tolist()) == ([], x.dtype, [7, 7])
    assert (y == 3 * x.T).all()


def test_returned_tensor_must_be_written_in_full():
    (finding,) = run_function(EXTENSION, "f", [np.ones((2, 3), np.float16), None, [3, 4], "all"]).findings
    assert (finding.kind, finding.line) == ("unwritten-output", 11)
    assert "6 of 12 elements" in finding.message


def test_exception_is_unjudged():
    with pytest.raises(ht.UnjudgedError, match=r"asked for \[2, 3\]"):
        run_function(EXTENSION, "f", [np.ones((2, 3)), None, [3, 2], "throw"])


def test_example_gives_its_stored_report():
    done = subprocess.run(
        [sys.executable, EXAMPLE / "check_both.py"], capture_output=True, text=True, check=True
    )
    assert done.stdout == (EXAMPLE / "report.txt").read_text()
    assert done.stdout.count("clean, 0 from ht.depthwise_conv1d") == 2
