"""The candidates that the tile kernels give: each core, on the tiling that is estimated to be quickest."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.ops.common.indexing import ceil_div, evenly
from halotile.ops.filters import gpu_costs
from halotile.ops.filters.gpu_arguments import FOLDER, Job
from halotile.ops.filters.gpu_cores import MOST_TERMS, Core
from halotile.ops.filters.gpu_dense_cores import Ordered, Stencil, Wide
from halotile.ops.filters.gpu_layouts import COLUMNS, PLANES, ROWS, TILE_AXES, Layout, layouts
from halotile.ops.filters.gpu_separable_cores import Down, Separable
from halotile.ops.filters.gpu_tiling import TALL_ROWS, WIDE_RUNS, Tiling, Triple
from halotile.ops.filters.problem import Problem
from halotile.runtime.device import Launch
from halotile.runtime.gpus import MAX_GRID, Gpu
from halotile.runtime.plans import NULL, PREFERRED, Candidate, Plan
from halotile.runtime.sources import asserting, packaged_kernel

_THREADS, _PLANES = (64, 128, 192, 256, 384), (1, 2, 4, 8)
_SLABS_TRIED, _SURELY_FITTING_ROWS = 3, 128


class Option(NamedTuple):
    microseconds: float
    core: Core
    tiling: Tiling


def candidates(plan: Plan, job: Job) -> list[Candidate]:
    p = job.problem
    filters = tuple(replace(own, at=NULL, values=None) for own in p.filters)
    outline = replace(job, problem=replace(p, x_at=NULL, y_at=NULL, filters=filters))
    return [
        Candidate(f"filter_{own.core.name}", own.microseconds, partial(_add, plan, p, own))
        for own in _quickest(plan.gpu, outline, bool(PREFERRED.get()))
    ]


@lru_cache(maxsize=1024)
def _quickest(gpu: Gpu, job: Job, wants_every_core: bool) -> list[Option]:
    """For each core. The search takes milliseconds, and serves any taps of one shape."""
    best: dict[str, Option] = {}
    for option in sorted(options(gpu, job, wants_every_core), key=lambda option: option.microseconds):
        best.setdefault(option.core.name, option)
    return list(best.values())


def options(gpu: Gpu, job: Job, wants_every_core: bool) -> Iterator[Option]:
    for core in (core for layout in layouts(job) for core in _cores(layout, wants_every_core)):
        for extents in sorted(set(_extents(core))):
            tilings = (core.tiling(extents, slab) for slab in core.slabs())
            able = (
                own for own in tilings if own.shared <= gpu.shared_per_block and own.blocks <= MAX_GRID[0]
            )
            for tiling in itertools.islice(able, _SLABS_TRIED):
                yield Option(gpu_costs.microseconds(gpu, core, tiling), core, tiling)


def _cores(layout: Layout, wants_every_core: bool) -> list[Core]:
    job, sums = layout.job, len(layout.job.problem.filters)
    is_flat = layout.taps[PLANES] == layout.outer_taps == 1 and job.taps <= MOST_TERMS**sums
    if sums > 1:
        return [Separable(layout)] if is_flat and set(job.tap_order) == {COLUMNS, ROWS} else []
    if job.is_ordered:
        has_tile_axes = all(axis in TILE_AXES for axis in job.tap_order)
        return [Ordered(layout)] if has_tile_axes and not job.drops_padding else []
    stencil = Stencil(layout)
    found: list[Core] = [stencil] if stencil.is_able else []
    if is_flat and layout.taps[COLUMNS] == 1 and layout.channels == 1 and not layout.lead:
        found.append(Down(layout))
    # Those two are never the slower, if their items have rows to fill and their boxes fit.
    suits_tall_items = layout.outputs[ROWS] >= TALL_ROWS and layout.taps[ROWS] <= _SURELY_FITTING_ROWS
    if found and suits_tall_items and not wants_every_core:
        return found
    return [*found, Wide(layout)]


def _extents(core: Core) -> Iterator[Triple]:
    layout, (item_columns, item_rows) = core.layout, core.item
    all_rows = ceil_div(layout.outputs[ROWS], item_rows)
    for runs, threads in itertools.product(core.widths(), _THREADS):
        columns = runs * layout.run
        lines = threads * core.items_a_thread // (columns // item_columns)  # Of items.
        if not lines or threads > core.most_threads:
            continue
        # Planes are worth stacking if they share samples, or if each has too few rows for the threads.
        for planes in {*(_PLANES if layout.taps[PLANES] > 1 else [1]), max(lines // all_rows, 1)}:
            if planes <= lines:
                planes = evenly(layout.outputs[PLANES], planes)
                yield columns, evenly(all_rows, lines // planes) * item_rows, planes


def _add(plan: Plan, p: Problem, option: Option) -> None:
    assert plan.gpu
    _, core, tiling = option
    job = replace(core.layout.job, problem=p)
    kernel = packaged_kernel(
        f"{FOLDER}/{core.name}.cuh",
        f"filter_{core.name}",
        job.types,
        *core.template_arguments(tiling),
        core.registers(tiling),
    )
    kernel = asserting(kernel, {"halotile::WIDE_RUNS": WIDE_RUNS, "halotile::TALL_ROWS": TALL_ROWS})
    pointers, filtering = job.arguments(plan, _host_taps(job))
    constants = filtering, tiling.struct(plan.gpu), *core.constants(tiling)
    grid, block = (tiling.blocks, 1, 1), (tiling.threads, 1, 1)
    plan.add(Launch(kernel, grid, block, len(pointers), constants, tiling.shared), *pointers)


def _host_taps(job: Job) -> NDArray[Any] | None:
    """Of two filters: those of the rows, and then those of the columns."""
    filters = job.problem.filters
    if len(filters) == 1:
        return filters[0].values
    in_callers_order = sorted(filters, key=lambda own: own.axes)
    taps = {axis: own.values for axis, own in zip(job.tap_order, in_callers_order, strict=True)}
    return np.concatenate([np.asarray(taps[axis]).ravel() for axis in (ROWS, COLUMNS)])
