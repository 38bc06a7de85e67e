"""The census's results as text, as JSON and as a plot."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from halotile import plotting
from halotile.bench.census.cases import WORKS, Work, targets
from halotile.bench.census.measuring import Outcome, Timed
from halotile.bench.census.summary import Figure, Summary, summaries

_WORST_SHOWN = 4


def progress(outcome: Outcome) -> str:
    """All of a row's figures, so that a run that is cut short loses none."""
    lines = []
    for work, timed in outcome.times.items():
        facts = [f"{work} {timed.halotile:,.1f} us", f"{timed.over_floor:.2f} times the floor"]
        if target := outcome.case.own_target(work):
            facts.append(f"target {target:g} {'met' if timed.over_floor <= target else 'missed'}")
        if timed.best_peer:
            facts += [f"torch {timed.best_peer[1]:,.0f}", f"speed-up {timed.speed_up:.2f}"]
        if timed.scratch:
            facts.append(f"scratch {timed.scratch / 1e6:,.1f} MB")
        if timed.chosen:
            facts.append(f"by {' + '.join(timed.chosen)}")
        lines.append(", ".join(facts))
    return outcome.failure or "\n    ".join(lines)


def text(seed: int, outcomes: Sequence[Outcome]) -> str:
    lines = [f"The census of seed {seed}. Times are median microseconds a call.", "", *_table(outcomes)]
    by_name = {outcome.case.name: outcome for outcome in outcomes}
    for summary in summaries(outcomes):
        lines += ["", *_summary_lines(summary)]
        for name in summary.worst[:_WORST_SHOWN]:
            lines += _worst_lines(summary, by_name[name])
    skipped = [
        f"{outcome.case.name}, {work}: {peer} was skipped: {why}"
        for outcome in outcomes
        for work, timed in outcome.times.items()
        for peer, why in timed.skipped.items()
    ]
    return "\n".join([*lines, "", *skipped]).rstrip()


def _table(outcomes: Sequence[Outcome]) -> list[str]:
    rows = [["row", "B, L, D, K and form"]]
    for work in WORKS:
        rows[0] += [work, "/floor", "target", "torch", "speed-up"]
    for outcome in outcomes:
        cells = [outcome.case.name, str(outcome.case.layer)]
        for work in WORKS:
            cells += _cells(outcome, work) if outcome.times else ["failed", "", "", "", ""]
        rows.append(cells)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'<' if column < 2 else '>'}{width}" for column, width in enumerate(widths)]
    return [" ".join(map(format, row, formats)).rstrip() for row in rows]


def _cells(outcome: Outcome, work: Work) -> list[str]:
    timed, target = outcome.times[work], outcome.case.own_target(work)
    torch = [f"{timed.best_peer[1]:,.0f}", f"{timed.speed_up:.2f}"] if timed.best_peer else ["", ""]
    return [f"{timed.halotile:,.1f}", f"{timed.over_floor:.2f}", f"{target:g}" if target else "", *torch]


def _summary_lines(summary: Summary) -> list[str]:
    work, device = summary.work.capitalize(), summary.device.upper()
    lines = [f"{work} in {summary.rank}-D on the {device}, beside {_peer_title(summary)}"]
    lines += [f"  {figure_text(figure)}" for figure in summary.figures]
    if summary.own_targets:
        missed = [figure for figure in summary.own_targets if not figure.met]
        lines.append(f"  rows that miss a target of their own: {len(missed)} of {len(summary.own_targets)}")
        lines += [f"    {figure_text(figure)}" for figure in missed]
    least = targets(summary.rank, summary.device, summary.work).least_speed_up
    lines.append(
        f"  rows not shown to have a speed-up of {least:g}: {len(summary.too_slow)} of {summary.rows}"
    )
    return [*lines, "  the worst rows:"]


def _peer_title(summary: Summary) -> str:
    return "torch's best" if (summary.rank, summary.device) == (1, "cpu") else f"F.conv{summary.rank}d"


def figure_text(figure: Figure) -> str:
    row = f" ({figure.row})" if figure.row else ""
    verdict = f"; target {figure.target:g}, {'met' if figure.met else 'missed'}" if figure.target else ""
    return f"{figure.name}: {figure.value:.2f}{row}{verdict}"


def _worst_lines(summary: Summary, outcome: Outcome) -> list[str]:
    case, timed = outcome.case, outcome.times[summary.work]
    facts = [f"{timed.over_floor:.2f} times the floor"]
    if timed.speed_up:
        facts.append(f"speed-up {timed.speed_up:.2f}")
    if summary.work == "training":
        outputs = timed.scratch / case.layer.output_bytes
        facts.append(f"backward's scratch {timed.scratch / 1e6:,.1f} MB, {outputs:.2f} outputs")
    launched = timed.kernels or timed.chosen
    return [f"    {case.name}, {case.layer}: {'; '.join(facts)}", *(f"      {name}" for name in launched)]


def as_json(seed: int, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    rows = [
        {
            **outcome.case._asdict(),
            "layer": outcome.case.layer._asdict(),
            "description": str(outcome.case.layer),
            "failure": outcome.failure,
            **{work: _timed_as_json(timed) for work, timed in outcome.times.items()},
        }
        for outcome in outcomes
    ]
    totals = [
        {
            **summary._asdict(),
            "figures": [figure._asdict() for figure in summary.figures],
            "own_targets": [figure._asdict() for figure in summary.own_targets],
        }
        for summary in summaries(outcomes)
    ]
    return {"seed": seed, "rows": rows, "summaries": totals}


def _timed_as_json(timed: Timed) -> dict[str, Any]:
    measured = {name: value for name, value in asdict(timed).items() if value is not None}
    return {**measured, "over_floor": timed.over_floor, "speed_up": timed.speed_up}


def plot(outcomes: Sequence[Outcome], machine: dict[str, str], path: Path) -> None:
    """A panel for each summary, with the layers in the order of halotile's time over the floor."""
    panels = summaries(outcomes)
    rows = len(panels) // len(WORKS)
    figure = plotting.figure(10, 4 * rows)
    grid = figure.subplots(rows, len(WORKS), sharey="row", squeeze=False)
    for axes, summary in zip(grid.flat, panels, strict=True):
        times = [o.times[summary.work] for o in outcomes if o.case.name in summary.worst]
        times.sort(key=lambda timed: timed.over_floor)
        ours = [timed.over_floor for timed in times]
        theirs = [timed.over_floor * (timed.speed_up or float("nan")) for timed in times]
        places = range(1, len(times) + 1)
        axes.axhline(1, color="grey", linewidth=1)
        axes.vlines(places, ours, theirs, color="lightgrey", linewidth=1)
        axes.scatter(
            places, theirs, label=_peer_title(summary), color="tab:orange", marker="s", s=16, zorder=3
        )
        axes.scatter(places, ours, label="halotile", color="black", s=18, zorder=4)
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(axis="y", alpha=0.3)
        axes.set(title=f"{summary.work.capitalize()}, {summary.rank}-D: {machine[summary.device]}", xticks=[])
        axes.title.set_fontsize("medium")
        axes.set_xlabel(f"{len(times)} layers, sorted by halotile's result")
    for axes in grid[:, 0]:
        axes.set_ylabel("time over the floor (lower is better)")
        axes.set_ylim(top=2 * axes.get_ylim()[1])  # Room for the legend.
        axes.legend(loc="upper left", ncols=2, frameon=False)
    plotting.save(figure, path)
