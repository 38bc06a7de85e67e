"""Launch planning, which needs no GPU: occupancy, waves, balance, and index spaces on grids."""

from halotile.plan.balancing import Balance, Range, Waves, balance, waves
from halotile.plan.mappings import Mapping, launch
from halotile.plan.residency import Occupancy, occupancy

__all__ = ["Balance", "Mapping", "Occupancy", "Range", "Waves", "balance", "launch", "occupancy", "waves"]
