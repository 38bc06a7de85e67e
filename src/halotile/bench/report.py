"""Benchmark results as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from halotile import plotting
from halotile.bench.model import Measured, Result, Target


def _is_in_seconds(target: Target | None) -> bool:
    return target is not None and target.against == "seconds"


def _time(microseconds: float | None, target: Target | None) -> str:
    """In the unit of the row's target. Only seconds are marked."""
    if microseconds is None:
        return ""
    if _is_in_seconds(target):
        return f"{microseconds / 1e6:,.2f} s"
    return f"{microseconds:,.{1 if microseconds < 1000 else 0}f}"


def summary(result: Result, target: Target | None = None) -> str:
    times = {"halotile": result.halotile, "floor": result.floor, "calls": result.calls, **result.peers}
    listed = ", ".join(f"{name} {_time(time, target)}" for name, time in times.items() if time)
    unit = "" if _is_in_seconds(target) else " us"
    memory = "" if result.memory is None else f"; {result.memory / 1e6:,.1f} MB"
    return listed + unit + memory


def _cells(item: Measured) -> dict[str, Text]:
    """By their columns' headings."""
    result, target = item.result, item.row.target
    best, time = result.best_peer, result.judged(target)
    verdict = {True: (" met", "green"), False: (" missed", "red"), None: ("", "")}[result.meets(target)]
    return {
        "row": Text(item.row.name),
        "floor": Text(_time(result.floor, target)),
        "halotile": Text(_time(result.halotile, target), "bold"),
        "calls": Text(_time(result.calls, target)),
        "/floor": Text(f"{time / result.floor:.2f}" if result.floor else ""),
        "extra MB": Text("" if result.memory is None else f"{result.memory / 1e6:,.1f}"),
        "best peer": Text(f"{best[0]} {_time(best[1], target)}" if best else ""),
        "speed-up": Text(f"{best[1] / time:.2f}" if best else ""),
        "target": Text.assemble(str(target or ""), verdict),
    }


def print_table(measured: Sequence[Measured], console: Console) -> None:
    """Nothing is ever cut off: on a narrow console cells wrap between words, and then the table overhangs."""
    if not measured:
        return
    rows = [_cells(item) for item in measured]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    columns = {heading: [heading, *(row[heading].plain for row in rows)] for heading in headings}
    widths = {heading: max(map(len, cells)) for heading, cells in columns.items()}
    for heading in ("target", "best peer"):
        excess = sum(widths.values()) + len(widths) - 1 - console.width
        if excess > 0 and heading in columns:
            longest_word = max(len(word) for cell in columns[heading] for word in cell.split())
            widths[heading] = max(widths[heading] - excess, longest_word)

    # Left to choose the widths, rich would fit the console by cutting digits off.
    table = Table(
        box=box.SIMPLE_HEAD, padding=0, show_edge=False, width=sum(widths.values()) + len(widths) - 1
    )
    for heading, width in widths.items():
        table.add_column(heading, justify="left" if heading == "row" else "right", width=width)
    for row in rows:
        table.add_row(*(row[heading] for heading in headings))
    console.print("", table, "", crop=False)
    if not all(_is_in_seconds(item.row.target) for item in measured):
        console.print("Times with no unit are median microseconds a call.")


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
