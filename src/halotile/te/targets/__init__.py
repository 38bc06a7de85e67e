"""From a proved loop program to code."""
