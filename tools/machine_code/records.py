"""The plain data that passes between the command and the process that runs one commit."""

from typing import Any, NamedTuple


class Problem(NamedTuple):
    name: str  # The benchmark's group and row, as in "depthwise/mamba2".
    call: str  # A key of calls.CALLS.
    arguments: dict[str, Any]  # That function's keywords. They travel as JSON, so tuples arrive as lists.


class Launched(NamedTuple):
    """One launch of one kernel."""

    entry: str  # Its name, which is shown and never compared.
    digest: str  # Of its instructions.
    instructions: int
    registers: int
    stack: int  # Bytes of local memory a thread.
    static_shared: int
    constant_data: str  # A digest of the tables that the instructions may read.
    grid: list[int]
    block: list[int]
    dynamic_shared: int


class Outcome(NamedTuple):
    launches: list[Launched]
    error: str | None = None


class Failure(Exception):
    """No comparison could be made."""
