"""``halotile bench``."""

import importlib.util
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from halotile import plotting
from halotile.bench import compiling, report, signal, suite
from halotile.bench.census import measuring
from halotile.bench.census import report as census_report
from halotile.bench.census.cases import Case
from halotile.bench.census.measuring import Outcome
from halotile.bench.filters import summary as filter_summary
from halotile.bench.model import Measured, Row, WrongResultError
from halotile.errors import HalotileError, UnavailableError
from halotile.runtime import cuda

_FEW_REHEARSALS = 4  # These compile in less time than it takes to start workers.


def bench(
    group: Annotated[
        str | None, typer.Argument(help=f"One of {', '.join(suite.GROUPS)}. All by default.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(help="A row's name, a pattern such as '*-last', 'gpu' or 'cpu'. May be repeated."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Also draw the results into this image.")] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Draws the rows of either census. 0 by default.")
    ] = None,
    rank: Annotated[
        list[int] | None,
        typer.Option(
            min=1, max=3, help="Takes the census in 1-D (the default), 2-D or 3-D. May be repeated."
        ),
    ] = None,
    peers: Annotated[
        bool, typer.Option(help="Whether sequences, filters and the censuses time peers too.")
    ] = True,
) -> None:
    """Check, then time, halotile, the floor and every installed peer."""
    progress = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    rows = suite.select(group, only or [], seed or 0, peers)
    cases = suite.select_census(group, only or [], seed, rank or [])
    if plot:
        plotting.check_target(plot)
    with_gpu = "gpu" in [row.device for _, row in rows] + [case.device for case in cases]
    if with_gpu and (reason := suite.why_no_gpu_rows()):
        with_gpu = False
        rows = [(name, row) for name, row in rows if row.device == "cpu"]
        cases = [case for case in cases if case.device == "cpu"]
        if not rows and not cases:
            raise UnavailableError(f"the GPU rows can't run: {reason}")
        progress.print(f"Skipping the GPU rows: {reason}")
    if cases and not importlib.util.find_spec("torch"):
        if not rows:
            raise UnavailableError("the census is checked and timed against PyTorch: install torch")
        progress.print("Skipping the census: it needs torch")
        cases = []

    machine = suite.machine(with_gpu)
    (measured, failures), outcomes = _measure(rows, progress), _take_census(cases, peers, progress)
    drawn_filters = [m for m in measured if m.group == "filter-census"]
    if as_json:
        figures: dict[str, object] = {
            "machine": machine,
            "unit": "us",
            "rows": [m.as_json() for m in measured],
        }
        if outcomes:
            figures["census"] = census_report.as_json(seed or 0, outcomes)
            progress.print(census_report.text(seed or 0, outcomes))
        if drawn_filters:
            figures["filter_census"] = filter_summary.as_json(seed or 0, drawn_filters)
            progress.print(filter_summary.text(seed or 0, drawn_filters))
        print(json.dumps(figures, indent=1))
    else:
        _print_table(measured, machine)
        if drawn_filters:
            print(filter_summary.text(seed or 0, drawn_filters))
        if outcomes:
            print(census_report.text(seed or 0, outcomes))
    if plot and measured:
        (signal.plot if group == "signal" else report.plot)(
            measured, machine.get("gpu", machine["cpu"]), plot
        )
    elif plot and any(outcome.times for outcome in outcomes):
        census_report.plot(outcomes, machine, plot)
    failures += [f"{o.case.name} ({o.case.layer}): {o.failure}" for o in outcomes if o.failure]
    if failures:
        raise WrongResultError("\n  ".join([f"{len(failures)} of the rows failed:", *failures]))


def _measure(rows: Sequence[tuple[str, Row]], progress: Console) -> tuple[list[Measured], list[str]]:
    """The rows that were timed, and a line for each that failed."""
    if len(rehearsals := [row.rehearse for _, row in rows if row.rehearse]) > _FEW_REHEARSALS:
        progress.print("Compiling the filters' kernels")
        compiling.rehearse_all(rehearsals)
    measured, failures = [], []
    for index, (name, row) in enumerate(rows, 1):
        progress.print(f"[{index}/{len(rows)}] {row.name}: {row.description}")
        try:
            measured.append(Measured(name, row, row.measure()))
        except UnavailableError as error:
            if len(rows) == 1:
                raise
            progress.print(f"    skipped: {error}")
        except HalotileError as error:
            failures.append(f"{row.name} ({row.description}): {error}")
            progress.print(f"    failed: {error}")
        else:
            progress.print(f"    {report.summary(measured[-1].result, row.target)}")
    return measured, failures


def _take_census(cases: Sequence[Case], with_peers: bool, progress: Console) -> list[Outcome]:
    start = time.perf_counter()
    if layers := [case.layer for case in cases if case.device == "gpu"]:
        progress.print("Compiling the census's kernels")
        units = measuring.compile_ahead(layers, cuda.get_device(0).gpu)
        progress.print(f"    {units} ready after {time.perf_counter() - start:.0f} s")
    outcomes = []
    for index, case in enumerate(cases, 1):
        progress.print(f"[{index}/{len(cases)}] {case.name}: {case.layer}")
        outcomes.append(measuring.measure(case, with_peers))
        progress.print(
            f"    {census_report.progress(outcomes[-1])}; {time.perf_counter() - start:.1f} s so far"
        )
    return outcomes


def _print_table(measured: Sequence[Measured], machine: dict[str, str]) -> None:
    console = Console(highlight=False)
    console.print("; ".join(f"{name} {value}" for name, value in machine.items()), markup=False)
    report.print_table(measured, console)
    missing = {peer for m in measured for peer, why in m.result.skipped.items() if why == "not installed"}
    for item in measured:
        for peer, why in item.result.skipped.items():
            if peer not in missing:
                console.print(f"{item.row.name}: {peer} was skipped: {why}", markup=False)
    if missing:
        console.print(f"Peers not installed: {', '.join(sorted(missing))}")
