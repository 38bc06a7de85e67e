"""Data flow in a routine. Unoptimised code is half copies and jumps, which go; no check is lost with them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator

from halotile.check.machine.encoding import number
from halotile.check.ptx import addresses
from halotile.check.ptx.code import BRANCHES, ENDS, SINK, Constants, Op, Routine, rename_slots

_REMOVABLE = ("MOV", "XOR", "CVT", "ADD", "FROM_SHARED", "LOCAL_ADDRESS", "EXTRACT")
_HARMLESS = ("LOAD", "LOCAL_ADDRESS", "SPECIAL")
_LONGEST_CHOICE = 1000
_OPPOSITE = {"BRANCH_IF": "BRANCH_UNLESS", "BRANCH_UNLESS": "BRANCH_IF"}


def simplify(routine: Routine, constants: Constants) -> None:
    _tidy_branches(routine)
    routine.unset = _unset_registers(routine)
    _propagate_copies(routine, constants)
    _drop_unused(routine)
    _tidy_branches(routine)
    _mark_flag_reads(routine)


def _tidy_branches(routine: Routine) -> None:
    kept: list[Op] = []
    for op in routine.code:
        if op.name == "LABEL":
            last = next((n for n in range(len(kept) - 1, -1, -1) if kept[n].name != "LABEL"), None)
            if last is not None and kept[last].name == "BRANCH":
                if kept[last].targets == [op.immediate]:
                    del kept[last]
                elif last and kept[last - 1].name in _OPPOSITE and kept[last - 1].targets == [op.immediate]:
                    kept[last - 1].name = _OPPOSITE[kept[last - 1].name]
                    kept[last - 1].targets = kept.pop(last).targets
        kept.append(op)
    wanted = {target for op in kept for target in op.targets}
    routine.code = [op for op in kept if op.name != "LABEL" or op.immediate in wanted]


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (lowest := mask & -mask).bit_length() - 1
        mask ^= lowest


def _liveness(code: list[Op]) -> list[tuple[int, int, int, int]]:
    """For each basic block: its first and last index, and the registers live into it and out of it."""
    starts = [
        n for n, op in enumerate(code) if not n or op.name == "LABEL" or code[n - 1].name in BRANCHES + ENDS
    ]
    ends = [*starts[1:], len(code)]
    block_at = {code[n].immediate: block for block, n in enumerate(starts) if code[n].name == "LABEL"}
    live_in, defined, successors = [], [], []
    for block, (start, end) in enumerate(zip(starts, ends, strict=True)):
        read = written = 0
        for op in code[start:end]:
            for register in op.uses():
                read |= 1 << register & ~written
            for register in op.definitions():
                written |= 1 << register
        last = code[end - 1]
        live_in.append(read)
        defined.append(written)
        following = [block + 1] if last.name not in ENDS and end < len(code) else []
        successors.append([block_at[target] for target in last.targets] + following)
    live_out, changed = [0] * len(starts), True
    while changed:
        changed = False
        for block in reversed(range(len(starts))):
            for successor in successors[block]:
                live_out[block] |= live_in[successor]
            grown = live_in[block] | live_out[block] & ~defined[block]
            changed, live_in[block] = changed or grown != live_in[block], grown
    return list(zip(starts, [end - 1 for end in ends], live_in, live_out, strict=True))


def _parameter_registers(routine: Routine) -> list[int]:
    return [slot.place for slot in routine.parameters if not slot.size]


def _unset_registers(routine: Routine) -> list[int]:
    return sorted(set(_bits(_liveness(routine.code)[0][2])) - set(_parameter_registers(routine)))


def _propagate_copies(routine: Routine, constants: Constants) -> None:
    """A register with one definition, which comes before every use, holds one value wherever it is read."""
    counts = Counter(register for op in routine.code for register in op.definitions())
    counts.update(
        _parameter_registers(routine) + routine.unset + [s.place for s in routine.results if not s.size]
    )
    uses = Counter(register for op in routine.code for register in op.uses())
    same: dict[int, int] = {}
    negation_of: dict[int, int] = {}

    def is_steady(operand: int) -> bool:
        return operand < 0 or (counts[operand] == 1 and operand not in routine.unset)

    kept: list[Op] = []
    for op in routine.code:
        copied = op.sources[0] if op.name == "MOV" else None
        op.rename(same)
        known = constants.value(op.sources[0]) if op.sources else None
        if known is not None and op.name == "FROM_SHARED":
            op.name, op.sources = "MOV", [constants.operand(addresses.from_shared_window(known))]
        elif known is not None and (op.name, op.type, op.source_type) == ("CVT", "U64", "U32"):
            op.name, op.sources = "MOV", [constants.operand(known % 2**32)]
        if (
            op.name == "MOV"
            and op.d not in (SINK, *op.sources)
            and is_steady(op.d)
            and is_steady(op.sources[0])
        ):
            same[op.d] = op.sources[0]
            continue
        if copied and kept and kept[-1].d == copied and uses[copied] == 1 and is_steady(copied):
            kept[-1].d = op.d
            continue
        if (op.name, op.type) == ("XOR", "PRED") and constants.value(op.sources[1]) == 1:
            if is_steady(op.d) and is_steady(op.sources[0]):
                negation_of[op.d] = op.sources[0]
        elif op.name in _OPPOSITE and op.sources[0] in negation_of:
            op.name, op.sources = _OPPOSITE[op.name], [negation_of[op.sources[0]]]
        kept.append(op)
    for register, source in same.items():
        while source in same:
            source = same[source]
        same[register] = source
    for op in kept:  # A use may come earlier in the text than its definition.
        op.rename(same)
    routine.code = kept


def _drop_unused(routine: Routine) -> None:
    uses = Counter(register for op in routine.code for register in op.uses())
    kept = []
    for op in reversed(routine.code):
        if op.name in _REMOVABLE and not uses[op.d]:
            uses.subtract(op.uses())
        else:
            kept.append(op)
    routine.code = kept[::-1]


def _mark_flag_reads(routine: Routine) -> None:
    """A volatile read that steers control is reading a flag. Any other is reading data, which can race."""
    loads = [op for op in routine.code if op.name == "LOAD" and "VOLATILE" in op.flags]
    if not loads:
        return
    made_from: dict[int, list[int]] = defaultdict(list)
    for op in routine.code:
        for register in op.definitions() if op.name != "LOAD" else ():
            made_from[register] += op.uses()
    pending = [r for op in routine.code if op.name in (*BRANCHES, "RETURN") for r in op.uses()]
    steering = set()
    while pending:
        if (register := pending.pop()) not in steering:
            steering.add(register)
            pending += made_from[register]
    for op in loads:
        if steering.intersection(op.definitions()):
            op.flags |= {"STRONG"}


def pack_registers(routine: Routine) -> None:
    """Reuse the cells of dead registers, so that a block's threads fit in the CPU's cache."""
    first: dict[int, int] = dict.fromkeys(_parameter_registers(routine) + routine.unset, -1)
    first |= {slot.place: -1 for slot in routine.results if not slot.size}
    last = dict(first)

    def touch(register: int, position: int) -> None:
        first[register] = min(first.get(register, position), position)
        last[register] = max(last.get(register, position), position)

    for position, op in enumerate(routine.code):
        for register in op.uses() + op.definitions():
            touch(register, position)
    blocks = _liveness(routine.code)
    for ordered, edge, live in ((blocks, 0, 2), (blocks[::-1], 1, 3)):
        seen = 0
        for block in ordered:
            for register in _bits(block[live] & ~seen):
                touch(register, block[edge])
            seen |= block[live]

    cells: dict[int, int] = {}
    busy: list[tuple[int, int]] = []
    for register in sorted(first, key=first.__getitem__):
        cells[register] = heapq.heappop(busy)[1] if busy and busy[0][0] < first[register] else len(busy) + 1
        heapq.heappush(busy, (last[register], cells[register]))
    for op in routine.code:
        op.rename(cells)
    routine.parameters, routine.results = (
        rename_slots(s, cells) for s in (routine.parameters, routine.results)
    )
    routine.unset, routine.registers = [cells[register] for register in routine.unset], len(busy) + 1


def mark_first_guesses(routines: list[Routine]) -> None:
    """A plain read on the way to a compare-and-swap, minimum or maximum may be stale, and do no harm."""
    retrying: set[int] = set()

    def retries(op: Op) -> bool:
        return (op.name == "ATOMIC" and "RETRY" in op.flags) or (
            op.name == "CALL" and op.immediate in retrying
        )

    while found := {n for n, r in enumerate(routines) if n not in retrying and any(map(retries, r.code))}:
        retrying |= found
    for index in retrying:
        code = routines[index].code
        for op in code[: max(n for n, op in enumerate(code) if retries(op))]:
            if op.name == "LOAD":
                op.flags |= {"RETRY"}


def mark_choices(routines: list[Routine], has_c_name: list[bool]) -> None:
    """Find the branches that only choose values, as ``a > 0 ? a : 0`` and the math library's do.

    If an unwritten value steers one, those values are unwritten too, and nothing is wrong until one is used.
    Such a branch gets a second target, where its paths meet, and the registers that they set as ``writes``.
    """
    first_effect = number("Op.BRANCH")
    pure: set[int] = set()

    def is_pure(op: Op, in_c: bool) -> bool:
        if op.name == "CALL":
            return op.immediate in pure and not any(slot.size for slot in op.results)
        if op.name == "STORE":
            return in_c and not op.site  # The math library's, into its own table.
        return op.name in ("LABEL", *BRANCHES, *_HARMLESS) or number(f"Op.{op.name}") < first_effect

    def pure_routines() -> set[int]:
        return {
            n
            for n, routine in enumerate(routines)
            if all(op.name == "RETURN" or is_pure(op, has_c_name[n]) for op in routine.code)
        }

    while (found := pure_routines()) != pure:
        pure = found
    for code, in_c in zip((routine.code for routine in routines), has_c_name, strict=True):
        labels = {op.immediate: n for n, op in enumerate(code) if op.name == "LABEL"}
        choices = []
        for start in (n for n, op in enumerate(code) if op.name in _OPPOSITE):
            end, written = start + 1, set[int]()
            for n in range(start, min(start + _LONGEST_CHOICE, len(code))):
                if n >= end and code[n].name == "LABEL":
                    choices.append((code[start], code[n].immediate, written))
                    break
                targets = [labels[target] for target in code[n].targets]
                if not is_pure(code[n], in_c) or min(targets, default=n) < start:
                    break
                end = max(end, *targets, 0)
                written.update(code[n].definitions())
        for branch, meeting, written in choices:
            branch.targets, branch.writes = [*branch.targets, meeting], sorted(written)
