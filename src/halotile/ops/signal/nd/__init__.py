"""Correlation along two or more axes at once."""
