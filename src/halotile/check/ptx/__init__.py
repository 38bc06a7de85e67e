"""From PTX text to a program for the machine: syntax, then instructions, then flow, then link."""
