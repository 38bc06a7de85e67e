"""The groups of rows, and the machine that they run on."""

import contextlib
import fnmatch
import importlib
import platform
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import halotile as ht
from halotile.bench import sequences
from halotile.bench.census.cases import RANKS, Case, cases
from halotile.bench.filters import census as filter_census
from halotile.bench.filters import table as filter_table
from halotile.bench.model import Row
from halotile.errors import ArgumentValueError, UnavailableError
from halotile.runtime import cuda, nvrtc

GROUPS = (
    "depthwise",
    "training",
    "sequences",
    "signal",
    "filters",
    "random",
    "elementwise",
    "schedules",
    "host",
    "jax",
    "candidates",
    "check",
    "census",
    "filter-census",
)
_PACKAGES = (
    "numpy", "scipy", "torch", "cupy-cuda13x", "cupy-cuda12x", "causal-conv1d", "fla-core", "jax",
    "torchaudio", "opencv-python", "opencv-python-headless",
)  # fmt: skip


def select(
    group: str | None, names: Sequence[str], seed: int = 0, with_peers: bool = True
) -> list[tuple[str, Row]]:
    """All but the census's rows, which have two times each and are judged together."""
    if group is not None and group not in GROUPS:
        raise ArgumentValueError(f"there is no group {group!r}; choose from {', '.join(GROUPS)}")
    rows = [
        (name, row)
        for name in ([group] if group else GROUPS)
        if name != "census"
        for row in _rows(name, seed, with_peers)
    ]
    known = [row.name for _, row in rows]
    if group in (None, "census"):
        known += [case.name for rank in RANKS for case in cases(0, rank)]
    for name in names:
        if name not in ("gpu", "cpu") and not fnmatch.filter(known, name):
            raise ArgumentValueError(f"there is no row {name!r}; choose from gpu, cpu, {', '.join(known)}")
    return [(group, row) for group, row in rows if not names or row.device in names or _is_named(row, names)]


def _rows(group: str, seed: int, with_peers: bool) -> Iterable[Row]:
    if group == "sequences":
        return sequences.rows(with_peers)
    if group == "filters":
        return filter_table.rows(with_peers)
    if group == "filter-census":
        return filter_census.rows(seed, with_peers)
    return list(importlib.import_module(f"halotile.bench.{group}").rows())


def select_census(
    group: str | None, names: Sequence[str], seed: int | None, ranks: Sequence[int] = ()
) -> list[Case]:
    """With no ranks: the rows of rank 1, any that is named, and if all groups run, every real layer."""
    if group not in (None, "census"):
        if ranks or (seed is not None and group != "filter-census"):
            raise ArgumentValueError(
                f"--seed is for the groups census and filter-census, and --rank for census; not for {group!r}"
            )
        return []

    def is_selected(case: Case) -> bool:
        is_usual = bool(ranks) or case.layer.rank == 1 or (group is None and not case.is_drawn)
        return _is_named(case, names) or (is_usual and (not names or case.device in names))

    selected = [
        case for rank in sorted({*ranks} or RANKS) for case in cases(seed or 0, rank) if is_selected(case)
    ]
    if ranks and group and not selected:
        raise ArgumentValueError(f"no row of that rank is named {' or '.join(names)}; leave --rank out")
    return selected


def _is_named(row: Row | Case, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatch(row.name, pattern) for pattern in patterns)


def why_no_gpu_rows() -> str | None:
    try:
        cuda.get_device(0)
        nvrtc.compiler()
    except UnavailableError as error:
        return str(error)
    with contextlib.suppress(ImportError):
        import torch

        if torch.cuda.is_available():
            return None
    return "they are timed through PyTorch: install a CUDA build of torch"


def cpu_name() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.machine()


def machine(with_gpu: bool) -> dict[str, str]:
    facts = {"cpu": f"{cpu_name()}, {ht.get_num_threads()} threads", "halotile": ht.__version__}
    if with_gpu:
        facts = {
            "gpu": cuda.get_device(0).gpu.name,
            **facts,
            "nvrtc": "{}.{}".format(*nvrtc.compiler().version),
        }
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    return facts
