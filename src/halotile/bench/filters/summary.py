"""The means and the worst rows of the census of filters, as text and as JSON."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from halotile.bench.census.report import figure_text
from halotile.bench.census.summary import Figure, at_least, at_most
from halotile.bench.filters.measuring import Filtered
from halotile.bench.model import Measured, Row

_WORST_SHOWN = 4
_PEERS = {"gpu": "CuPy", "cpu": "SciPy"}


class Summary(NamedTuple):
    device: str
    rows: int
    figures: list[Figure]
    too_slow: list[str]  # Rows that miss their target, or that have no peer to show otherwise.
    worst: list[str]  # Those with the least speed-ups, then those furthest from the floor.


def summaries(measured: Sequence[Measured]) -> list[Summary]:
    by_device = {device: [m for m in measured if m.row.device == device] for device in _PEERS}
    return [_summary(device, own) for device, own in by_device.items() if own]


def _results(measured: Sequence[Measured]) -> dict[str, tuple[Row, Filtered]]:
    return {m.row.name: (m.row, m.result) for m in measured if isinstance(m.result, Filtered)}


def _summary(device: str, measured: Sequence[Measured]) -> Summary:
    results = {name: result for name, (_, result) in _results(measured).items()}
    speed_ups = {name: result.speed_up for name, result in results.items() if result.speed_up}
    over_floor = {name: result.over_floor for name, result in results.items() if result.floor}
    scratch = {name: result.scratch / result.input_bytes for name, result in results.items()}
    slowest = sorted(speed_ups, key=lambda name: speed_ups[name])[:_WORST_SHOWN]
    furthest = sorted(over_floor, key=lambda name: -over_floor[name])[:_WORST_SHOWN]
    largest, target = max(scratch, key=lambda name: scratch[name]), measured[0].row.target
    assert target

    figures = []
    if speed_ups:
        figures.append(at_least("mean speed-up", statistics.geometric_mean(speed_ups.values()), None))
        figures.append(at_least("least speed-up", speed_ups[slowest[0]], target.ratio, slowest[0]))
    if over_floor:
        figures.append(at_most("mean over the floor", statistics.geometric_mean(over_floor.values()), None))
        figures.append(at_most("worst over the floor", over_floor[furthest[0]], None, furthest[0]))
    if device == "gpu":
        figures.append(at_most("most scratch memory over the inputs", scratch[largest], None, largest))
    too_slow = [name for name, result in results.items() if not result.meets(target)]
    return Summary(device, len(results), figures, too_slow, list(dict.fromkeys(slowest + furthest)))


def text(seed: int, measured: Sequence[Measured]) -> str:
    lines, results = [], _results(measured)
    for summary in summaries(measured):
        lines += [
            "",
            f"The filters of seed {seed} on the {summary.device.upper()}, beside {_PEERS[summary.device]}",
        ]
        lines += [f"  {figure_text(figure)}" for figure in summary.figures]
        lines.append(f"  rows not shown to meet their target: {len(summary.too_slow)} of {summary.rows}")
        if summary.worst:
            lines.append("  the worst rows:")
        for name in summary.worst:
            lines += _worst_lines(*results[name])
    return "\n".join(lines)


def _worst_lines(row: Row, result: Filtered) -> list[str]:
    facts = [f"speed-up {result.speed_up:.2f}"] if result.speed_up else []
    if result.floor:
        facts.append(f"{result.over_floor:.2f} times the floor")
    launched = dict.fromkeys(result.kernels or result.chosen)
    return [f"    {row.name}, {row.description}: {'; '.join(facts)}", *(f"      {name}" for name in launched)]


def as_json(seed: int, measured: Sequence[Measured]) -> dict[str, Any]:
    totals = [
        {**summary._asdict(), "figures": [figure._asdict() for figure in summary.figures]}
        for summary in summaries(measured)
    ]
    return {"seed": seed, "summaries": totals}
