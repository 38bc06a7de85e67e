"""Check a faulty torch extension and its corrected twin, with no GPU and no torch."""

from pathlib import Path

import numpy as np

import halotile as ht

HERE = Path(__file__).parent


def check(file: str, channels: int) -> tuple[ht.check.Report, np.ndarray]:
    """The report, and what the result should be."""
    rng = np.random.default_rng(0)
    shapes = (2, 20, channels), (3, channels), (channels,)
    u, weight, bias = (rng.standard_normal(shape).astype(np.float16) for shape in shapes)
    report = ht.check.run_function(HERE / file, "conv1d_cuda_half", [u, weight, bias, 1])
    return report, ht.depthwise_conv1d(u, weight.T, bias, padding=1, layout="BLD")


if __name__ == "__main__":
    print(str(check("faulty.cu", 16)[0]).replace(f"{HERE}/", ""))
    for channels in (16, 7):
        report, expected = check("corrected.cu", channels)
        error = np.abs(report.result - expected).max()
        print(f"\ncorrected.cu, D = {channels}: {report.verdict}, {error:g} from ht.depthwise_conv1d")
