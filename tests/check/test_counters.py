"""The counts of sectors and of passes are those that Nsight Compute gave on an H100."""

import importlib
from pathlib import Path

from halotile.check.compiling import nvcc


def test_counts_agree_with_the_record(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    tool = importlib.import_module("nsight_compare")
    ptx, recorded = tool.compile_kernels(tmp_path, str(nvcc.toolkit().nvcc)), tool.read_record()
    assert {name: tool.count_on_cpu(ptx, name) for name in recorded} == recorded
