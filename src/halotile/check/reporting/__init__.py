"""From what the machine saw to what a person reads."""
