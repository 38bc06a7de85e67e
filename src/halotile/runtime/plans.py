"""A plan is all that a call does, as data: its steps, the arrays that each takes, and its scratch memory."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from halotile.runtime.device import Launch, Runner
from halotile.runtime.gpus import Gpu
from halotile.runtime.view import Form

_ALIGNMENT = 256
PREFERRED: ContextVar[tuple[str, ...]] = ContextVar("preferred", default=())


class Pointer(NamedTuple):
    """So many bytes into one of the call's arrays, which are numbered: the inputs, then the results."""

    array: int
    offset: int = 0

    def moved(self, distance: int) -> "Pointer":
        return Pointer(self.array, self.offset + distance)


SCRATCH, NULL = Pointer(-1), Pointer(-2)  # An array that is left out is null too.


class HostWork(NamedTuple):
    """A step on the CPU."""

    name: str
    run: Runner


class Step(NamedTuple):
    work: Launch | HostWork
    pointers: tuple[Pointer, ...]


class Candidate(NamedTuple):
    """One way to do some work. Calling ``add`` puts its steps in the plan."""

    name: str
    microseconds: float  # An estimate, which only has to rank it among the others.
    add: Callable[[], object]

    def followed_by(self, more: Callable[[], object], microseconds: float) -> "Candidate":
        """With further steps, which take so much longer."""

        def add() -> None:
            self.add()
            more()

        return Candidate(self.name, self.microseconds + microseconds, add)


class Choice(NamedTuple):
    chosen: str
    estimates: dict[str, float]  # Microseconds, for every candidate.


class Plan:
    def __init__(self, gpu: Gpu | None) -> None:
        self.gpu = gpu  # None for the CPU.
        self.steps: list[Step] = []
        self.choices: list[Choice] = []
        self.scratch = 0  # Bytes.

    @property
    def microseconds(self) -> float:
        """The estimates of all that was chosen, added up."""
        return sum(choice.estimates[choice.chosen] for choice in self.choices)

    def reserve(self, size: int) -> int:
        """The offset of that many new bytes of scratch memory."""
        offset = -(-self.scratch // _ALIGNMENT) * _ALIGNMENT
        self.scratch = offset + size
        return offset

    def room_for(self, form: Form) -> Pointer:
        """New scratch memory for a gapless array."""
        return SCRATCH.moved(self.reserve(form.size * form.dtype.size))

    def add(self, work: Launch | HostWork, *pointers: Pointer) -> None:
        if isinstance(work, HostWork) or all(work.grid):
            self.steps.append(Step(work, pointers))

    def choose(self, candidates: Iterable[Candidate | None]) -> Candidate:
        """Adds the quickest, and returns it. A None stands for a way that can't take the problem."""
        able = sorted(filter(None, candidates), key=lambda candidate: candidate.microseconds)
        chosen = next((candidate for candidate in able if candidate.name in PREFERRED.get()), able[0])
        self.choices.append(Choice(chosen.name, {c.name: c.microseconds for c in able}))
        chosen.add()
        return chosen


@contextlib.contextmanager
def preferring(*names: str) -> Iterator[None]:
    """Plans that are made inside take a candidate with one of these names wherever there is one."""
    token = PREFERRED.set(names)
    try:
        yield
    finally:
        PREFERRED.reset(token)


def one_by_one(steps: Sequence[Step], compile_launch: Callable[[Launch], Runner] | None) -> Runner:
    """A runner for the CPU or the emulator. The steps' pointers number the addresses that it takes."""
    bound = []
    for work, pointers in steps:
        if isinstance(work, HostWork):
            bound.append((work.run, pointers))
        else:
            assert compile_launch
            bound.append((compile_launch(work), pointers))

    def run(addresses: Sequence[int], stream: int) -> None:
        for runner, pointers in bound:
            runner([0 if own == NULL else addresses[own.array] + own.offset for own in pointers], stream)

    return run
