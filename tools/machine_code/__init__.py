"""The parts of kernel_diff.py."""
