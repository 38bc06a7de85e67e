"""What a kernel takes of an SM, as the optimising compiler reports it."""

import re
from typing import NamedTuple


class Needs(NamedTuple):
    registers: int
    shared: int  # Static bytes.
    local: int  # Bytes for each thread.
    spilled: int = 0  # Bytes of the spill code's loads and stores.


def needs_in(log: str, symbol: str) -> Needs | None:
    """From the log of ptxas -v."""
    for section in log.split("Compiling entry function '")[1:]:
        registers = re.search(r"Used (\d+) registers(.*)", section)
        if registers and lasting(section.partition("'")[0]) == lasting(symbol):
            shared = re.search(r"(\d+) bytes smem", registers[2])
            local = re.search(r"(\d+) bytes stack frame", section)
            spills = re.search(r"(\d+) bytes spill stores, (\d+) bytes spill loads", section)
            return Needs(
                int(registers[1]),
                int(shared[1]) if shared else 0,
                int(local[1]) if local else 0,
                int(spills[1]) + int(spills[2]) if spills else 0,
            )
    return None


def without_file_prefix(symbol: str) -> str:
    """Relocatable code puts one before the name of each static kernel and variable."""
    static = re.match(r"__nv_static_(\d+)_", symbol)
    return symbol[static.end() + int(static[1]) :].removeprefix("_") if static else symbol


def lasting(symbol: str) -> str:
    """Without the parts that the compiler hashes anew in each build, to make a name unique to its file."""
    symbol = without_file_prefix(symbol)
    while unnamed := re.search(r"(\d\d)(?=_GLOBAL__N_|_INTERNAL_)", symbol):
        symbol = symbol[: unnamed.start()] + symbol[unnamed.end() + int(unnamed[1]) :]
    return symbol
