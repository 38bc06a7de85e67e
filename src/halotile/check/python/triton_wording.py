"""Findings in Triton's words. Its user writes programs and masks, and never sees a thread."""

import ast
import dataclasses
import itertools
import linecache
import re
from collections.abc import Mapping
from typing import NamedTuple

from halotile.check.arrays import Array
from halotile.check.catalog import Triple
from halotile.check.costs.cost import Cost
from halotile.check.python import rewording
from halotile.check.reporting.finding import Finding
from halotile.check.reporting.report import Report

SHARED = "Triton's shared memory"
_VECTOR = 16  # Bytes; and the multiple for which Triton specialises an integer.
_THREAD = r"thread \(\d+,\d+,\d+\) of block "
_PHRASES: rewording.Phrases = (
    (_THREAD, "program "),
    (r"\(between blocks\)", "(between programs)"),
    (r" \(within a (block|warp)\)", ""),
    (r"\bblocks of (?=\w+:?( |$))", "programs of "),
    (r"__syncthreads\(\)", "tl.debug_barrier()"),
    (r" unless cudaFuncSetAttribute raises it", ""),
    (r"they are written by .*\bthreads?\b.*\n", ""),
    (r"they are written by .*", lambda found: _in_programs(found[0])),
    (r"multiply in full precision", "give tl.dot input_precision='ieee'"),
)
# The planner's advice on a block's threads does not carry over, since a program's work is not a thread's.
_ABOUT_THREADS = re.compile(r" With blocks of \d+ threads, .*? balanced\.")
_REDUCTION = re.compile(r"\btl\.(sum|max|min|argmax|argmin|softmax|reduce)\(")
_HINTS = {
    "index-overflow": "compute the offset in 64 bits, as in tl.program_id(0).to(tl.int64) * stride",
    "misaligned": "tl.multiple_of or tl.max_contiguous may promise more than the offsets keep",
}
# The other kinds, bank conflicts and idle lanes, are the compiler's doing.
_COST_HINTS = {
    "uncoalesced": "let one axis of the block run along a stride of 1: give a program a tile of neighbouring "
    "rows and columns, or store the array transposed",
    "local-memory": "use smaller blocks, or a higher num_warps",
}
# Where the mask comes among each function's positional arguments.
_MASK_POSITIONS = {"load": 1, "store": 2}


class Launch(NamedTuple):
    grid: Triple
    sizes: Mapping[str, int]  # The arguments that are integers, but for the tiles.
    tiles: Mapping[str, int]  # Those that are constexprs.
    arrays: Mapping[str, Array]
    tuned: str  # What the autotuner chose, in words.


def reworded(report: Report, launch: Launch) -> Report:
    costs = [
        dataclasses.replace(cost, hint=_about_vectors(cost, launch) or _COST_HINTS[cost.kind])
        for cost in report.costs
        if cost.kind in _COST_HINTS
    ]
    profiles = [
        dataclasses.replace(
            profile, notes=tuple(_in_programs(_ABOUT_THREADS.sub("", note)) for note in profile.notes)
        )
        for profile in report.profiles
    ]
    report = dataclasses.replace(report, costs=costs, profiles=profiles)
    return rewording.reworded(report, _PHRASES, launch.arrays, lambda finding: _changed(finding, launch))


def _in_programs(text: str) -> str:
    text = re.sub(r"\bblockIdx\.([xyz])", lambda found: f"tl.program_id({'xyz'.index(found[1])})", text)
    return re.sub(r"\bblock(s?)\b", r"program\1", text)


def _about_vectors(cost: Cost, launch: Launch) -> str:
    """Triton deals each thread a vector's worth of neighbours, even where it must then move them singly."""
    array = launch.arrays.get(cost.buffer or "")
    if cost._worst is None or array is None or not array.values.flags.forc:
        return ""
    offsets = sorted(cost._worst.offsets.values())
    steps = {second - first for first, second in itertools.pairwise(offsets)}
    if not steps or not cost._worst.size < min(steps) <= _VECTOR:
        return ""
    uneven = [f"{name} = {size:,}" for name, size in launch.sizes.items() if size > 1 and size % _VECTOR]
    if not uneven:
        return ""
    return (
        f"Triton moves a thread's neighbours as one vector only if the mask's bound and the strides are "
        f"multiples of {_VECTOR}, and here {', '.join(uneven)}; pad the arrays, or give the last block a "
        "masked branch of its own. If the offsets skip elements, store those that are needed together"
    )


def _changed(finding: Finding, launch: Launch) -> Finding:
    cause, hint = finding.cause, finding.hint
    match finding.kind:
        case "out-of-bounds" if finding.buffer in launch.arrays and "but" in cause.split():
            hint = _about_mask(finding, launch)
            if f"[{finding.element}] (" in cause and not _straddles(finding, launch):
                cause = re.sub(r" \(\d+ bytes\)", "", cause, count=1)  # Vectors are the compiler's doing.
        case "out-of-bounds" if finding.buffer == SHARED:
            hint = "an index of tl.gather or tl.histogram may be outside its block"
        case "race":
            cause, hint = _about_race(finding)
        case "unwritten-output":
            hint = _about_grid(launch) or "the grid, or the mask of a tl.store, leaves them out"
        case "wrong-value" if not hint or hint.startswith("each wrong row"):
            hint = "; ".join(filter(None, [hint, _about_masked_lanes(finding, launch)]))
        case "launch-config" if "shared memory" in cause:
            hint = "use smaller blocks, or a lower num_stages"
        case "invalid-pointer" if "host pointer" in hint:
            hint = "the checker can't follow an address that is stored in an array; pass the array itself"
        case kind:
            hint = _HINTS.get(kind, hint)
    if launch.tuned and finding.kind != "unused-argument":
        cause += f" (tuned with {launch.tuned})"
    return dataclasses.replace(finding, cause=cause, hint=hint)


def _straddles(finding: Finding, launch: Launch) -> bool:
    array = launch.arrays[finding.buffer or ""]
    return 0 <= (finding.element or 0) < array.span // array.values.itemsize


def _about_mask(finding: Finding, launch: Launch) -> str:
    calls = _accesses_at(finding, "load" if " reads " in finding.cause else "store")
    if any(keyword.arg == "boundary_check" for call in calls for keyword in call.keywords):
        return "boundary_check= must name every axis that can overrun, and shape= must be the array's own"
    bare = [_name(call) for call in calls if not _has_mask(call)]
    if bare:
        array = launch.arrays[finding.buffer or ""]
        bound = next((name for name, size in launch.sizes.items() if size in array.values.shape), "n")
        test = "offsets >= 0" if (finding.element or 0) < 0 else f"offsets < {bound}"
        return f"this tl.{bare[0]} has no mask=; give it one that keeps it inside, such as mask={test}"
    return "the mask= lets this through; test each axis, with < and not <=, and check the strides"


def _about_masked_lanes(finding: Finding, launch: Launch) -> str:
    """For a kernel that reduces a block which the array does not fill, and sets no lanes aside."""
    functions = [node for node in _nodes_at(finding) if isinstance(node, ast.FunctionDef)]
    if not functions:
        return ""
    function = functions[-1]
    text = ast.unparse(function)
    loads = [node for node in ast.walk(function) if isinstance(node, ast.Call) and _name(node) == "load"]
    is_uneven = any(size % tile for size in launch.sizes.values() for tile in launch.tiles.values() if tile)
    reductions = _REDUCTION.findall(text)
    if not (reductions and is_uneven and any(map(_has_mask, loads))) or re.search(r"tl\.where|inf\b", text):
        return ""
    if reductions == ["sum"] and "tl.exp" not in text:
        return ""  # Zeros do a plain sum no harm.
    return (
        f"lanes that a load's mask= turns off still count in tl.{reductions[0]}, so check that other= or "
        "tl.where makes them neutral there, as -float('inf') is in a maximum"
    )


def _has_mask(call: ast.Call) -> bool:
    is_named = any(keyword.arg == "mask" for keyword in call.keywords)
    return is_named or len(call.args) > _MASK_POSITIONS.get(_name(call), 2)


def _nodes_at(finding: Finding) -> list[ast.AST]:
    """The statements and expressions that the finding's line is part of, the outermost first."""
    try:
        tree = ast.parse("".join(linecache.getlines(finding.file)))
    except (SyntaxError, ValueError):
        return []
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt | ast.expr)
        and node.lineno <= finding.line <= (node.end_lineno or node.lineno)
    ]


def _accesses_at(finding: Finding, name: str) -> list[ast.Call]:
    """The loads, or else the stores and atomics, that the finding's line is part of."""
    return [
        node
        for node in _nodes_at(finding)
        if isinstance(node, ast.Call)
        and (_name(node) == name or (name == "store" and _name(node).startswith("atomic_")))
    ]


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _about_race(finding: Finding) -> tuple[str, str]:
    other, hint = finding.other, finding.hint
    if other is None or not hint:
        return finding.cause, hint
    cause = finding.cause
    if finding.block == other.block:
        cause = re.sub(rf"and {_THREAD}\S+", "and another of its threads", cause)
        cause = re.sub(f"^{_THREAD}", "one thread of program ", cause)
    if "__threadfence" in hint or "block scope" in hint:
        return cause, "take a lock or flag with sem='acquire', and give it with sem='release', at scope='gpu'"
    if "signals at line" in hint or finding.severity == "warning":
        return cause, hint.replace("its block", "its program").replace("__syncwarp", "tl.debug_barrier")
    if finding.block != other.block:
        return cause, "programs run in any order; use tl.atomic_add, or give each program its own elements"
    if "several threads write" in hint:
        return cause, "an offset comes twice in this block; use tl.atomic_add, or mask all but one"
    if finding.line == other.line:
        return cause, "load into a variable, then call tl.debug_barrier(), then store"
    low, high = sorted((finding.line, other.line))
    return (
        cause,
        f"a program's threads are not in step; put tl.debug_barrier() between lines {low} and {high}",
    )


def _about_grid(launch: Launch) -> str:
    for programs in launch.grid:
        for tile_name, tile in launch.tiles.items():
            for name, size in launch.sizes.items():
                is_rounded_down = tile > 1 and size % tile and size // tile == programs
                if is_rounded_down and programs == 1:
                    return (
                        f"{tile_name} = {tile:,} covers only part of {name} = {size:,}; launch "
                        f"triton.cdiv({name}, {tile_name}) programs along that axis, loop over it, or make "
                        f"{tile_name} triton.next_power_of_2({name})"
                    )
                if is_rounded_down:
                    return (
                        f"the grid looks rounded down: {programs:,} x {tile_name} covers {programs * tile:,} "
                        f"of {name} = {size:,}; use triton.cdiv({name}, {tile_name})"
                    )
    return ""
