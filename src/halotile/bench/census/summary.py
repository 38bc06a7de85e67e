"""The census's means and worst cases, against their targets."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from halotile.bench.census.cases import WORKS, Case, Device, Work, targets
from halotile.bench.census.measuring import Outcome, Timed


class Figure(NamedTuple):
    name: str
    value: float
    target: float | None
    met: bool | None
    row: str | None = None  # The row that sets it.


class Summary(NamedTuple):
    rank: int
    device: Device
    work: Work
    rows: int
    figures: list[Figure]
    own_targets: list[Figure]  # For the rows that have them.
    too_slow: list[str]  # Rows that fall short of the least speed-up, or that have no peer to show otherwise.
    worst: list[str]  # All rows, the worst first: over the floor or against torch, as the targets are.


def summaries(outcomes: Sequence[Outcome]) -> list[Summary]:
    """One for each rank, device and work. Rows that failed have no times, and are left out."""
    groups: dict[tuple[int, Device], list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.times:
            groups.setdefault((outcome.case.layer.rank, outcome.case.device), []).append(outcome)
    return [
        _summary(rank, device, work, {outcome.case: outcome.times[work] for outcome in group})
        for (rank, device), group in groups.items()
        for work in WORKS
    ]


def _summary(rank: int, device: Device, work: Work, times: dict[Case, Timed]) -> Summary:
    wanted, figures = targets(rank, device, work), []
    over_floor = {case: timed.over_floor for case, timed in times.items()}
    speed_ups = {case: timed.speed_up for case, timed in times.items() if timed.speed_up}
    own_targets = [
        at_most("over the floor", over_floor[case], case.own_target(work), case.name)
        for case in times
        if case.own_targets
    ]

    if device == "gpu":
        if drawn := [ratio for case, ratio in over_floor.items() if case.is_drawn]:
            figures.append(
                at_most("mean over the floor", statistics.geometric_mean(drawn), wanted.mean_over_floor)
            )
        if ordinary := [case for case in times if not case.own_targets]:
            last = max(ordinary, key=lambda case: over_floor[case])
            figures.append(
                at_most("worst over the floor", over_floor[last], wanted.worst_over_floor, last.name)
            )
    if wanted.worst_over_floor or not speed_ups:
        worst = sorted(times, key=lambda case: -over_floor[case])
    else:
        worst = sorted(times, key=lambda case: speed_ups.get(case, 0))

    if drawn := [ratio for case, ratio in speed_ups.items() if case.is_drawn]:
        figures.append(at_least("mean speed-up", statistics.geometric_mean(drawn), wanted.mean_speed_up))
    if speed_ups:
        last = min(speed_ups, key=lambda case: speed_ups[case])
        figures.append(at_least("least speed-up", speed_ups[last], wanted.least_speed_up, last.name))
    too_slow = [case.name for case in times if speed_ups.get(case, 0) < wanted.least_speed_up]
    names = [case.name for case in worst]
    return Summary(rank, device, work, len(times), figures, own_targets, too_slow, names)


def at_most(name: str, value: float, target: float | None, row: str | None = None) -> Figure:
    return Figure(name, value, target, None if target is None else value <= target, row)


def at_least(name: str, value: float, target: float | None, row: str | None = None) -> Figure:
    return Figure(name, value, target, None if target is None else value >= target, row)
