"""The example schedules. examples/schedules leads here, so that the benchmark can run them when installed."""
