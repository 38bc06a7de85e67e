"""Instructions that are issued to a warp for only some of its lanes."""

import math
from collections.abc import Iterator

import numpy as np

from halotile.check.catalog import Catalog
from halotile.check.costs.cost import Cost
from halotile.check.costs.readings import MANY_WARPS, SCHEDULERS, Readings
from halotile.check.launches import Call
from halotile.runtime.gpus import WARP

_LEAST_RATIO = 1.7  # Below this lie the guards at the edges of an awkward size.
_LEAST_SHARE = 0.2  # Of all instructions.
_SHORT = 24  # Instructions. So many for one lane only store or publish what the warp has worked out.
_LONG = 2000  # Instructions. Below this, a launch of one small block only sets something up.


def of_branches(readings: Readings, call: Call, catalog: Catalog) -> Iterator[Cost]:
    issues = readings.issues
    is_one_warp = math.prod(call.grid) * math.prod(call.block) <= WARP
    for site in np.unique(issues["branch_site"][issues["branch_site"] > 0]):
        governed = issues[issues["branch_site"] == site]
        count, lanes = int(governed["count"].sum()), int(governed["lanes"].sum())
        ratio = lanes / int(governed["active_lanes"].sum())
        wasted = count - count / ratio
        is_a_tail = not is_one_warp and (governed["partial_warp"] != MANY_WARPS).all()
        partings = int(issues["partings"][issues["site"] == site].sum())
        elects_a_lane = governed["most_when_partial"].max() == 1 and count < _SHORT * partings
        if (
            ratio < _LEAST_RATIO
            or wasted < _LEAST_SHARE * readings.instructions
            or is_a_tail
            or elects_a_lane
        ):
            continue
        cause = (
            f"a warp's lanes part here, and {count / readings.instructions:.0%} of the kernel's instructions "
            f"then run with {lanes / count / ratio:.3g} of {lanes / count:.3g} lanes active"
        )
        hint = (
            "make the condition, or a loop's length, the same for a whole warp: give the work to consecutive "
            "threads (tid < n, not tid % k), group like items together, or let the warp share one item"
        )
        yield Cost("divergence", *catalog.sites.items[site], ratio, cause, hint, wasted=wasted / SCHEDULERS)


def of_block(readings: Readings, call: Call) -> Iterator[Cost]:
    threads = math.prod(call.block)
    lanes = -(-threads // WARP) * WARP
    is_alone = math.prod(call.grid) == 1
    if lanes / threads >= _LEAST_RATIO and (not is_alone or readings.instructions >= _LONG):
        cause = (
            f"a block of {threads} thread{'s' * (threads > 1)} leaves {lanes - threads} of {lanes} lanes idle"
        )
        hint = f"launch blocks of a multiple of {WARP} threads, such as 128 or 256"
        hint += ", and share the loop among them and among more blocks" * is_alone
        wasted = readings.instructions * (1 - threads / lanes) / SCHEDULERS
        yield Cost("divergence", *call.kernel.where, lanes / threads, cause, hint, wasted=wasted)
