"""Expressions as LLVM's text, for one lane or for a vector of them."""

import contextlib
import functools
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from halotile.runtime import jit
from halotile.runtime.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, DType
from halotile.te import indices, nodes
from halotile.te.loops import Buffer
from halotile.te.nodes import INDEX, Node, constant, make
from halotile.te.targets import llvm_halves, llvm_math, llvm_tails
from halotile.te.targets.addressing import Addressing, LaneOffsets, holds_in_all_lanes, slope
from halotile.te.targets.llvm_guards import conjuncts, shortfall

_INTRINSICS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "rint": "rint",
}
_IN_VECTORS = {"exp": llvm_math.exp, "erf": llvm_math.erf}
_ORDERED = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


def scalar_type(dtype: DType) -> str:
    """Of a value in a register."""
    if dtype.is_inexact:
        return "double" if dtype is FLOAT64 else "float"
    return "i64" if dtype is INDEX else "i1" if dtype is BOOL else f"i{8 * dtype.size}"


def stored_type(dtype: DType) -> str:
    if dtype.is_half:
        return "half" if dtype is FLOAT16 and jit.converts_float16() else "i16"
    return "i8" if dtype is BOOL else scalar_type(dtype)


def _is_signed(dtype: DType) -> bool:
    return dtype is INDEX or dtype.name.startswith("int")


def _mangled(kind: str, lanes: int) -> str:
    return f"v{lanes}" * (lanes > 1) + {"half": "f16", "float": "f32", "double": "f64"}.get(kind, kind)


def _vector(kind: str, lanes: int) -> str:
    return f"<{lanes} x {kind}>" if lanes > 1 else kind


def _listed(kind: str, values: Iterable[object]) -> str:
    return f"<{', '.join(f'{kind} {value}' for value in values)}>"


def _all_of(conditions: Sequence[Node]) -> Node:
    return functools.reduce(functools.partial(make, "and", BOOL), conditions)


def _is_harmless(load: Node) -> bool:
    """Whether lanes that are off may read it too: floats within a private buffer at every step."""
    limits = zip(map(indices.bounds, load.args), map(indices.bounds, load.value.shape), strict=True)
    is_within = all(low >= 0 and high < least for (low, high), (least, _) in limits)
    return load.value.scope == "local" and load.dtype.is_inexact and is_within


class Values:
    """Within a vector loop, a node that depends on ``lane`` is a vector, and ``mask`` says which
    lanes are on.
    """

    def __init__(self, addressing: Addressing) -> None:
        self.addressing = addressing
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.known: dict[Node, str] = {}
        self.steps: dict[Node, Node] = {}  # Those of the unrolled loops around.
        self.pointers: dict[Buffer, str] = {}
        self.block = "entry"
        self.lane: Node | None = None
        self.lanes, self.mask = 1, ""
        self.lanes_on: Node | None = None  # How many, where the mask is known to hold just the first few.
        self.is_at_edge = False  # Whether some lane is likely to be off, so that asking is of no use.
        self.fuses = False  # Whether a product may go unrounded into an addition.
        self._serials = itertools.count()
        # An unrolled loop asks the same questions at every step.
        self._variables_in = functools.cache(nodes.variables_in)
        self._offsets = functools.cache(addressing.lane_offsets)
        self._offset = functools.cache(addressing.offset)

    def fresh(self, stem: str = "%v") -> str:
        return f"{stem}{next(self._serials)}"

    def emit(self, text: str) -> str:
        self.lines.append(f"  {(name := self.fresh())} = {text}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        self.declarations.add(f"declare {result} @{name}({', '.join(kind for kind, _ in arguments)})")
        text = f"call {result} @{name}({', '.join(map(' '.join, arguments))})"
        if result == "void":
            self.lines.append(f"  {text}")
            return ""
        return self.emit(text)

    @contextlib.contextmanager
    def scope(self, mask: str | None = None) -> Iterator[None]:
        """What is worked out inside does not hold outside."""
        saved, self.known = (self.known, self.mask), dict(self.known)
        self.mask = self.mask if mask is None else mask
        yield
        self.known, self.mask = saved

    def width(self, *roots: Node) -> int:
        return self.lanes if self.lane and self.lane in self._variables_in(*roots) else 1

    def get(self, node: Node, lanes: int = 1) -> str:
        if node not in self.known:
            self.known[node] = self._evaluate(node, self.width(node))
        return (
            self._splat(self.known[node], scalar_type(node.dtype), lanes)
            if lanes > self.width(node)
            else self.known[node]
        )

    def _splat(self, value: str, kind: str, lanes: int) -> str:
        if lanes == 1:
            return value
        first = self.emit(f"insertelement {_vector(kind, lanes)} poison, {kind} {value}, i32 0")
        return self.emit(
            f"shufflevector {_vector(kind, lanes)} {first}, {_vector(kind, lanes)} poison, "
            f"<{lanes} x i32> zeroinitializer"
        )

    def both(self, mask: str, other: str) -> str:
        return self.emit(f"and <{self.lanes} x i1> {mask}, {other}") if mask else other

    def _evaluate(self, node: Node, lanes: int) -> str:
        op, dtype = node.op, node.dtype
        kind = _vector(scalar_type(dtype), lanes)
        if op == "const":
            with np.errstate(over="ignore"):
                rounded = (
                    node.value if dtype is FLOAT64 or not dtype.is_inexact else float(np.float32(node.value))
                )
            return f"0x{struct.pack('>d', rounded).hex()}" if dtype.is_inexact else str(node.value)
        if op == "var":
            return _listed("i64", range(lanes))
        if op in ("load", "select", "call"):
            return {"load": self._load, "select": self._select, "call": self._math}[op](node, lanes)
        if lanes > 1 and (mask := self._lanes_that_pass(node)):
            return mask
        if self.fuses and op == "add" and dtype.is_inexact and node.args[1].op == "mul":
            # As one step, or LLVM may move the addition away from the product.
            operands = [(kind, self.get(arg, lanes)) for arg in (*node.args[1].args, node.args[0])]
            return self.call(kind, f"llvm.fmuladd.{_mangled(scalar_type(dtype), lanes)}", *operands)
        a, *rest = (self.get(arg, lanes) for arg in node.args)
        given = node.args[0].dtype
        if op == "unrounded":
            return a
        if op == "cast":
            return self._cast(a, given, dtype, lanes)
        if op == "bitcast":
            return self.emit(f"bitcast {_vector(scalar_type(given), lanes)} {a} to {kind}")
        if op in ("neg", "not"):
            return self.emit(
                f"fneg {kind} {a}" if op == "neg" else f"xor {kind} {a}, {self._splat('true', 'i1', lanes)}"
            )
        (b,), sign = rest, "s" if _is_signed(given) else "u"
        if op in nodes.COMPARISONS:
            how = f"fcmp {_ORDERED[op]}" if given.is_inexact else f"icmp {sign * (op[0] == 'l')}{op}"
            return self.emit(f"{how} {_vector(scalar_type(given), lanes)} {a}, {b}")
        if op in ("min", "max"):
            name = f"{op}imum" if dtype.is_inexact else f"{sign}{op}"
            return self.call(kind, f"llvm.{name}.{_mangled(scalar_type(dtype), lanes)}", (kind, a), (kind, b))
        if op in ("floordiv", "mod"):
            return self._divide(node, lanes)
        if op in ("quotient", "rest"):
            return self.emit(f"{sign}{'div' if op == 'quotient' else 'rem'} {kind} {a}, {b}")
        return self.emit(
            f"f{op}{' contract' * self.fuses} {kind} {a}, {b}"
            if dtype.is_inexact
            else f"{op}{' nsw' * (dtype is INDEX)} {kind} {a}, {b}"
        )

    def _lanes_that_pass(self, condition: Node) -> str | None:
        """An ordering of indices that move evenly with the lane, in 32 bits instead of 64."""
        assert self.lane
        index = shortfall(condition)
        rise = slope(index, self.lane) if index else None
        if not index or not rise or (reach := abs(rise) * self.lanes) >= 1 << 31:
            return None
        room = indices.combine([(self.lane, rise), (index, -1)])
        clamped = indices.extreme("max", indices.extreme("min", room, constant(reach)), constant(-reach))
        limit = self._splat(self.emit(f"trunc i64 {self.get(clamped)} to i32"), "i32", self.lanes)
        steps = _listed("i32", [rise * lane for lane in range(self.lanes)])
        return self.emit(f"icmp slt {_vector('i32', self.lanes)} {steps}, {limit}")

    def _divide(self, node: Node, lanes: int) -> str:
        """As in Python and NumPy, and with no trap for a divisor of 0 or -1."""
        (a, b), dtype = node.args, node.dtype
        zero, one = constant(0, dtype), constant(1, dtype)
        if dtype is INDEX and indices.bounds(a)[0] >= 0 and indices.bounds(b)[0] > 0:
            kind = _vector("i64", lanes)
            return self.emit(
                f"{'udiv' if node.op == 'floordiv' else 'urem'} {kind} {self.get(a, lanes)}, "
                f"{self.get(b, lanes)}"
            )
        is_odd = nodes.compare("eq", b, zero)
        is_odd = (
            make("or", BOOL, is_odd, nodes.compare("eq", b, constant(-1, dtype)))
            if _is_signed(dtype)
            else is_odd
        )
        safe = make("select", dtype, is_odd, one, b)
        rest = make("rest", dtype, a, safe)
        differ = make("xor", BOOL, nodes.compare("lt", rest, zero), nodes.compare("lt", safe, zero))
        is_short = make("and", BOOL, nodes.compare("ne", rest, zero), differ)
        if node.op == "mod":
            return self.get(make("add", dtype, rest, make("select", dtype, is_short, b, zero)), lanes)
        floored = make(
            "sub", dtype, make("quotient", dtype, a, safe), make("select", dtype, is_short, one, zero)
        )
        return self.get(make("select", dtype, is_odd, make("mul", dtype, a, b), floored), lanes)

    def _cast(self, value: str, given: DType, wanted: DType, lanes: int) -> str:
        start, end = (_vector(scalar_type(dtype), lanes) for dtype in (given, wanted))
        if wanted is BOOL:
            return self.emit(
                f"{'fcmp une' if given.is_inexact else 'icmp ne'} {start} {value}, zeroinitializer"
            )
        if given.is_inexact and not wanted.is_inexact:
            types = ".".join(_mangled(scalar_type(dtype), lanes) for dtype in (wanted, given))
            return self.call(
                end, f"llvm.fpto{'s' if _is_signed(wanted) else 'u'}i.sat.{types}", (start, value)
            )
        if wanted.is_half and given is not FLOAT32 and given.size > 2:  # float32 would round it first.
            wide = self._cast(value, given, FLOAT64, lanes)
            value = self._apply(llvm_halves.rounded_to_odd, wide, FLOAT64, lanes)
        elif start != end:
            if given.is_inexact:
                how = "fpext" if wanted is FLOAT64 else "fptrunc"
            elif wanted.is_inexact:
                how = "sitofp" if _is_signed(given) else "uitofp"
            else:
                grows = int(scalar_type(wanted)[1:]) > int(scalar_type(given)[1:])
                how = ("sext" if _is_signed(given) else "zext") if grows else "trunc"
            value = self.emit(f"{how} {start} {value} to {end}")
        return self._widen(self._narrow(value, wanted, lanes), wanted, lanes)

    def _apply(
        self, formula: Callable[[Node], Node], value: str, dtype: DType, lanes: int, fuses: bool = False
    ) -> str:
        """A formula of one value that is already in a register."""
        given = Node("given", dtype, (self.lane,) if self.lane and lanes > 1 else ())
        self.known[given], fused, self.fuses = value, self.fuses, fuses
        result, self.fuses = self.get(formula(given), lanes), fused
        return result

    def _narrow(self, value: str, dtype: DType, lanes: int) -> str:
        start, end, words = (_vector(kind, lanes) for kind in (scalar_type(dtype), stored_type(dtype), "i32"))
        if stored_type(dtype) == "i16" and dtype.is_half:
            formula = llvm_halves.to_bfloat16 if dtype is BFLOAT16 else llvm_halves.to_float16
            return self.emit(f"trunc {words} {self._apply(formula, value, FLOAT32, lanes)} to {end}")
        if start == end:
            return value
        return self.emit(f"{'zext' if dtype is BOOL else 'fptrunc'} {start} {value} to {end}")

    def _widen(self, value: str, dtype: DType, lanes: int) -> str:
        start, end, words = (_vector(kind, lanes) for kind in (stored_type(dtype), scalar_type(dtype), "i32"))
        if stored_type(dtype) == "i16" and dtype.is_half:
            formula = llvm_halves.from_bfloat16 if dtype is BFLOAT16 else llvm_halves.from_float16
            return self._apply(formula, self.emit(f"zext {start} {value} to {words}"), INT32, lanes)
        if dtype is BOOL:
            return self.emit(f"icmp ne {start} {value}, zeroinitializer")
        return value if start == end else self.emit(f"fpext {start} {value} to {end}")

    def _math(self, node: Node, lanes: int) -> str:
        element = scalar_type(node.dtype)
        kind, values = _vector(element, lanes), [self.get(arg, lanes) for arg in node.args]
        if node.value in _IN_VECTORS and element == "float":
            return self._apply(_IN_VECTORS[node.value], values[0], FLOAT32, lanes, fuses=True)
        if node.value in _INTRINSICS:
            return self.call(
                kind, f"llvm.{_INTRINSICS[node.value]}.{_mangled(element, lanes)}", (kind, values[0])
            )
        name, result = node.value + "f" * (element == "float"), "poison"
        if lanes == 1:
            return self.call(element, name, *((element, value) for value in values))
        for lane in range(lanes):
            own = self.call(
                element,
                name,
                *((element, self.emit(f"extractelement {kind} {v}, i32 {lane}")) for v in values),
            )
            result = self.emit(f"insertelement {kind} {result}, {element} {own}, i32 {lane}")
        return result

    def _select(self, node: Node, lanes: int) -> str:
        """A side that reads memory runs only where it is chosen."""
        condition, chosen, otherwise = node.args
        if not any(load not in self.known for side in (chosen, otherwise) for load in nodes.loads_in(side)):
            return self._blend(node, lanes, with_masks=False)
        if self.lane is None or self.width(condition) == 1:
            return self._branch(node, lanes, condition, lambda: self.get(otherwise, lanes))
        if self.prefers_masks(node):
            return self._with_few_masks(node, lanes)
        # Padding is rare, so it pays to ask first whether every lane is inside.
        parts = conjuncts(condition)
        is_affine = all(part.op in nodes.COMPARISONS and part.args[0].dtype is INDEX for part in parts)
        if is_affine and (ends := holds_in_all_lanes(parts, self.lane, lanes)):
            return self._branch(node, lanes, _all_of(ends), lambda: self._blend(node, lanes, with_masks=True))
        return self._blend(node, lanes, with_masks=True)

    def prefers_masks(self, *roots: Node) -> bool:
        """Whether they cost less than asking first if every lane is on."""
        loads = [load for root in roots for load in nodes.loads_in(root) if self.width(load) > 1]
        offsets = (self._offsets(load, self.lane, self.lanes) for load in loads if not _is_harmless(load))
        return (
            self.is_at_edge and jit.has_mask_registers() and all(own and own.are_adjacent for own in offsets)
        )

    def _with_few_masks(self, node: Node, lanes: int) -> str:
        """What holds for all lanes alike is a branch. The mask can then often move out of the loop."""
        condition, chosen, otherwise = node.args
        alike = [part for part in conjuncts(condition) if self.width(part) == 1]
        if not alike:
            return self._blend(node, lanes, with_masks=True)
        varying = _all_of([part for part in conjuncts(condition) if part not in alike])
        inner = make("select", node.dtype, varying, chosen, otherwise)
        return self.get(make("select", node.dtype, _all_of(alike), inner, otherwise), lanes)

    def _branch(self, node: Node, lanes: int, condition: Node, otherwise: Callable[[], str]) -> str:
        labels, results, flag = [self.fresh("side") for _ in range(3)], [], self.get(condition)
        self.lines.append(f"  br i1 {flag}, label %{labels[0]}, label %{labels[1]}")
        sides: list[Callable[[], str]] = [lambda: self.get(node.args[1], lanes), otherwise]
        for label, side in zip(labels, sides, strict=False):
            self.start(label)
            with self.scope():
                results.append(f"[{side()}, %{self.block}]")
            self.lines.append(f"  br label %{labels[2]}")
        self.start(labels[2])
        return self.emit(f"phi {_vector(scalar_type(node.dtype), lanes)} {', '.join(results)}")

    def _blend(self, node: Node, lanes: int, with_masks: bool) -> str:
        condition, kind, sides = node.args[0], _vector(scalar_type(node.dtype), lanes), []
        flags = f"{_vector('i1', self.width(condition))} {self.get(condition)}"
        for side, when in zip(node.args[1:], (condition, make("not", BOOL, condition)), strict=True):
            with self.scope(self.both(self.mask, self.get(when))) if with_masks else contextlib.nullcontext():
                sides.append(self.get(side, lanes))
        return self.emit(f"select {flags}, {kind} {sides[0]}, {kind} {sides[1]}")

    def _address(self, load: Node, lanes: int) -> tuple[str, bool]:
        """A pointer to the first lane's element if they are adjacent, or else a vector of pointers."""
        offset, kind, base = self._offset(load), stored_type(load.dtype), self.pointers[load.value]
        if lanes > 1 and (found := self._offsets(load, self.lane, lanes)) and found.are_adjacent:
            offset, lanes = found.first, 1
        return self.emit(
            f"getelementptr {kind}, ptr {base}, {_vector('i64', lanes)} {self.get(offset, lanes)}"
        ), lanes == 1

    def _masked(
        self, verb: str, load: Node, lanes: int, address: str, is_adjacent: bool, value: str = ""
    ) -> str:
        kind, pointer = _vector(stored_type(load.dtype), lanes), "ptr" if is_adjacent else f"<{lanes} x ptr>"
        verb = verb if is_adjacent else {"load": "gather", "store": "scatter"}[verb]
        types = _mangled(stored_type(load.dtype), lanes), _mangled("p0", 1 if is_adjacent else lanes)
        name = ".".join(["llvm.masked", verb, *types])
        common = (
            (pointer, address),
            ("i32", str(load.dtype.size)),
            (f"<{lanes} x i1>", self.mask or self._splat("true", "i1", lanes)),
        )
        return (
            self.call("void", name, (kind, value), *common)
            if value
            else self.call(kind, name, *common, (kind, "zeroinitializer"))
        )

    def _load(self, node: Node, lanes: int) -> str:
        if lanes > 1 and self.mask and _is_harmless(node):
            with self.scope(mask=""):
                return self._load(node, lanes)
        kind = _vector(stored_type(node.dtype), lanes)
        if lanes > 1 and self.lane and self.addressing.lane_step(node, self.lane) == 0:
            in_any_lane = nodes.substitute(node, {self.lane: indices.ZERO})
            return self._splat(self._load(in_any_lane, 1), scalar_type(node.dtype), lanes)
        if lanes > 1 and (offsets := self._near_offsets(node)):
            return self._widen(self._shuffled(node, offsets), node.dtype, lanes)
        if lanes > 1 and (addresses := self._evenly_apart(node)):
            element, result = stored_type(node.dtype), "poison"
            for lane, address in enumerate(addresses):
                own = self.emit(f"load {element}, ptr {address}, align {node.dtype.size}")
                result = self.emit(f"insertelement {kind} {result}, {element} {own}, i32 {lane}")
            return self._widen(result, node.dtype, lanes)
        address, is_adjacent = self._address(node, lanes)
        if lanes == 1 and self.mask:  # If no lane wants it, it may not exist.
            wanted = self.call(
                "i1", f"llvm.vector.reduce.or.v{self.lanes}i1", (f"<{self.lanes} x i1>", self.mask)
            )
            address = self.emit(f"select i1 {wanted}, ptr {address}, ptr @nothing")
        if lanes == 1 or (is_adjacent and not self.mask):
            return self._widen(
                self.emit(f"load {kind}, ptr {address}, align {node.dtype.size}"), node.dtype, lanes
            )
        return self._widen(self._masked("load", node, lanes, address, is_adjacent), node.dtype, lanes)

    def _evenly_apart(self, load: Node) -> list[str] | None:
        """Each lane's address, if all are on and lie a stride apart.

        AVX2 has no scatter, and its gather is often slower than single loads. LLVM would then take a vector
        of addresses apart, which costs more than the accesses do.
        """
        assert self.lane
        is_even = all(slope(index, self.lane) is not None for index in load.args)
        if (
            self.mask
            or not is_even
            or jit.has_mask_registers()
            or self.addressing.lane_step(load, self.lane) == 1
        ):
            return None
        offset, element = self._offset(load), stored_type(load.dtype)
        first, second = (self.get(nodes.substitute(offset, {self.lane: constant(n)})) for n in (0, 1))
        step = self.emit(f"sub i64 {second}, {first}")
        addresses = [self.emit(f"getelementptr {element}, ptr {self.pointers[load.value]}, i64 {first}")]
        while len(addresses) < self.lanes:
            addresses.append(self.emit(f"getelementptr {element}, ptr {addresses[-1]}, i64 {step}"))
        return addresses

    def _near_offsets(self, load: Node) -> LaneOffsets | None:
        """Some are constants only at a given step of an unrolled loop, like those of (16 * i + lane) // 3."""
        offsets = self._offsets(load, self.lane, self.lanes)
        if not offsets and self.steps:
            offsets = self._offsets(nodes.substitute(load, self.steps), self.lane, self.lanes)
        if not offsets or not offsets.are_near:
            return None
        # Under a mask, each element of a run takes the flag of the one lane that wants it.
        return None if self.mask and len(set(offsets.distances)) < self.lanes else offsets

    def _shuffled(self, load: Node, offsets: LaneOffsets) -> str:
        """Loads runs of memory that hold the lanes' elements, and picks those out. A gather is slower."""
        element, distances, size = stored_type(load.dtype), offsets.distances, offsets.run_length
        lanes, first = len(distances), self.get(offsets.first)
        kind, whole, result = f"<{size} x {element}>", _vector(element, lanes), "poison"
        base = self.emit(f"getelementptr {element}, ptr {self.pointers[load.value]}, i64 {first}")
        for start in offsets.run_starts:
            address = self.emit(f"getelementptr {element}, ptr {base}, i64 {start}")
            if self.mask:
                piece = self._masked_run(load, address, [at - start for at in distances], size)
            else:
                piece = self.emit(f"load {kind}, ptr {address}, align {load.dtype.size}")
            places = [at - start if 0 <= at - start < size else "poison" for at in distances]
            spread = self.emit(
                f"shufflevector {kind} {piece}, {kind} poison, <{lanes} x i32> {_listed('i32', places)}"
            )
            sources = [lane if place == "poison" else lanes + lane for lane, place in enumerate(places)]
            result = self.emit(
                f"shufflevector {whole} {result}, {whole} {spread}, <{lanes} x i32> {_listed('i32', sources)}"
            )
        return result

    def _masked_run(self, load: Node, address: str, places: list[int], size: int) -> str:
        """Only the elements at the places of lanes that are on."""
        flags, off = _vector("i1", self.lanes), self.lanes
        wanting = _listed("i32", [places.index(at) if at in places else off for at in range(size)])
        mask = self.emit(
            f"shufflevector {flags} {self.mask}, {flags} zeroinitializer, <{size} x i32> {wanting}"
        )
        with self.scope(mask):
            return self._masked("load", load, size, address, is_adjacent=True)

    def fetch(self, loads: Sequence[Node]) -> None:
        """Into the second level of the cache. An address that does not exist does no harm."""
        for load in loads:
            address, _ = self._address(load, 1)
            self.call("void", "llvm.prefetch.p0", ("ptr", address), ("i32", "0"), ("i32", "2"), ("i32", "1"))

    def store(self, target: Node, value: Node) -> None:
        lanes = self.lanes if self.lane else 1
        stored = self._narrow(self.get(value, lanes), target.dtype, lanes)
        element = stored_type(target.dtype)
        if lanes > 1 and (addresses := self._evenly_apart(target)):
            for lane, address in enumerate(addresses):
                own = self.emit(f"extractelement {_vector(element, lanes)} {stored}, i32 {lane}")
                self.lines.append(f"  store {element} {own}, ptr {address}, align {target.dtype.size}")
            return
        address, is_adjacent = self._address(target, lanes)
        if is_adjacent and not self.mask:
            self.lines.append(
                f"  store {_vector(stored_type(target.dtype), lanes)} {stored}, ptr {address}, "
                f"align {target.dtype.size}"
            )
        elif is_adjacent and self.lanes_on and not jit.has_mask_registers():
            name, text = llvm_tails.store_first(element, target.dtype.size, lanes)
            self.declarations.add(text)
            arguments = f"{_vector(element, lanes)} {stored}, ptr {address}, i64 {self.get(self.lanes_on)}"
            self.lines.append(f"  call void @{name}({arguments})")
        else:
            self._masked("store", target, lanes, address, is_adjacent, stored)
