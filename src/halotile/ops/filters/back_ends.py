"""The planner for a plan's device."""

from halotile.ops.filters.problem import Problem
from halotile.runtime import shelter
from halotile.runtime.plans import Plan


def add_steps(plan: Plan, p: Problem) -> None:
    shelter.load(f"halotile.ops.filters.{'gpu' if plan.gpu else 'cpu'}").add_steps(plan, p)
