"""Resampling on the CPU."""

from halotile.ops.resample import cpu_terms
from halotile.ops.resample.problem import Problem
from halotile.runtime.plans import Plan


def add_steps(plan: Plan, p: Problem) -> None:
    cpu_terms.add_resample(plan, p)
