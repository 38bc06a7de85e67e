"""Launch planning, which needs no GPU."""
