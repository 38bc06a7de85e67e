"""A launch's observations as findings, root cause first."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from halotile.check.catalog import Label
from halotile.check.launches import Call
from halotile.check.machine import encoding
from halotile.check.ptx import addresses
from halotile.check.reporting import hints, indices, overruns, races
from halotile.check.reporting.finding import Finding
from halotile.check.reporting.wording import Wording, element_name, extent, verb

_USES = {
    "UNDEFINED_BRANCH": "the value decides a branch",
    "UNDEFINED_ADDRESS": "the value goes into an address",
    "UNDEFINED_RESULT": "the value reaches a result",
    "UNDEFINED_STORE": "the value reaches a result",
    "UNDEFINED_ARGUMENT": "the value is printed, or steers an instruction",
}
_DIVERGENCES = ("DIFFERENT_BARRIERS", "DEADLOCK", "NOT_IN_MASK", "EXIT_BEFORE_BARRIER")
# An event can only be caused by one of a lower rank.
_RANKS = {
    "INDEX_OVERFLOW": 0,
    **dict.fromkeys(("OUT_OF_BOUNDS", "BAD_INDEX"), 1),
    **dict.fromkeys(("DIFFERENT_BARRIERS", "DEADLOCK"), 2),
    **dict.fromkeys(races.ERRORS, 3),
    **dict.fromkeys(_USES, 4),
}
_GUESS = "; this may only follow from the work that was left out"
_UNUSED = ", but nothing goes on to use that"

Event = tuple[str, Any]


def findings_of(
    observations: list[Any], wording: Wording, call: Call, grid: hints.GridHint, reads_are_dropped: bool
) -> Iterator[tuple[Finding, Label, Finding | None]]:
    """Each with the label of its buffer, and any warning that stands for it until its value is used."""
    events = [(encoding.name("Event", seen.event), seen) for seen in observations]
    events, accesses = indices.without_their_accesses(events, wording)
    writers = {
        races.pair_of(seen) for event, seen in events if event in races.EVENTS and races.both_write(seen)
    }
    parents = {other.name for other in call.concurrent if other.is_parent}
    evidence = races.Evidence(call.kernel.habits.peeks, reads_are_dropped, writers, parents)
    kernel_line = call.kernel.where if call.kernel.where.line else call.where
    for event, seen in _causes_first(events):
        label = wording.label(seen)
        in_library = not (seen.actor.site or seen.other.site)
        if label.space == "system":
            continue  # Its protocol is the driver's business.
        if label.space == "shared" and event in races.EVENTS and call.kernel.module.compiled.owns_shared:
            continue
        if in_library and event in _USES and label.space != "global":
            continue  # CUB's own kernels compute on their spare private slots, and discard the results.
        if event in races.EVENTS:
            finding: Finding | None = races.finding_of(event, seen, wording, evidence)
        elif event == "BAD_INDEX":
            finding, label = indices.finding_of(seen, accesses.get(id(seen)), wording, call, grid)
        else:
            finding = _finding(event, seen, wording)
        if finding is None or (in_library and event in races.EVENTS and finding.severity == "warning"):
            continue  # A library's way with today's GPUs is nothing that its user can mend.
        if not finding.line:
            finding = replace(finding, **kernel_line._asdict(), source=wording.catalog.source(kernel_line))
        if event == "OUT_OF_BOUNDS":
            thread = wording.position(seen.actor)
            finding = replace(finding, hint=overruns.hint(seen, label, call, grid, **thread))
        if seen.is_guess:
            finding = replace(finding, severity="warning", cause=finding.cause + _GUESS)
        warning = None
        if event == "UNDEFINED_STORE" and finding.severity == "error":
            store = finding.other and replace(finding.other, role="the result is stored")
            warning = replace(finding, severity="warning", cause=finding.cause + _UNUSED, other=store)
        yield finding, label, warning


def uses_undefined(observations: list[Any]) -> bool:
    """Whether a value that nothing wrote was more than stored. It may have been mixed with any such other."""
    events = {encoding.name("Event", seen.event) for seen in observations}
    return bool(events & {*_USES, "STORED_VALUE_USED"} - {"UNDEFINED_STORE"})


def _causes_first(events: list[Event]) -> list[Event]:
    """In order of time, but a cause goes before what follows from it."""
    ordered: dict[int, Event] = {}
    causes = [item for item in events if item[0] in _RANKS]

    def place(item: Event) -> None:
        if id(item[1]) not in ordered:
            for cause in causes:
                if _may_cause(cause, item):
                    place(cause)
            ordered[id(item[1])] = item

    for event, seen in events:
        # A read that came too early finds nothing written. The race says it all.
        is_early = event in _USES and any(
            kind in races.ERRORS and race.label == seen.label and seen.actor.site in _sites(race)
            for kind, race in causes
        )
        for item in (
            [cause for cause in causes if _may_cause(cause, (event, seen))] if is_early else [(event, seen)]
        ):
            place(item)
    return list(ordered.values())


def _sites(seen: Any) -> set[int]:
    return {seen.actor.site, seen.other.site} - {0}


def _may_cause(cause: Event, effect: Event) -> bool:
    (kind, first), (other_kind, second) = cause, effect
    if _RANKS[kind] >= _RANKS.get(other_kind, 0):
        return False
    if kind in _DIVERGENCES:
        return True
    on_one_buffer = bool(first.label) and first.label == second.label
    if kind in races.ERRORS:
        return on_one_buffer and second.actor.site in _sites(first)
    return on_one_buffer or bool(_sites(first) & _sites(second))


def _finding(event: str, seen: Any, w: Wording) -> Finding | None:
    if event in _USES:
        return w.undefined_read(seen, _USES[event])
    if event in _DIVERGENCES:
        return _divergence(event, seen, w)
    who = w.who(seen.actor)
    match event:
        case "ASSERTION":
            return w.by("assertion", seen, f"{who} fails the assertion {w.device_text(seen.value)}")
        case "TRAP":
            return w.by("assertion", seen, f"{who} executes a trap")
        case "REMARK":
            remark = w.catalog.remarks.items[seen.value]
            return w.by(remark.kind, seen, f"{who} runs this line, where {remark.message}")
        case "BAD_FREE":
            return w.by(
                "invalid-pointer", seen, f"{who} frees memory that is freed or not from device malloc"
            )
        case "ERROR_IN_WORDS" | "WARNING_IN_WORDS":
            kind, _, text = w.device_text(seen.value).partition(":")
            return w.by(kind, seen, f"{who} {text}", severity=event.partition("_")[0].lower())
        case "UNSUPPORTED" | "GAVE_UP" | "STACK_OVERFLOW" | "LONG_PRINT" | "STORED_VALUE_USED":
            return None
    return _bad_access(event, seen, w)


def _bad_access(event: str, seen: Any, w: Wording) -> Finding:
    label, address = w.label(seen), seen.value % 2**64
    target = element_name(label, seen.offset, seen.object_size) if seen.label else f"address {address:#x}"
    access = f"{w.who(seen.actor)} {verb(seen.actor)} {target}"
    match event:
        case "OUT_OF_BOUNDS":
            low, high = (offset // label.element.size for offset in (seen.lowest, seen.highest))
            width = f" ({seen.size} bytes)" if seen.size > label.element.size else ""
            space = "" if label.space == "global" or " " in label.name else f"the {label.space} variable "
            cause = f"{access}{width}, but {space}{label.name} has {extent(label, seen.object_size)}"
            cause += f" (bad indices run from {low:,} to {high:,})" if low < high else ""
            return w.by("out-of-bounds", seen, cause)
        case "MISALIGNED":
            cause = (
                f"{access} as {seen.size} bytes, "
                f"at an address that is {address % seen.size} past a multiple of {seen.size}"
            )
            hint = f"start at a multiple of {seen.size} bytes, or use scalar accesses up to there"
            return w.by("misaligned", seen, cause, hint=hint)
        case "MISALIGNED_LOCAL":
            cause = (
                f"{access} as {seen.size} bytes, but the local array is not aligned for that; "
                "this works only where the optimiser keeps it in registers"
            )
            hint = f"declare {label.name} with alignas({seen.size})"
            return w.by("misaligned", seen, cause, hint=hint, severity="warning")
        case "INDEX_OVERFLOW":
            cause = f"a 32-bit result wraps here and reaches an address: {access}"
            hint = "compute the index in 64 bits, by casting the first factor to size_t or long long"
            return w.by("index-overflow", seen, cause, "the access", hint=hint)
        case "USE_AFTER_FREE":
            return w.by("invalid-pointer", seen, f"{access}, which has been freed")
        case "READ_ONLY":
            return w.by("invalid-pointer", seen, f"{access}, which is read-only")
        case "WRONG_SPACE":
            return w.by(
                "invalid-pointer", seen, f"{access} as global memory, but it is in {label.space} memory"
            )
    if not seen.size:
        return w.by(
            "invalid-pointer", seen, f"{w.who(seen.actor)} calls {address:#x}, which is no such function"
        )
    if address < 1 << 24:
        return w.by("invalid-pointer", seen, f"{access}, through a null pointer")
    hint = (
        "this looks like a host pointer; pass the device's copy" if addresses.is_host_address(address) else ""
    )
    return w.by("invalid-pointer", seen, f"{access}, which is in no device memory", hint=hint)


def _divergence(event: str, seen: Any, w: Wording) -> Finding:
    who, other, kind = w.who(seen.actor), w.who(seen.other), "barrier-divergence"
    line = w.line(seen.other).line
    if event == "EXIT_BEFORE_BARRIER":
        cause = (
            f"{who} waits at a barrier that {other} exits without reaching; "
            "real GPUs count such threads as arrived"
        )
        return w.by(kind, seen, cause, "the exit", severity="warning")
    if event == "NOT_IN_MASK":
        return w.by(kind, seen, f"{who} is not in the mask {seen.value % 2**32:#010x} that it passes")
    hint = "move the barrier out of the branch, so that every thread reaches the same one"
    if event == "DIFFERENT_BARRIERS":
        return w.by(
            kind,
            seen,
            f"{who} waits here while {other} waits at another barrier, at line {line}",
            "the other barrier",
            hint=hint,
        )
    elsewhere = f", while {other} waits at line {line}" if seen.other.site else ""
    hint = "every thread that a barrier or a mask names must reach it"
    return w.by(
        kind, seen, f"{who} waits here for threads that never come{elsewhere}", "the other thread", hint=hint
    )
