"""The benchmark: checks, then times, halotile, the floor and every installed peer in one run."""
