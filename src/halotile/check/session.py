"""One check: its launches on the machine, and what they find."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from halotile.check import children, launch_rules
from halotile.check.catalog import NOWHERE, Line
from halotile.check.elements import Element
from halotile.check.launches import Call, Launched, Touch
from halotile.check.limits import Limits, check_printed
from halotile.check.machine.encoding import number
from halotile.check.memory import Buffer
from halotile.check.repeats import Repeats
from halotile.check.reporting import hints, unwritten
from halotile.check.reporting.finding import Finding, Findings
from halotile.check.reporting.observations import findings_of, uses_undefined
from halotile.check.reporting.plot import Coverage
from halotile.check.reporting.report import Report
from halotile.check.reporting.wording import writes
from halotile.check.runs import Machine as Machine
from halotile.check.runs import Run
from halotile.check.scope import Scope
from halotile.check.trials import Trials
from halotile.errors import UnjudgedError
from halotile.runtime import shelter

if TYPE_CHECKING:
    from halotile.check.costs.measuring import Costs

MAX_OUTPUT = 1 << 20  # Bytes of printed text that a report keeps.
_MAX_DRAWN = 4
_AFTER_A_GAP = (
    "what the work that was left out would have written, and what depends on it: "
    "from there on, unwritten global memory is not reported, and the program's results are wrong"
)


class Session:
    def __init__(self, machine: Machine, limits: Limits, scope: Scope = Scope()) -> None:  # noqa: B008
        self.machine, self.limits, self.scope = machine, limits, scope
        self.launched: Launched | None = None  # The last launch, with its children. None if it did not run.
        self.is_partial = False  # Whether work was left out, so that results are not to be trusted.
        self.sees_every_use = False  # Whether device memory ends with the check, as a whole program's does.
        self._has_stored = False  # Whether it may hold results of unwritten memory.
        self.launches = 0
        self.last_launch = NOWHERE
        self.output = bytearray()
        self.device_output = self.output  # Where kernels print. A host program passes that on itself.
        self._printed = 0  # Bytes from all launches, kept or not.
        self._findings = Findings()
        self.compared: list[str] = []  # The results that have been compared with a reference.
        self._drawn: dict[object, Coverage] = {}
        self._unchecked: dict[str, None] = {}  # A set, in order.
        self._kernel_names: set[str] = set()  # Of every launch, whether or not it ran.
        self._repeats, self._repeated = Repeats(machine), 0
        self._trials = Trials(limits, scope.schedules)
        self._costs: Costs | None = None
        if scope.costs:  # The planner comes with it, which other checks don't wait for.
            self._costs = shelter.load("halotile.check.costs.measuring").Costs(machine, limits)

    def add(self, finding: Finding, buffer: Buffer | None = None, stand_in: Finding | None = None) -> None:
        if buffer and buffer.label.suspect and finding.kind in ("uninitialized-read", "unwritten-output"):
            self._findings.add(buffer.label.suspect)
            buffer.label.suspect = stand_in = None
        if self._findings.add(finding, stand_in) and buffer:
            self.draw(buffer)

    def blame_stores(self) -> None:
        """The results of unwritten memory that kernels have stored are errors: one was used, or might be."""
        self._findings.confirm()

    def consume(self, part: unwritten.Part) -> None:
        """Something other than a kernel reads it."""
        if self._has_stored and unwritten.take_stored(part):
            self.blame_stores()

    def draw(self, buffer: Buffer) -> None:
        """Keep the buffer's present state for the report's plot."""
        if len(self._drawn) < _MAX_DRAWN and buffer.label not in self._drawn and not buffer.is_freed:
            self._drawn[buffer.label] = Coverage.of(buffer)

    def draw_first(self, picture: Coverage) -> None:
        self._drawn = {picture.title: picture, **self._drawn}

    def print(self, text: bytes) -> None:
        self.output += text[: MAX_OUTPUT - len(self.output)]

    def launch(self, call: Call) -> str:
        """Returns "finished", "refused", or the kind of event that stopped the kernel."""
        return children.run_family(self, call, self._launch)

    def touched(
        self, launched: Launched, buffer: Buffer, offset: int, size: int, writes_only: bool
    ) -> Touch | None:
        """One of the launch's accesses to these bytes, if it made any."""
        seen = buffer.find_access(launched.serials, offset, size, writes_only)
        if seen is None:
            return None
        wording = self.machine.wording
        where = wording.line(seen.actor) if seen.actor.site else launched.where
        return Touch(seen.offset, writes(seen.actor), where, **wording.position(seen.actor))

    def leave_unchecked(self, what: str) -> None:
        """The verdict will say so."""
        self._unchecked[what] = None

    def _launch(self, call: Call) -> str:
        machine, kernel = self.machine, call.kernel
        self.launched = None
        self.launches += 1
        self._kernel_names.add(kernel.name)
        arguments = self._name_arguments(call)
        self.last_launch = call.where if call.where.line else kernel.where
        if reason := launch_rules.refusal_of(call, machine.gpu):
            cause = f"{kernel.name} can't be launched: {reason}"
            self.add(machine.wording.at("launch-config", self.last_launch, cause, kernel=kernel.name))
            for buffer in arguments:
                buffer.hint = f"the launch of {kernel.name} was refused"
            return "refused"
        if not self.scope.includes(kernel.name):
            self.launches -= 1
            self._leave_out(f"the kernel {kernel.name}", self._possible_outputs(call))
            return "finished"
        if {"explicitcluster", "reqnctapercluster"} & set(
            kernel.function.directives.replace(".", " ").split()
        ):
            raise UnjudgedError(
                f"{kernel.name} runs in clusters, which the checker lacks; use compute-sanitizer"
            )
        if self._costs:
            self._costs.count(call)
        if earlier := self._repeats.replay(call):
            self.launched = earlier
            self._repeated += 1
            return "finished"
        return self._run(call, arguments)

    def _run(self, call: Call, arguments: list[Buffer]) -> str:
        kernel, total = call.kernel, math.prod(call.grid)
        options = {"KEEPS_UNDO"} if self.scope.has_trials else set()
        if self.is_partial:
            options.add("FOLLOWS_A_GAP")
        run = Run(self.machine, call, self.scope.blocks_of(call), frozenset(options))
        grid_hint = hints.about_grid(kernel, call.grid, call.block, call.parameters)
        for buffer in arguments:
            buffer.hint = grid_hint.text
        try:
            run.go(self.limits, lambda text: self._keep_printed(text, kernel.name))
        except UnjudgedError:
            self._add_observed(call, run.observations(), grid_hint)
            raise

        # The trials come last, since they replace the machine's record of this run.
        observations, touched = run.observations(), run.touched()
        read = {buffer for buffer in touched if buffer.has_flag("READ_NOW")}
        written = {buffer for buffer in touched if buffer.has_flag("WRITTEN_NOW")}
        for buffer in written:
            buffer.version += 1
        if run.status == "STOPPED":
            self._add_observed(call, observations, grid_hint)
            self.blame_stores()
            if self._costs:
                self._costs.measure(run)
            return run.why_stopped()
        serials = self._add_with_trials(run, observations, grid_hint)
        if self._costs:
            self._costs.measure(run)

        if run.blocks < total or run.progress.has_guessed:
            written |= self._possible_outputs(call) - read
            what = f"{total - run.blocks:,} of the {total:,} blocks of {kernel.name}"
            self._leave_out(what if run.blocks < total else _AFTER_A_GAP, written)
        self.launched = Launched(kernel.name, self.last_launch, serials, frozenset(read), frozenset(written))
        if run.progress.is_repeatable and not run.has_printed and self.scope.has_trials:
            self._repeats.remember(call, self.launched, run.steps)
        return "finished"

    def _add_with_trials(self, run: Run, observations: list[Any], grid_hint: hints.GridHint) -> range:
        """Returns the serials of the launch's blocks, in all its runs."""
        dropped = False
        try:
            dropped = self._trials.drops_racing_reads(run, observations)
        finally:
            self._add_observed(run.call, observations, grid_hint, dropped)
        # After an error, other orders would only show it again from the other side.
        if self.scope.has_trials and not (observations and self.has_errors):
            others, excuse = self._trials.reorder(run)
            for observed in others:
                self._add_observed(run.call, observed, grid_hint, dropped, counts=False)
            if excuse:
                self.leave_unchecked(f"other orders: {excuse}")
        return range(run.serials.start, self.machine.api.next_serial(self.machine.handle))

    def _add_observed(
        self,
        call: Call,
        observations: list[Any],
        grid_hint: hints.GridHint,
        dropped: bool = False,
        counts: bool = True,
    ) -> None:
        if not observations:
            return
        buffers = {buffer.label: buffer for buffer in self.machine.memory.by_slot.values()}
        found = findings_of(observations, self.machine.wording, call, grid_hint, dropped)
        for finding, label, stand_in in found:
            if counts or not self._findings.has(finding):
                self.add(finding, buffers.get(label), stand_in)
        self._has_stored |= any(seen.event == number("Event.UNDEFINED_STORE") for seen in observations)
        if uses_undefined(observations):
            self.blame_stores()

    def _keep_printed(self, text: bytes, kernel: str) -> None:
        self.device_output += text[: MAX_OUTPUT - len(self.device_output)]
        self._printed += len(text)
        check_printed(self._printed, kernel)

    def _possible_outputs(self, call: Call) -> set[Buffer]:
        return {
            buffer
            for region, declared in zip(call.kernel.layout, call.kernel.declared, strict=True)
            for buffer, _ in self.pointers_in(call.parameters[region.offset : region.offset + region.size])
            if not (declared and declared.is_const) and buffer.has_flag("WRITABLE")
        }

    def _leave_out(self, what: str, outputs: set[Buffer]) -> None:
        """What they now hold is unknown. The machine follows such values, and blames nothing on them."""
        self.is_partial = True
        self.leave_unchecked(what)
        self._unchecked.pop(_AFTER_A_GAP, None)
        self.leave_unchecked(_AFTER_A_GAP)
        for buffer in outputs:
            buffer.forget_values()

    def _name_arguments(self, call: Call) -> list[Buffer]:
        """Buffers go by the names and types of the parameters that point at them."""
        found: list[Buffer] = []
        namers: dict[Buffer, list[tuple[str, Element]]] = {}
        for index, (region, declared) in enumerate(
            zip(call.kernel.layout, call.kernel.declared, strict=True)
        ):
            for buffer, is_whole in self.pointers_in(
                call.parameters[region.offset : region.offset + region.size]
            ):
                if is_whole and declared and declared.target:
                    namers.setdefault(buffer, []).append((call.kernel.parameter_name(index), declared.target))
                found.append(buffer)
        for buffer, ((name, element), *others) in namers.items():
            # Pointers of several types lead to the members of a struct, and none describes the whole.
            if buffer.label.origin and any(other.size != element.size for _, other in others):
                continue
            buffer.label.name = name
            if element.family != "unknown":
                buffer.label.element = element
        return found

    def pointers_in(self, parameter: bytes) -> Iterator[tuple[Buffer, bool]]:
        for start in range(0, len(parameter) - 7, 8):
            if buffer := self.machine.memory.find(int.from_bytes(parameter[start : start + 8], "little")):
                yield buffer, len(parameter) == 8

    def inspect(self, part: unwritten.Part, where: Line, action: str = "", is_copy: bool = False) -> bool:
        """Report what nothing wrote, in memory that is leaving the GPU. Returns whether there was any."""
        if self.is_partial:
            return False
        self.consume(part)
        # A program can go on to use just a part of what it has copied.
        buffers = self.machine.memory.by_slot.values()
        others = (buffer for buffer in buffers if buffer is not part.buffer and not buffer.is_freed)
        findings = unwritten.findings_in(
            part, self.machine.wording, where, action, others if is_copy else None
        )
        for finding in findings:
            self.add(finding, part.buffer)
        return bool(findings)

    @property
    def findings(self) -> list[Finding]:
        return self._findings.in_order()

    @property
    def has_errors(self) -> bool:
        return self._findings.has_errors

    def report(self, reason: str = "", **fields: Any) -> Report:
        """``reason`` is why the run is incomplete. Errors found before then still stand."""
        findings = self.findings
        missing = [name for name in self.scope.kernels if not self.scope.names_any(name, self._kernel_names)]
        if missing and self._kernel_names and not (reason and self.launches):
            launched = ", ".join(sorted(self._kernel_names))
            reason = f"no kernel named {missing[0]} was launched; those launched are {launched}"
        has_faults = self.has_errors or (self.scope.strict and bool(findings))
        if self._costs:
            self._unchecked |= self._costs.unmeasured
            fields |= {"costs": self._costs.costs, "profiles": self._costs.profiles}
        return Report(
            "faults" if has_faults else "unjudged" if reason else "clean",
            findings,
            reason,
            self.launches,
            self.output.decode(errors="replace"),
            _drawn=list(self._drawn.values())[:_MAX_DRAWN],
            compared=tuple(self.compared),
            unchecked=tuple(self._unchecked),
            repeats=self._repeated,
            accepted=self._findings.accepted,
            **fields,
        )
