"""Benchmark results as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table

from halotile import plotting
from halotile.bench.model import Measured, Result


def _time(microseconds: float | None) -> str:
    return "" if microseconds is None else f"{microseconds:,.{1 if microseconds < 1000 else 0}f}"


def summary(result: Result) -> str:
    times = {"halotile": result.halotile, "floor": result.floor, "calls": result.calls, **result.peers}
    memory = "" if result.memory is None else f"; {result.memory / 1e6:,.1f} MB"
    return ", ".join(f"{name} {_time(time)}" for name, time in times.items() if time) + f" us{memory}"


def table(measured: Sequence[Measured]) -> Table:
    rendered = Table(
        box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, caption="Median microseconds a call."
    )
    rendered.add_column("row", no_wrap=True)
    for heading in ("floor", "halotile", "calls", "/floor", "best peer", "speed-up", "target"):
        rendered.add_column(heading, justify="right")
    for item in measured:
        result, target = item.result, item.row.target
        best, time = result.best_peer, result.judged(target)
        verdict = {True: "[green]met[/]", False: "[red]missed[/]", None: ""}[result.meets(target)]
        rendered.add_row(
            item.row.name,
            _time(result.floor),
            f"[bold]{_time(result.halotile)}[/]",
            _time(result.calls),
            f"{time / result.floor:.2f}" if result.floor else "",
            f"{best[0]} {_time(best[1])}" if best else "",
            f"{best[1] / time:.2f}" if best else "",
            f"{target or ''} {verdict}",
        )
    return rendered


def plot(measured: Sequence[Measured], title: str, path: Path) -> None:
    """Each contender's time over the floor, or over halotile's where a row has no floor."""
    figure = plotting.figure(9, 1.5 + 0.36 * len(measured))
    axes = figure.subplots()
    bases = [item.result.floor or item.result.halotile for item in measured]
    ours = [item.result.judged(item.row.target) / base for item, base in zip(measured, bases, strict=True)]
    peers = dict.fromkeys(name for item in measured for name in item.result.peers)
    for index, name in enumerate(peers):
        points = [
            (m.result.peers[name] / bases[i], i) for i, m in enumerate(measured) if name in m.result.peers
        ]
        axes.scatter(*zip(*points, strict=True), label=name, marker="sD^vPX<>"[index % 8], alpha=0.75)
    axes.scatter(ours, range(len(measured)), label="halotile", color="black", s=55, zorder=3)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(measured)), [item.row.name for item in measured])
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    axes.set(xlabel="time over the floor (lower is better)", title=title)
    figure.legend(loc="outside right upper", frameon=False)
    plotting.save(figure, path)
