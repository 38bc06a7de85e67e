"""Translating the instructions that threads carry out together. A warp's member mask goes in operand e."""

from halotile.check.ptx import syntax
from halotile.check.ptx.builder import Builder
from halotile.check.ptx.code import SINK
from halotile.check.ptx.instruction import Instruction, translates
from halotile.check.ptx.syntax import UnsupportedError

_WHOLE_WARP = "-1"
# For each type of factor, the shapes that the machine lays out as the hardware does.
_MMA_SHAPES = {
    **dict.fromkeys(("F16", "BF16"), ("m16n8k8", "m16n8k16")),
    **dict.fromkeys(("S8", "U8"), ("m8n8k16", "m16n8k16", "m16n8k32")),
    "TF32": ("m16n8k4", "m16n8k8"),
    "F64": ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16"),
}


def _with_mask(b: Builder, mask: str, *values: int) -> list[int]:
    return [*values, *[b.constant(0)] * (3 - len(values)), b.value(mask)]


def _result_and_predicate(b: Builder, operand: str) -> tuple[int, list[int]]:
    result, _, predicate = operand.partition("|")
    return b.target(result), [b.target(predicate or "_")]


@translates("bar", "barrier")
def barrier(b: Builder, i: Instruction) -> None:
    i.ignore("cta")
    step = i.need("sync", "arrive", "red")
    if i.take("warp"):
        b.emit("WARP_SYNC", "U32", SINK, *_with_mask(b, i.operands[0]))
        return
    flags = ["ALIGNED"] * bool(i.take("aligned") or i.opcode == "bar") + ["NO_WAIT"] * (step == "arrive")
    d, vote, predicate = SINK, "NONE", b.constant(0)
    if step == "red":
        vote = {"popc": "POPC", "and": "ALL", "or": "ANY"}[i.need("popc", "and", "or")]
        i.take_type()
        d, predicate = b.target(i.operands.pop(0)), b.value(i.operands.pop(), "PRED")
    name, threads = (b.value(text) for text in (*i.operands, "0")[:2])
    b.emit("BARRIER", "U32", d, name, threads, predicate, mode=f"Vote.{vote}", flags=flags)


@translates("activemask")
def active_mask(b: Builder, i: Instruction) -> None:
    b.emit("ACTIVE_MASK", i.take_type(), b.target(i.operands[0]), *_with_mask(b, _WHOLE_WARP))


@translates("shfl")
def shuffle(b: Builder, i: Instruction) -> None:
    i.need("sync")
    mode = f"Shuffle.{i.need('up', 'down', 'bfly', 'idx').upper()}"
    d, writes = _result_and_predicate(b, i.operands[0])
    b.emit("SHUFFLE", i.take_type(), d, *map(b.value, i.operands[1:]), mode=mode, writes=writes)


@translates("vote")
def vote(b: Builder, i: Instruction) -> None:
    i.need("sync")
    mode = f"Vote.{i.need('all', 'any', 'uni', 'ballot').upper()}"
    sources = _with_mask(b, i.operands[2], b.value(i.operands[1], "PRED"))
    b.emit("VOTE", i.take_type(), b.target(i.operands[0]), *sources, mode=mode)


@translates("match")
def match(b: Builder, i: Instruction) -> None:
    i.need("sync")
    flags, kind = ["HIGH"] * (i.need("any", "all") == "all"), i.take_type()
    d, writes = _result_and_predicate(b, i.operands[0])
    b.emit(
        "MATCH",
        kind,
        d,
        *_with_mask(b, i.operands[2], b.value(i.operands[1], kind)),
        flags=flags,
        writes=writes,
    )


@translates("redux")
def reduce(b: Builder, i: Instruction) -> None:
    i.need("sync")
    mode, kind = f"Combine.{i.need('add', 'min', 'max', 'and', 'or', 'xor').upper()}", i.take_type()
    sources = _with_mask(b, i.operands[2], b.value(i.operands[1], kind))
    b.emit("REDUX", kind, b.target(i.operands[0]), *sources, mode=mode)


@translates("ldmatrix", "stmatrix", "movmatrix")
def transfer_matrices(b: Builder, i: Instruction) -> None:
    i.ignore("sync", "aligned", "m8n8", "b16", "x1", "x2", "x4")
    i.take_flags(trans="HIGH")
    if i.opcode == "movmatrix":
        b.emit(
            "MOVMATRIX", "U32", b.target(i.operands[0]), *_with_mask(b, _WHOLE_WARP, b.value(i.operands[1]))
        )
        return
    loads = i.opcode == "ldmatrix"
    names, (base, offset) = syntax.members(i.operands[not loads]), b.address(i.operands[loads])
    lists = {"writes": list(map(b.target, names))} if loads else {"reads": list(map(b.value, names))}
    b.emit(
        i.opcode.upper(), "U16", SINK, *_with_mask(b, _WHOLE_WARP, base),
        immediate=offset, space=i.take_space(), count=len(names), flags=i.flags, **lists,
    )  # fmt: skip


@translates("mma")
def multiply_matrices(b: Builder, i: Instruction) -> None:
    i.ignore("sync", "aligned", "rn")
    i.take_flags(satfinite="SATFINITE")
    layouts = i.need("row", "col"), i.need("row", "col")
    result, left, right, sums = (i.take_type() for _ in range(4))
    rows, _, depth = i.need(*_MMA_SHAPES.get(left, ()))[1:].partition("n8k")
    if layouts != ("row", "col") or result != sums:
        raise UnsupportedError(i.spelling)
    d, *inputs = map(syntax.members, i.operands)
    kinds = [kind if kind in ("F32", "F64") else "U32" for kind in (left, right, sums)]
    b.emit(
        "MMA", result, SINK, *_with_mask(b, _WHOLE_WARP), source_type=left, mode=f"Type.{right}",
        count=int(rows), immediate=int(depth), flags=i.flags, writes=list(map(b.target, d)),
        reads=[b.value(text, kind) for texts, kind in zip(inputs, kinds, strict=True) for text in texts],
    )  # fmt: skip
