"""``halotile bench``."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from halotile import plotting
from halotile.bench import report, signal, suite
from halotile.bench.model import Measured
from halotile.errors import UnavailableError


def bench(
    group: Annotated[
        str | None, typer.Argument(help=f"One of {', '.join(suite.GROUPS)}. All by default.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="A row's name, 'gpu' or 'cpu'. May be repeated.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Also draw the results into this image.")] = None,
) -> None:
    """Check, then time, halotile, the floor and every installed peer."""
    progress = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    rows = suite.select(group, only or [])
    if plot:
        plotting.check_target(plot)
    if any(row.device == "gpu" for _, row in rows) and (reason := suite.why_no_gpu_rows()):
        rows = [(name, row) for name, row in rows if row.device == "cpu"]
        if not rows:
            raise UnavailableError(f"the GPU rows can't run: {reason}")
        progress.print(f"Skipping the GPU rows: {reason}")

    measured = []
    for index, (name, row) in enumerate(rows, 1):
        progress.print(f"[{index}/{len(rows)}] {row.name}: {row.description}")
        try:
            measured.append(Measured(name, row, row.measure()))
        except UnavailableError as error:
            if len(rows) == 1:
                raise
            progress.print(f"    skipped: {error}")
            continue
        progress.print(f"    {report.summary(measured[-1].result, row.target)}")

    machine = suite.machine(with_gpu=any(row.device == "gpu" for _, row in rows))
    if as_json:
        print(
            json.dumps({"machine": machine, "unit": "us", "rows": [m.as_json() for m in measured]}, indent=1)
        )
    else:
        console = Console(highlight=False)
        console.print("; ".join(f"{name} {value}" for name, value in machine.items()), markup=False)
        report.print_table(measured, console)
        missing = {peer for m in measured for peer, why in m.result.skipped.items() if why == "not installed"}
        if missing:
            console.print(f"Peers not installed: {', '.join(sorted(missing))}")
    if plot:
        (signal.plot if group == "signal" else report.plot)(
            measured, machine.get("gpu", machine["cpu"]), plot
        )
