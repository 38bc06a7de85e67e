"""Translating the instructions that compute on registers."""

from halotile.check.ptx import syntax
from halotile.check.ptx.builder import Builder, Local
from halotile.check.ptx.code import WIDTHS
from halotile.check.ptx.instruction import Instruction, is_float, translates
from halotile.check.ptx.syntax import UnsupportedError

_ROUNDINGS = ("rn", "rz", "rm", "rp")
_COMPARISONS = {name: name.upper() for name in "eq ne lt le gt ge equ neu ltu leu gtu geu num".split()}  # noqa: SIM905
_COMPARISONS |= {"lo": "LT", "ls": "LE", "hi": "GT", "hs": "GE", "nan": "IS_NAN"}
_ONES = {"F16": 0x3C00, "BF16": 0x3F80, "F32": 0x3F800000}
# For each: the operation, and how many of its first operands have the instruction's type. The rest are u32.
_BITWISE = {
    "and": ("AND", 2), "or": ("OR", 2), "xor": ("XOR", 2), "lop3": ("LOP3", 3), "shl": ("SHL", 1),
    "shr": ("SHR", 1), "popc": ("POPC", 1), "clz": ("CLZ", 1), "brev": ("BREV", 1), "bfind": ("BFIND", 1),
    "bfe": ("BFE", 1), "bfi": ("BFI", 2), "prmt": ("PRMT", 3), "fns": ("FNS", 1), "sad": ("SAD", 3),
    "copysign": ("COPYSIGN", 2), "rem": ("REM", 2),
}  # fmt: skip


def _sources(b: Builder, i: Instruction, kind: str) -> list[int]:
    return [b.value(text, i.read_as(kind)) for text in i.operands[1:]]


@translates(*_BITWISE)
def bitwise(b: Builder, i: Instruction) -> None:
    (name, typed), kind = _BITWISE[i.opcode], i.take_type()
    i.take_flags(shiftamt="HIGH")
    sources = [b.value(text, kind if n < typed else "U32") for n, text in enumerate(i.operands[1:])]
    b.emit(name, kind, b.target(i.operands[0]), *sources, flags=i.flags)


@translates("not", "cnot")
def invert(b: Builder, i: Instruction) -> None:
    kind = i.take_type()
    d, (a,) = b.target(i.operands[0]), _sources(b, i, kind)
    if i.opcode == "not":
        b.emit("XOR", kind, d, a, b.constant(-1, WIDTHS[kind]))
    else:
        b.emit("SETP", kind, d, a, b.constant(0), mode="Compare.EQ")


def _bit_count(b: Builder, i: Instruction, text: str, wraps: bool) -> int:
    return b.compute("AND" if wraps else "MIN", "U32", b.value(text, "U32"), b.constant(31 if wraps else 32))


@translates("bmsk", "szext")
def bit_field(b: Builder, i: Instruction) -> None:
    wraps, kind, d = i.need("clamp", "wrap") == "wrap", i.take_type(), b.target(i.operands[0])
    length = _bit_count(b, i, i.operands[2], wraps)
    if i.opcode == "bmsk":
        b.emit(
            "BFI", "U32", d, b.constant(-1, 32), b.constant(0), _bit_count(b, i, i.operands[1], wraps), length
        )
    else:
        b.emit("BFE", kind, d, b.value(i.operands[1], kind), b.constant(0), length)


@translates("shf")
def funnel_shift(b: Builder, i: Instruction) -> None:
    i.ignore("l", "wrap")
    i.take_flags(r="HIGH", clamp="CLAMP")
    b.emit("SHF", i.take_type(), b.target(i.operands[0]), *_sources(b, i, "U32"), flags=i.flags)


@translates("dp4a", "dp2a")
def dot(b: Builder, i: Instruction) -> None:
    i.ignore("lo")
    i.take_flags(hi="HIGH")
    left, right, d = i.take_type(), i.take_type(), b.target(i.operands[0])
    b.emit("DOT", left, d, *_sources(b, i, left), source_type=right, count=int(i.opcode[2]), flags=i.flags)


@translates(
    *("add", "addc", "sub", "subc", "mul", "mad", "madc", "mul24", "mad24", "fma", "div", "abs", "neg"),
    *("min", "max", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh"),
)
def numeric(b: Builder, i: Instruction) -> None:
    kind, d = i.take_type(), b.target(i.operands[0])
    i.take_flags(sat="SAT", relu="RELU")
    if not is_float(kind) and i.opcode not in ("min", "max", "div", "abs"):
        return _integer(b, i, kind, d)
    i.take_flags(ftz="FTZ", NaN="KEEP_NAN", approx="APPROX")
    i.ignore("full")
    mode = f"Rounding.{(i.take(*_ROUNDINGS) or 'rn').upper()}"
    name, sources = "FMA" if i.opcode == "mad" else i.opcode.upper(), _sources(b, i, kind)
    if name in ("MIN", "MAX") and len(sources) == 3:
        sources[:2] = [b.compute(name, kind, *sources[:2], flags=i.flags)]
    b.emit(name, kind, d, *sources, flags=i.flags, mode=0 if mode == "Rounding.RN" else mode)
    return None


def _integer(b: Builder, i: Instruction, kind: str, d: int) -> None:
    if i.opcode == "neg":
        b.emit("SUB", kind, d, b.constant(0), *_sources(b, i, kind))
        return
    terms = [b.value(text, i.read_as(kind)) for text in i.operands[1:3]]
    if i.opcode[0] == "m":
        part = i.need("lo", "hi", "wide")
        name = "MUL24" if i.opcode.endswith("24") else {"lo": "MUL", "hi": "MULHI", "wide": "MULWIDE"}[part]
        flags = ["HIGH"] if name == "MUL24" and part == "hi" else []
        if i.opcode.startswith("mul"):
            b.emit(name, kind, d, *terms, flags=flags)
            return
        product = b.compute(name, kind, *terms, flags=flags)
        kind = f"{kind[0]}{2 * WIDTHS[kind]}" if part == "wide" else kind
        terms = [product, b.value(i.operands[3], kind)]
    name = "SUB" if i.opcode.startswith("sub") else "ADD"
    carry_in = b.carry if i.opcode.endswith("c") else b.constant(0)
    carry_out = i.take("cc") and b.compute("BORROW" if name == "SUB" else "CARRY", kind, *terms, carry_in)
    if carry_in == b.carry:
        terms = [b.compute(name, kind, *terms), b.compute("AND", kind, carry_in, b.constant(1))]
    b.emit(name, kind, d, *terms, flags=i.flags)
    if carry_out:
        b.emit("MOV", "U32", b.carry, int(carry_out))


def _halves(b: Builder, value: int) -> list[int]:
    return [b.compute("EXTRACT", "U16", value, immediate=shift) for shift in (0, 16)]


def _compare(b: Builder, i: Instruction, kind: str, paired: bool, with_complement: bool) -> list[int]:
    """A predicate for each element of a pair; or one predicate, and perhaps its complement."""
    mode = f"Compare.{_COMPARISONS[i.need(*_COMPARISONS)]}"
    flags = ["FTZ"] if i.take("ftz") else []
    left, right = (b.value(text, "U32" if paired else kind) for text in i.operands[1:3])
    pairs = zip(_halves(b, left), _halves(b, right), strict=True) if paired else [(left, right)]
    answers = [b.compute("SETP", kind, *pair, mode=mode, flags=flags) for pair in pairs]
    if with_complement and not paired:
        answers.append(b.compute("XOR", "PRED", answers[0], b.constant(1)))
    if combine := i.take("and", "or", "xor"):
        third = b.value(i.operands[3], "PRED")
        answers = [b.compute(combine.upper(), "PRED", answer, third) for answer in answers]
    return answers


@translates("setp")
def set_predicate(b: Builder, i: Instruction) -> None:
    kind, names = i.take_type(), i.operands[0].split("|")
    for name, answer in zip(names, _compare(b, i, kind, "PAIRED" in i.flags, len(names) > 1), strict=False):
        b.emit("MOV", "PRED", b.target(name), answer)


@translates("set")
def set_value(b: Builder, i: Instruction) -> None:
    result, kind, d = i.take_type(), i.take_type(), b.target(i.operands[0])
    paired = "PAIRED" in i.flags
    true = b.constant(_ONES.get(result, -1), 16 if paired else WIDTHS[result])
    values = [b.compute("SELP", result, true, b.constant(0), p) for p in _compare(b, i, kind, paired, False)]
    b.emit("PACK" if paired else "MOV", "U16", d, *values)


@translates("selp", "slct")
def select(b: Builder, i: Instruction) -> None:
    kind = i.take_type()
    if i.opcode == "selp":
        condition = b.value(i.operands[3], "PRED")
    else:
        judged, flags = i.take_type(), ["FTZ"] if i.take("ftz") else []
        sign = b.value(i.operands[3], judged)
        condition = b.compute("SETP", judged, sign, b.constant(0), mode="Compare.GE", flags=flags)
    b.emit("SELP", kind, b.target(i.operands[0]), *(b.value(x, kind) for x in i.operands[1:3]), condition)


@translates("testp")
def test_class(b: Builder, i: Instruction) -> None:
    which = i.need("finite", "infinite", "number", "notanumber", "normal", "subnormal")
    kind = i.take_type()
    b.emit("TESTP", kind, b.target(i.operands[0]), *_sources(b, i, kind), mode=f"FloatClass.{which.upper()}")


@translates("cvt")
def convert(b: Builder, i: Instruction) -> None:
    result, kind, d = i.take_type(), i.take_type(), b.register(i.operands[0])
    i.take_flags(ftz="FTZ", sat="SAT", relu="RELU", satfinite="SATFINITE")
    rounding = i.take(*_ROUNDINGS, "rna", *(f"{name}i" for name in _ROUNDINGS)) or "rn"
    flags = i.flags - {"PAIRED"} | ({"TO_INTEGRAL"} if rounding[-1] == "i" else set())
    if d.width == 64 and WIDTHS[result] == 32:
        flags.add("WIDE_RESULT")
    fields = {"source_type": kind, "mode": f"Rounding.{rounding.rstrip('i').upper()}", "flags": flags}
    sources = [b.value(text, kind) for text in i.operands[1:]]
    if "PAIRED" not in i.flags:
        b.emit("CVT", result, d.operand, sources[0], **fields)
    elif kind == "F32":
        b.emit("PACK", "U16", d.operand, *(b.compute("CVT", result, x, **fields) for x in reversed(sources)))
    else:
        raise UnsupportedError(i.spelling)


@translates("mov")
def move(b: Builder, i: Instruction) -> None:
    kind = i.take_type()
    targets, sources = map(syntax.members, i.operands)
    if len(targets) > 1:
        width, whole = WIDTHS[kind] // len(targets), b.compute("MOV", kind, b.value(i.operands[1], kind))
        for index, name in enumerate(targets):
            b.emit("EXTRACT", f"U{width}", b.target(name), whole, immediate=index * width)
        return
    if targets[0] == "%SPL" and isinstance(depot := b.find(sources[0]), Local):
        b.bind("%SPL", depot)
        return
    width = WIDTHS[kind] // len(sources)
    values = [b.value(text, kind if len(sources) == 1 else f"U{width}") for text in sources]
    while len(values) > 1:
        values = [b.compute("PACK", f"U{width}", *values[n : n + 2]) for n in range(0, len(values), 2)]
        width *= 2
    b.emit("MOV", kind, b.target(targets[0]), values[0])
