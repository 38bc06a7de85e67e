"""The tuned operations."""
