"""A mismatch, as a finding."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile.check.catalog import Line
from halotile.check.reporting.finding import Finding
from halotile.check.session import Session
from halotile.check.values import (
    arithmetic,
    experiments,
    integers,
    location,
    phrases,
    precision,
    provenance,
    rearrangements,
    writers,
)
from halotile.check.values.comparison import Comparison, widened
from halotile.check.values.held import Held
from halotile.check.values.provenance import Ancestry
from halotile.check.values.reruns import Rerun, Reruns

KIND = "wrong-value"
_MOST_STEPS = 1 << 21  # In a longer run, values are followed only in the blocks that wrote the examples.


class Circumstances(NamedTuple):
    session: Session
    inputs: Sequence[Held]  # With the values that they had before the run.
    scalars: Mapping[str, float]
    reruns: Reruns | None  # None after a fault, which another run would only repeat.
    has_host_code: bool


class Explanation:
    def __init__(self, held: Held, comparison: Comparison, circumstances: Circumstances) -> None:
        self._held, self._comparison, self._around = held, comparison, circumstances
        self._machine = circumstances.session.machine
        self._rerun: Rerun | None = None
        self._follows_all = False  # Whether that run followed the values of every block.
        self._ancestries: dict[int, Ancestry] = {}
        # An element that something wrote makes the better example.
        self._first = int((comparison.suspect if comparison.suspect.any() else comparison.wrong).argmax())
        errors = np.where(comparison.suspect, np.abs(comparison.got - comparison.want), -1)
        self._worst = int(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).argmax())

    def finding(self) -> Finding:
        wording, writer = self._machine.wording, self._writer(self._first)
        self._follow_examples()
        sentences = [self._extent(), writers.in_common(self._machine, self._held, self._comparison.suspect)]
        sentences += [self._example(writer), *self._sources(), self._errors()]
        where: Line = self._around.session.last_launch
        fields: dict[str, Any] = {"buffer": self._held.name, "element": self._first, "hint": self._hint()}
        if writer:
            where = wording.line(writer) if writer.site else where
            fields |= {
                "kernel": self._machine.catalog.launches.items[writer.launch].kernel,
                **wording.position(writer),
            }
        return wording.at(KIND, where, "\n".join(filter(None, sentences)), **fields)

    def _element(self, flat: int) -> str:
        shape = self._comparison.got.shape if self._held.stored.ndim else ()
        return phrases.element(self._held.name, shape, flat)

    def _writer(self, flat: int) -> Any:
        if self._comparison.unwritten.flat[flat]:
            return None
        found = provenance.writers(self._machine, self._held, np.array([flat]))[0]
        return provenance.Writer(*found.tolist()) if found.launch >= 0 else None

    def _extent(self) -> str:
        name, wrong = self._held.name, self._comparison.wrong
        count = np.count_nonzero(wrong)
        if count == wrong.size:
            return f"{name} is wrong" if count == 1 else f"all {count:,} elements of {name} are wrong"
        verb = "is" if count == 1 else "are"
        return (
            f"{count:,} of {wrong.size:,} elements of {name} {verb} wrong: {location.describe(name, wrong)}"
        )

    def _example(self, writer: Any) -> str:
        comparison, flat = self._comparison, self._first
        got, want = phrases.told_apart(comparison.stored.flat[flat], comparison.expected.flat[flat])
        if comparison.unwritten.flat[flat]:
            return f"{self._element(flat)} has no value where {want} is expected"
        sentence = f"{self._element(flat)} is {got} where {want} is expected"
        if writer:
            sentence += f"; {self._machine.wording.who(writer)} wrote it"
        elif self._held.buffer:
            sentence += "; no thread wrote it"
        values = comparison.got[comparison.suspect]
        is_uniform = np.isnan(values).all() or (values == values[0]).all()
        return f"{sentence}; every wrong value is {got}" if is_uniform and values.size > 1 else sentence

    def _errors(self) -> str | None:
        comparison, flat = self._comparison, self._worst
        error = abs(comparison.got.flat[flat] - comparison.want.flat[flat])
        if not (comparison.suspect.any() and np.isfinite(error) and (comparison.atol or comparison.rtol)):
            return None
        place = f", at {self._element(flat)}" if flat != self._first else ""
        allowed = f"{comparison.atol:.2g} + {comparison.rtol:.2g} * |expected|"
        return f"the largest error is {error:.3g}{place}; the tolerance is {allowed}"

    @functools.cached_property
    def _right_neighbour(self) -> int | None:
        """The nearest along one axis. With few right elements, they are right by chance."""
        wrong = self._comparison.wrong
        if wrong.mean() > 0.98:
            return None
        place, nearest = np.unravel_index(self._first, wrong.shape), []
        for axis in reversed(range(wrong.ndim)):
            line: Any = (*place[:axis], slice(None), *place[axis + 1 :])
            right = np.flatnonzero(~wrong[line])
            if right.size:
                index = right[np.abs(right - place[axis]).argmin()]
                flat = np.ravel_multi_index((*place[:axis], index, *place[axis + 1 :]), wrong.shape)
                nearest.append((abs(index - place[axis]), int(flat)))
        return min(nearest, key=lambda pair: pair[0])[1] if nearest else None

    def _follow_examples(self) -> None:
        reruns = self._around.reruns
        if reruns is None or not self._comparison.suspect.any():
            return
        examples = (self._first, self._worst, self._right_neighbour)
        found = {flat: writer for flat in examples if flat is not None and (writer := self._writer(flat))}
        chosen = list(found.values())
        for only in ([], chosen) if self._machine.steps <= _MOST_STEPS else (chosen,):
            self._rerun = rerun = reruns.following(only)
            self._follows_all = not only
            again = rerun and rerun.held.get(self._held.key)
            if not (rerun and again and self._is_repeated_by(again)):
                self._rerun = None
                return
            arrays = [rerun.held[held.key]._replace(name=held.name) for held in self._around.inputs]
            for flat in found:
                if ancestry := provenance.ancestry(rerun.machine, again, flat, arrays):
                    self._ancestries[flat] = ancestry
            if self._ancestries or not found:
                return

    def _is_repeated_by(self, again: Held) -> bool:
        """A clock or a random number may lead another run elsewhere."""
        comparison = self._comparison
        if again.stored.size != comparison.got.size:
            return False
        return bool(comparison.differs(again.numbers.reshape(comparison.got.shape)).flat[self._first])

    def _sources(self) -> list[str]:
        own, neighbour = self._ancestries.get(self._first), self._right_neighbour
        if own is None:
            return []
        if own.sources:
            sentences = [f"its value comes from {phrases.listed(own.sources)}"]
        else:
            sentences = ["no input is copied or computed into its value"]
        if neighbour in self._ancestries and (theirs := self._ancestries[neighbour].sources):
            sentences.append(
                f"{self._element(neighbour)}, which is right, comes from {phrases.listed(theirs)}"
            )
        return sentences

    def _hint(self) -> str:
        if not self._comparison.suspect.any():
            return "these are the elements that have no value"
        cause = self._likely_cause()
        if self._around.reruns:
            return cause or ""
        first = "mend the errors above first, since they may be the cause"
        return f"{first}; besides, {cause}" if cause else first

    def _likely_cause(self) -> str | None:
        """The simplest that accounts for the wrong elements."""
        name, comparison, around = self._held.name, self._comparison, self._around
        extremes = {
            flat: self._ancestries[flat] for flat in (self._first, self._worst) if flat in self._ancestries
        }
        if self._is_left_alone():
            return "no thread writes these, so they keep their first values; look at the grid and the guards"
        if not np.isfinite(comparison.got.flat[self._first]):
            return precision.not_finite(comparison, self._first, extremes.get(self._first), around.inputs)
        if len(extremes) == len({self._first, self._worst}) and (
            cause := precision.rounding(comparison, extremes)
        ):
            return cause
        sources = {words.partition("[")[0] for ancestry in extremes.values() for words in ancestry.sources}
        operands = [
            arithmetic.Operand(
                held.name,
                widened(held.numbers),
                was_read=bool(held.buffer and held.buffer.was_touched),
                is_a_source=held.name in sources,
            )
            for held in around.inputs
        ]
        sizes = {f"the size of {held.name}": held.stored.size for held in around.inputs}
        return (
            rearrangements.reordered(comparison)
            or arithmetic.scaled(comparison, around.scalars)
            or arithmetic.off_by_argument(comparison, operands, around.scalars)
            or integers.slip(name, comparison)
            or arithmetic.offset(comparison, around.scalars)
            or arithmetic.lone_value(comparison, {**around.scalars, **sizes})
            or arithmetic.missing_step(comparison)
            or rearrangements.shifted(name, comparison)
            or self._cause_in_inputs()
            or rearrangements.shuffled(name, comparison)
            or arithmetic.scaled_by_line(comparison)
            or arithmetic.offset_by_run(comparison)
        )

    def _is_left_alone(self) -> bool:
        """Whether the wrong elements are just some that no thread wrote, beside others that threads did."""
        suspect = self._comparison.suspect
        if self._around.has_host_code or suspect.all() or suspect.size > writers.MOST_ELEMENTS:
            return False
        is_written = provenance.writers(self._machine, self._held).launch >= 0
        return bool(is_written.any() and not is_written[suspect.ravel()].any())

    def _cause_in_inputs(self) -> str | None:
        held, around = self._held, self._around
        if not (around.reruns and self._rerun):
            return None
        # Members of records, and a result's own first values, are left as they are.
        inputs = [other for other in around.inputs if other.key in self._rerun.arrays]
        others = [other for other in inputs if other.expectation is None]
        checks = around.reruns if around.has_host_code else None
        scalars = around.scalars.values()
        cause = experiments.misread_input(held, self._comparison, others, scalars, around.reruns)
        cause = cause or experiments.unread_input(held, others, self._rerun, checks)
        if not cause and self._follows_all:
            return experiments.dropped_input(held, others, self._rerun, around.reruns)
        return cause
