"""Run CUDA code on the CPU, and name its faults."""

from halotile.check.arguments import Output
from halotile.check.function import run_function
from halotile.check.kernel import run_kernel
from halotile.check.reporting.finding import Finding, Place
from halotile.check.reporting.report import Report

__all__ = ["Finding", "Output", "Place", "Report", "run_function", "run_kernel"]
