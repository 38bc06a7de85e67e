"""One small PTX kernel for each form of each instruction, to run on the machine and on a GPU.

In a case, =T is a result of type T and $T is an input. Run this file on a GPU to record its answers.
"""

import hashlib
import itertools
import json
import math
import random
import re
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import halotile as ht
from support import gpu, texture_cases

RECORD = Path(__file__).parent.parent / "check" / "h100_answers.json"
THREADS = 512
ROUNDINGS = ("rn", "rz", "rm", "rp")
INTEGERS = ("u16", "s16", "u32", "s32", "u64", "s64")
HALVES = ("f16", "f16x2", "bf16", "bf16x2")
FLOAT_TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
# Inputs that are bit counts, lanes, or small whole numbers whose sums are exact.
NARROW = {
    "count": "b32",
    "lane": "b32",
    "wf16x2": "b32",
    "wbf16x2": "b32",
    "wf32": "f32",
    "wf64": "f64",
    "few": "b32",
    "we4m3x4": "b32",
    "we5m2x4": "b32",
    "kept": "b32",
    "keptpair": "b32",
}
TINY_FLOAT_TYPES = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
# For each group of four in a sparse matrix, the two places that may be kept. tf32 keeps one pair.
KEPT_PLACES = {"kept": (0b0100, 0b1000, 0b1001, 0b1100, 0b1101, 0b1110), "keptpair": (0b0100, 0b1110)}


def each(template, **choices):
    return [
        template.format(**dict(zip(choices, c, strict=True))) for c in itertools.product(*choices.values())
    ]


def vector(kind, count):
    return "{" + ", ".join([kind] * count) + "}"


def mma(shape, types, *parts):
    return f"mma.sync.aligned.{shape}.row.col.{types} " + ", ".join(vector(*part) for part in parts)


STAGED = "mov.u32 t, %tid.x; mov.u32 u, tile; mad.lo.u32 u, t, 16, u; "
CELL = STAGED + "st.shared.{b} [u], ${t}; "

INTEGER_CASES = [
    *each("{o}.{t} ={t}, ${t}, ${t}", o=("add", "sub", "mul.lo", "mul.hi", "min", "max"), t=INTEGERS),
    *each("or.b{n} x{n}, $b{n}, 2; and.b{n} x{n}, x{n}, -2; {o}.{s}{n} =b{n}, $b{n}, x{n}", o=("div", "rem"), s="us", n=(16, 32, 64)),
    *each("{o}.{t} ={t}, ${t}, ${t}, ${t}", o=("mad.lo", "mad.hi", "sad"), t=INTEGERS),
    *each("mul.wide.{s}16 =b32, $b16, $b16; mad.wide.{s}32 =b64, $b32, $b32, $b64", s="us"),
    *each("mul24.{p}.{t} ={t}, ${t}, ${t}; mad24.{p}.{t} ={t}, ${t}, ${t}, ${t}", p=("lo", "hi"), t=("u32", "s32")),
    *each("{o}.{t} ={t}, ${t}", o=("abs", "neg"), t=("s16", "s32", "s64")),
    *each("{o} =b32, $b32, $b32", o=("add.sat.s32", "sub.sat.s32", "max.relu.s32", "min.s16x2", "add.u16x2")),
    *each("{o}.cc.{t} ={t}, ${t}, ${t}; {o}c.cc.{t} ={t}, ${t}, ${t}; {o}c.{t} ={t}, ${t}, ${t}", o=("add", "sub"), t=("u32", "s64")),
    "mad.lo.cc.u32 =b32, $b32, $b32, $b32; madc.hi.cc.u32 =b32, $b32, $b32, $b32; addc.u32 =b32, 0, 0",
    *each("{o}.{t} ={t}, ${t}, ${t}", o=("and", "or", "xor"), t=("pred", "b16", "b32", "b64")),
    *each("{o}.{t} ={t}, ${t}", o=("not", "cnot"), t=("b16", "b32", "b64")),
    *each("lop3.b32 =b32, $b32, $b32, $b32, {n}", n=(0x96, 0xE8, 0x1B)),
    *each("shl.b{n} =b{n}, $b{n}, $count; shr.u{n} =b{n}, $b{n}, $count; shr.s{n} =b{n}, $b{n}, $count", n=(16, 32, 64)),
    *each("shf.{d}.{m}.b32 =b32, $b32, $b32, $count", d="lr", m=("wrap", "clamp")),
    *each("popc.{t} =b32, ${t}; clz.{t} =b32, ${t}; brev.{t} ={t}, ${t}", t=("b32", "b64")),
    *each("bfind{m}.{t} =b32, ${t}", m=("", ".shiftamt"), t=INTEGERS[2:]),
    *each("bfe.{t} ={t}, ${t}, $count, $count", t=INTEGERS[2:]),
    *each("bfi.{t} ={t}, ${t}, ${t}, $count, $count", t=("b32", "b64")),
    *each("bmsk.{m}.b32 =b32, $count, $count; szext.{m}.{t} =b32, $b32, $count", m=("clamp", "wrap"), t=("u32", "s32")),
    "prmt.b32 =b32, $b32, $b32, $b32",
    "sub.s32 t, $few, 2; fns.b32 =b32, $b32, $lane, t",
    *each("{o}.{a}.{b} =b32, $b32, $b32, $b32", o=("dp4a", "dp2a.lo", "dp2a.hi"), a=("u32", "s32"), b=("u32", "s32")),
    *each("setp.{c}.{t} =pred, ${t}, ${t}", c=("eq", "ne", "lt", "le", "gt", "ge"), t=INTEGERS),
    *each("setp.{c}.{o}.u32 =pred|=pred, $b32, $b32, !$pred", c=("lo", "hs"), o=("and", "or", "xor")),
    "set.lt.u32.s32 =b32, $b32, $b32; set.ge.f32.u64 =f32, $b64, $b64",
    "selp.b16 =b16, $b16, $b16, $pred; slct.b64.s32 =b64, $b64, $b64, $b32; slct.b32.f32 =b32, $b32, $b32, $f32",
    "mov.b64 {=b16, =b16, =b16, =b16}, $b64; mov.b64 =b64, {$b32, $b32}; mov.b64 =b64, {$b16, $b16, $b16, $b16}",
]  # fmt: skip

FLOAT_CASES = [
    *each("{o}.{r}.{t} ={t}, ${t}, ${t}", o=("add", "sub", "mul", "div"), r=ROUNDINGS, t=("f32", "f64")),
    *each("fma.{r}.{t} ={t}, ${t}, ${t}, ${t}; sqrt.{r}.{t} ={t}, ${t}; rcp.{r}.{t} ={t}, ${t}", r=ROUNDINGS, t=("f32", "f64")),
    *each("{o}.rn.{m}.{t} ={t}, ${t}, ${t}", o=("add", "mul"), m=("ftz", "sat"), t=("f32", "f16", "f16x2")),
    *each("{o}.rn.{t} ={t}, ${t}, ${t}", o=("add", "sub", "mul"), t=HALVES),
    *each("fma.rn{m}.{t} ={t}, ${t}, ${t}, ${t}", m=("", ".relu"), t=HALVES),
    *each("{o}.{t} ={t}, ${t}, ${t}", o=("min", "max", "min.NaN", "max.NaN"), t=(*HALVES, "f32")),
    *each("{o}.f64 =f64, $f64, $f64", o=("min", "max")),
    "copysign.f64 =f64, $wf64, $f64",  # A NaN's sign is left open.
    *each("{o}.{t} ={t}, ${t}", o=("abs", "neg"), t=(*HALVES, "f32", "f64")),
    *each("setp.{c}.{t} =pred, ${t}, ${t}", c=("eq", "ne", "lt", "ge", "equ", "neu", "leu", "gtu", "num", "nan"), t=FLOAT_TYPES),
    *each("setp.lt.{t} =pred|=pred, ${t}, ${t}; set.geu.{t}.{t} ={t}, ${t}, ${t}; set.ne.u32.{t} =b32, ${t}, ${t}", t=("f16x2", "bf16x2")),
    *each("testp.{c}.{t} =pred, ${t}", c=("finite", "infinite", "number", "notanumber", "normal", "subnormal"), t=("f32", "f64")),
]  # fmt: skip

CONVERSION_CASES = [
    *each("cvt.{a}.{b} ={a}, ${b}", a=INTEGERS, b=INTEGERS),
    *each("cvt.{s}32.{s}8 =b32, $b32; cvt.sat.{s}8.s32 =b32, $b32; cvt.sat.{s}32.s64 =b32, $b64; cvt.{s}64.{s}32 =b64, $b64", s="us"),
    *each("cvt.{r}.{a}.{b} ={a}, ${b}", r=ROUNDINGS, a=FLOAT_TYPES, b=("s32", "u32", "s64", "u64")),
    *each("cvt.{r}i.{a}.{b} ={a}, ${b}", r=ROUNDINGS, a=INTEGERS, b=("f16", "f32", "f64")),
    *each("cvt.{r}i.{t}.{t} ={t}, ${t}", r=ROUNDINGS, t=FLOAT_TYPES),
    *each("cvt.{r}.f32.f64 =f32, $f64; cvt.{r}.{t}.f32 ={t}, $f32; cvt.{r}.{t}.f64 ={t}, $f64", r=ROUNDINGS, t=("f16", "bf16")),
    *each("cvt.{a}.{b} ={a}, ${b}", a=("f32", "f64"), b=("f16", "bf16")),
    *each("cvt.{m}.{t}x2.f32 ={t}x2, $f32, $f32", m=("rn", "rz", "rn.relu", "rn.satfinite"), t=("f16", "bf16")),
    "cvt.f64.f32 =f64, $f32; cvt.sat.f32.f32 =f32, $f32; cvt.ftz.f32.f32 =f32, $f32; cvt.rzi.ftz.s32.f32 =b32, $f32",
    "max.f32 y, $f32, 0f80000000; cvt.rna.tf32.f32 t, y; and.b32 =b32, t, 0xffffe000",
]  # fmt: skip

MEMORY_CASES = [
    *each(STAGED + "st.shared.b64 [u], $b64; ld.shared.{t} =b64, [u]", t=("u8", "s8", "u16", "s16", "u32", "s32")),
    *(
        (CELL + "atom.shared.{o}.{t} ={t}, [u], ${t}; ld.shared.{b} ={t}, [u]").format(o=o, t=t, b="b" + (str(32) if "x2" in t else t.lstrip("busf")))
        for names, types in (
            ("add", "u32 u64 f32 f64"), ("min max", "u32 s32 u64 s64"), ("and or xor exch", "b32 b64"),
            ("inc dec", "u32"), ("add.noftz", "f16 f16x2 bf16 bf16x2"),
        )
        for o in names.split()
        for t in types.split()
    ),
    STAGED + "st.shared.b32 [u], $few; atom.shared.cas.b32 =b32, [u], $few, $b32; ld.shared.b32 =b32, [u]",
    *each(STAGED + "st.shared.v4.b32 [u], {{$b32, $b32, $b32, $b32}}; bar.sync 0; ldmatrix.sync.aligned.m8n8.x4{m}.shared.b16 {{=b32, =b32, =b32, =b32}}, [u]", m=("", ".trans")),
    *each(STAGED + "stmatrix.sync.aligned.m8n8.x4{m}.shared.b16 [u], {{$b32, $b32, $b32, $b32}}; bar.sync 0; ld.shared.v4.b32 {{=b32, =b32, =b32, =b32}}, [u]", m=("", ".trans")),
    STAGED + "cp.async.ca.shared.global [u], [source], 8, $few; cp.async.commit_group; cp.async.wait_group 0; ld.shared.b64 =b64, [u]",
]  # fmt: skip

WARP_CASES = [
    *each("shfl.sync.{m}.b32 =b32|=pred, $b32, $count, {c}, -1", m=("up", "down", "bfly", "idx"), c=(0, 31, 0x181F, 0x1800)),
    *each("setp.lt.u32 p, $count, {n}; vote.sync.{v}.pred =pred, p, -1; vote.sync.ballot.b32 =b32, !p, -1", v=("all", "any", "uni"), n=(2, 69)),
    "match.any.sync.b32 =b32, $few, -1; shr.u32 t, $count, 6; match.all.sync.b32 =b32|=pred, t, -1; activemask.b32 =b32",
    *each("redux.sync.{o} =b32, $b32, -1", o=("add.s32", "min.s32", "max.u32", "and.b32", "or.b32", "xor.b32")),
    "bar.red.popc.u32 =b32, 0, $pred; bar.red.and.pred =pred, 0, $pred; bar.red.or.pred =pred, 0, $pred",
    *each("mov.u32 =b32, %{r}", r=("laneid", "lanemask_eq", "lanemask_lt", "lanemask_le", "lanemask_gt", "lanemask_ge")),
    "movmatrix.sync.aligned.m8n8.trans.b16 =b32, $b32",
    *(mma(f"m16n8k{8 * n}", f"f32.{t}.{t}.f32", ("=wf32", 4), (f"$w{t}x2", 2 * n), (f"$w{t}x2", n), ("$wf32", 4)) for t in ("f16", "bf16") for n in (1, 2)),
    mma("m16n8k16", "f16.f16.f16.f16", ("=f16x2", 2), ("$wf16x2", 4), ("$wf16x2", 2), ("$wf16x2", 2)),
    *(mma(f"m16n8k{4 * n}", "f32.tf32.tf32.f32", ("=wf32", 4), ("$wf32", 2 * n), ("$wf32", n), ("$wf32", 4)) for n in (1, 2)),
    *(mma(f"m16n8k{16 * n}", "s32.s8.u8.s32", ("=b32", 4), ("$b32", 2 * n), ("$b32", n), ("$b32", 4)) for n in (1, 2)),
    mma("m8n8k16", "satfinite.s32.s8.s8.s32", ("=b32", 2), ("$b32", 1), ("$b32", 1), ("$b32", 2)),
    mma("m8n8k4", "f64.f64.f64.f64", ("=f64", 2), ("$wf64", 1), ("$wf64", 1), ("$wf64", 2)),
    *(mma(f"m16n8k{4 * n}", "f64.f64.f64.f64", ("=f64", 4), ("$wf64", 2 * n), ("$wf64", n), ("$wf64", 4)) for n in (1, 2, 4)),
]  # fmt: skip

SIGNS = ("u32.u32.u32", "s32.s32.s32", "u32.s32.u32", "s32.u32.s32")
VIDEO = ("vadd", "vsub", "vabsdiff", "vmin", "vmax")
VIDEO_CASES = [
    *each("{o}.{t}.sat =b32, $b32, $b32", o=VIDEO, t=SIGNS),
    *each("{o}.{t}.{s} =b32, $b32.h1, $b32, $b32", o=("vsub", "vabsdiff"), t=SIGNS[:2], s=("add", "min", "max")),
    # Not into .h1, for which CUDA 13.0's assembler takes the wrong half of the result.
    *each("vadd.{t}{m} =b32.b1, $b32.b3, $b32.h0, $b32", t=SIGNS[2:], m=("", ".sat")),
    *each("{o}.{t}.u32.{m} =b32, $b32, $count", o=("vshl", "vshr"), t=("u32.u32", "s32.s32"), m=("clamp", "wrap")),
    *each("vshl.{t}.u32.sat.wrap =b32, $b32.h1, $few", t=("u32.s32", "s32.s32")),
    *each("vset.{t}.{c}.add =b32, $b32.b0, $b32.b1, $b32", t=("u32.s32", "s32.s32"), c=("eq", "lt", "ge")),
    *each("vmad.{t}{m} =b32, $b32, $b32.h1, $b32", t=SIGNS[:3], m=("", ".po.shr7", ".sat", ".sat.shr15")),
    *each("vmad.s32.{t}.sat =b32, {p}", t=("u32.u32", "s32.u32"), p=("-$b32, $b32, $b32", "$b32.b2, $b32, -$b32")),
    *each("{o}{n}.{t}.sat =b32, $b32, $b32, $b32", o=(*VIDEO, "vavrg"), n=(2, 4), t=SIGNS[1:3]),
    *each("{o}4.{t} =b32.b310, $b32.b5170, $b32.b2236, $b32", o=("vsub", "vavrg"), t=("u32.u32.u32", "s32.s32.u32.add")),
    *each("vabsdiff2.{t} =b32.h1, $b32.h30, $b32.h12, $b32", t=("u32.u32.u32.add", "s32.s32.s32")),
    *each("vset{n}.{t} =b32, $b32, $b32, $b32", n=(2, 4), t=("u32.u32.gt", "s32.s32.le.add", "s32.u32.ne")),
]  # fmt: skip

BIT_CASES = [
    *each("prmt.b32.{m} =b32, $b32, $b32, $b32", m=("f4e", "b4e", "rc8", "ecl", "ecr", "rc16")),
    *each("cvt.pack.sat.{s}16.s32 =b32, $b32, $b32", s="us"),
    *each("cvt.pack.sat.{s}{n}.s32.b32 =b32, $b32, $count, $b32", s="us", n=(2, 4, 8)),
    *each("lop3.{o}.b32 =b32|=pred, $few, $few, $few, (0xf0 & 0xcc) | ~0xaa & 255, $pred", o=("and", "or")),
    *each("{o}{m}.xorsign.abs.{t} ={t}, ${t}, ${t}", o=("min", "max"), m=("", ".NaN"), t=("f32", "f16", "bf16x2")),
    *each("cvt.rn.satfinite{m}.{t}x2.{s}", m=("", ".relu"), t=TINY_FLOAT_TYPES, s=("f32 =b16, $f32, $f32", "f16x2 =b16, $f16x2")),
    *each("cvt.rn{m}.f16x2.{t}x2 =f16x2, $b16", m=("", ".relu"), t=TINY_FLOAT_TYPES),
]  # fmt: skip


def sparse(shape, types, factor, count, kept, selector, sums="wf32"):
    dense = mma(shape, types, (f"={sums}", 4), (f"${factor}", count), (f"${factor}", count), (f"${sums}", 4))
    return dense.replace("mma.", "mma.sp::ordered_metadata.") + f", ${kept}, {selector}"


PRODUCT_CASES = [
    *(mma(f"m16n8k{16 * n}", f"f32.{a}.{b}.f32", ("=wf32", 4), (f"$w{a}x4", 2 * n), (f"$w{b}x4", n), ("$wf32", 4)) for n in (1, 2) for a, b in (("e4m3", "e5m2"), ("e5m2", "e4m3"))),
    mma("m16n8k32", "f16.e4m3.e4m3.f16", ("=f16x2", 2), ("$we4m3x4", 4), ("$we4m3x4", 2), ("$wf16x2", 2)),
    *(mma(f"m{m}n8k{k * n}", t, ("=b32", m // 4), ("$b32", m // 8 * n), ("$b32", n), ("$b32", m // 4)) for m, n in ((8, 1), (16, 1), (16, 2)) for k, t in ((32, "s32.s4.u4.s32"), (128, "s32.b1.b1.s32.and.popc"), (128, "s32.b1.b1.s32.xor.popc"))),
    *(mma("m8n8k4", f"{d}.f16.f16.{c}", (f"=w{d}" if d == "f32" else "=f16x2", 8 if d == "f32" else 4), ("$wf16x2", 2), ("$wf16x2", 2), ("$wf32", 8) if c == "f32" else ("$wf16x2", 4)).replace("row.col", layouts) for d, c, layouts in (("f16", "f16", "row.col"), ("f32", "f32", "col.row"), ("f32", "f16", "row.row"))),
    sparse("m16n8k16", "f32.f16.f16.f32", "wf16x2", 2, "kept", 3),
    sparse("m16n8k32", "f32.bf16.bf16.f32", "wbf16x2", 4, "kept", 1),
    sparse("m16n8k8", "f32.tf32.tf32.f32", "wf32", 2, "keptpair", 2),
    sparse("m16n8k16", "f32.tf32.tf32.f32", "wf32", 4, "keptpair", 0),
    sparse("m16n8k32", "s32.s8.u8.s32", "b32", 2, "kept", 1, "b32"),
    sparse("m16n8k64", "s32.s8.s8.s32", "b32", 4, "kept", 0, "b32"),
    sparse("m16n8k64", "s32.u4.s4.s32", "b32", 2, "kept", 0, "b32"),
]  # fmt: skip

FILLED = STAGED + "st.shared.v4.b32 [u], {{$b32, $b32, $b32, $b32}}; bar.sync 0; "
WIDE = "{ .reg .b128 a, b, c; " + STAGED + "mov.b128 a, {$b64, $b64}; st.shared.b128 [u], a; mov.b128 b, {$b32, $b32, $b32, $b32}; "  # fmt: skip
PLACEMENT_CASES = [
    *(
        (FILLED + "wmma.load.{role}.sync.aligned.{layout}.{shape}.shared.{t} {d}, [tile], 32").format(role=role, layout=layout, shape=shape, t=t, d=vector("=b32", count))
        for layout in ("row", "col")
        for shape, rows, columns in (("m16n16k16", 16, 16), ("m32n8k16", 32, 8), ("m8n32k16", 8, 32))
        for role, t, count in (("a", "f16", 8), ("b", "f16", 8), ("a", "s8", rows // 8), ("b", "bf16", columns // 4), ("c", "f16", 4), ("c", "s32", 8))
    ),
    *each(FILLED + "wmma.load.{r}.sync.aligned.{o}.m16n16k8.shared.tf32 {{=b32, =b32, =b32, =b32}}, [tile], 32", r="ab", o=("row", "col")),
    WIDE + "atom.shared.exch.b128 c, [u], b; mov.b128 {=b64, =b64}, c; ld.shared.b128 c, [u]; mov.b128 {=b64, =b64}, c; }",
    WIDE + "atom.shared.cas.b128 c, [u], a, b; atom.shared.cas.b128 c, [u], a, a; mov.b128 {=b64, =b64}, c; }",
    "elect.sync =b32|=pred, -1",
    *each("mov.u32 =b32, {r}", r=("WARP_SZ", "%cluster_ctarank", "%cluster_nctarank", "%nclusterid.x", "%cluster_nctaid.y")),
    "mov.v4.u32 {=b32, =b32, =b32, t}, %ntid; mov.pred =pred, %is_explicit_cluster",
]  # fmt: skip


def wmma(layouts, shape, types, *parts):
    return f"wmma.mma.sync.aligned.{layouts}.{shape}.{types} " + ", ".join(vector(*part) for part in parts)


SHAPES = (("m16n16k16", 16, 16), ("m32n8k16", 32, 8), ("m8n32k16", 8, 32))
# Each warp has 512 bytes of the tile to itself.
OWN_PART = STAGED + "and.b32 t, t, -32; mov.u32 x32, tile; mad.lo.u32 x32, t, 16, x32; "
WMMA_CASES = [
    *(wmma(o, s, "f32.bf16.bf16.f32", ("=wf32", 8), ("$wbf16x2", m // 4), ("$wbf16x2", n // 4), ("$wf32", 8)) for s, m, n in SHAPES for o in ("row.col", "col.row")),
    *(wmma(o, s, f"s32.{t}.{t}.s32{sat}", ("=b32", 8), ("$b32", m // 8), ("$b32", n // 8), ("$b32", 8)) for s, m, n in SHAPES for o, t, sat in (("row.col", "s8", ""), ("col.row", "u8", ".satfinite"))),
    *(wmma(o, s, "f32.f32", ("=wf32", 8), ("$wf16x2", 8), ("$wf16x2", 8), ("$wf32", 8)) for s, _, _ in SHAPES for o in ("row.col", "col.row")),
    *(wmma("row.row", s, "f16.f16", ("=f16x2", 4), ("$wf16x2", 8), ("$wf16x2", 8), ("$wf16x2", 4)) for s, _, _ in SHAPES),
    *(wmma(o, "m16n16k8", "f32.tf32.tf32.f32", ("=wf32", 8), ("$wf32", 4), ("$wf32", 4), ("$wf32", 8)) for o in ("row.col", "col.row")),
    wmma("row.col", "m8n8k4", "f64.f64.f64.f64", ("=f64", 2), ("$wf64", 1), ("$wf64", 1), ("$wf64", 2)),
    wmma("row.col", "m8n8k32", "s32.s4.s4.s32", ("=b32", 2), ("$b32", 1), ("$b32", 1), ("$b32", 2)),
    wmma("row.col", "m8n8k128", "s32.b1.b1.s32", ("=b32", 2), ("$b32", 1), ("$b32", 1), ("$b32", 2)).replace("mma.sync", "mma.and.popc.sync"),
    *(OWN_PART + f"wmma.store.d.sync.aligned.{o}.{s}.shared.f16 [x32], {vector('$b32', 4)}, {n if o == 'row' else m}; bar.sync 0; ld.shared.v4.b32 {vector('=b32', 4)}, [u]" for s, m, n in SHAPES for o in ("row", "col")),
]  # fmt: skip

BARRIER = STAGED + "mbarrier.init.shared.b64 [u], 3; "
RARE_CASES = [
    *each("{o}.{t} =b32, $b32, $b32", o=("max", "min"), t=("u16x2", "relu.s16x2")),
    *each("cvt.{m}.tf32.f32 t, $f32; and.b32 =f32, t, 0xffffe000", m=("rn", "rz", "rn.relu")),
    *each("cvt.rn.{t}", t=("f16.bf16 =f16, $bf16", "bf16.f16 =bf16, $f16", "bf16.s16 =bf16, $s16")),
    *each("cvt.{m}.{t}.f32 ={t}, $f32", m=("rn.relu", "rz.satfinite"), t=("f16", "bf16")),
    *each("cvt.rzi.{a}.bf16 ={a}, $bf16", a=("s32", "u16", "s64")),
    "mad.hi.sat.s32 =b32, $b32, $b32, $b32; mad24.hi.sat.s32 =b32, $b32, $b32, $b32",
    *each("{o}.ftz.{t} ={t}, ${t}, ${t}", o=("min", "max.NaN"), t=("f32", "f16x2")),
    "fma.rn.ftz.sat.f32 =f32, $f32, $f32, $f32; div.rn.ftz.f32 =f32, $f32, $f32; sqrt.rn.ftz.f32 =f32, $f32",
    *each("mov.b{n} x{n}, $f{n}; st.global.b{n} [source], x{n}; atom.global.add.f{n} =f{n}, [source], $f{n}; ld.global.b{n} =f{n}, [source]", n=(32, 64)),
    "st.global.v2.b32 [source], {$f32, $f32}; atom.global.add.v2.f32 {=f32, =f32}, [source], {$f32, $f32}; ld.global.v2.b32 {=f32, =f32}, [source]",
    *each("st.global.v2.b32 [source], {{${t}, ${t}}}; red.global.{o}.noftz.v2.{t} [source], {{${t}, ${t}}}; ld.global.v2.b32 {{={t}, ={t}}}, [source]", o=("add", "min", "max"), t=("f16x2", "bf16x2")),
    STAGED + "st.shared.b16 [u], $b16; mov.b16 x16, $b16; atom.shared.cas.b16 x16, [u], x16, 1; atom.shared.cas.b16 =b16, [u], x16, $b16; ld.shared.b16 =b16, [u]",
    BARRIER + "mbarrier.arrive.noComplete.shared.b64 x64, [u], 1; mbarrier.pending_count.b64 =b32, x64; mbarrier.test_wait.shared.b64 =pred, [u], x64",
    BARRIER + "mbarrier.arrive.shared.b64 x64, [u], 3; mbarrier.test_wait.shared.b64 =pred, [u], x64; mbarrier.test_wait.parity.shared.b64 =pred, [u], 1",
    *each(STAGED + "st.shared.v4.b32 [u], {{$b32, $b32, $b32, $b32}}; bar.sync 0; ldmatrix.sync.aligned.m8n8.x2{m}.shared.b16 {{=b32, =b32}}, [u]", m=("", ".trans")),
    *each("isspacep.{s} =pred, source", s=("global", "shared", "local", "const")),
    *each("mov.u32 =b32, %{r}", r=("nwarpid", "nsmid", "total_smem_size", "aggr_smem_size", "dynamic_smem_size", "reserved_smem_offset_cap")),
]  # fmt: skip

GROUPS = {
    "integers": INTEGER_CASES,
    "floats": FLOAT_CASES,
    "conversions": CONVERSION_CASES,
    "memory": MEMORY_CASES,
    "warps": WARP_CASES,
    "video": VIDEO_CASES,
    "bits": BIT_CASES,
    "products": PRODUCT_CASES,
    "placement": PLACEMENT_CASES,
    "wmma": WMMA_CASES,
    "rare": RARE_CASES,
}


def width(kind):
    kind = NARROW.get(kind, kind)
    return 32 if kind == "pred" or "x2" in kind else int(kind.lstrip("busf"))


def draw(rng, kind):
    """The bits of one input. Half are edge cases. Only random() is stable across Python versions."""
    pick = lambda options: options[int(rng.random() * len(options))]  # noqa: E731
    if kind.endswith("x2"):
        return draw(rng, kind[:-2]) << 16 | draw(rng, kind[:-2])
    if kind.endswith("x4"):
        values = np.array([pick(range(-4, 5)) for _ in range(4)], TINY_FLOAT_TYPES[kind[1:-2]])
        return int.from_bytes(values.tobytes(), "little")
    if kind in KEPT_PLACES:
        return sum(pick(KEPT_PLACES[kind]) << shift for shift in range(0, 32, 4))
    if kind in ("count", "lane", "few", "pred"):
        return pick(range({"count": 70, "lane": 32, "few": 5, "pred": 2}[kind]))
    bits = int(rng.random() * 2**32) << 32 | int(rng.random() * 2**32)
    if kind.lstrip("w") not in FLOAT_TYPES:
        top = 2 ** (width(kind) - 1)
        return pick([bits] * 8 + [bits >> pick(range(64)), 0, 1, 2, -1, -2, top, top - 1]) % (2 * top)
    dtype = FLOAT_TYPES[kind.lstrip("w")]
    info, size = ml_dtypes.finfo(dtype), np.dtype(dtype).itemsize
    edges = [
        0,
        1,
        0.5,
        1.5,
        2.5,
        np.inf,
        np.nan,
        info.max,
        info.tiny,
        info.smallest_subnormal,
        1 + float(info.eps),
        32768,
    ]
    ordinary = (1 + rng.random()) * 2.0 ** pick(range(-14, 15))
    if kind[0] != "w" and rng.random() < 0.25:
        return bits % 256**size
    value = pick(range(5)) if kind[0] == "w" else float(pick([ordinary] * len(edges) + edges))
    sign = pick([1, -1])
    # Whether a product changes a NaN's sign depends on the build of Python.
    signed = math.copysign(value, sign) if math.isnan(value) else value * sign
    return int.from_bytes(np.array(signed, dtype).tobytes(), "little")


def build(case):
    """The PTX, the inputs, and the type of each result."""
    rng, loads, stores, inputs, results = random.Random(case), [], [], [], []

    def register(found):
        kind, is_input = found[2], found[1] == "$"
        name, bits = f"r{len(inputs) + len(results)}", width(kind)
        row = f"[{'source' if is_input else 'target'}+{8 * THREADS * len(inputs if is_input else results)}]"
        loads.append(f".reg .{'pred' if kind == 'pred' else f'b{bits}'} {name};")
        if is_input:
            inputs.append([draw(rng, kind) for _ in range(THREADS)])
            loads.append(
                f"ld.b32 t, {row}; setp.ne.u32 {name}, t, 0;"
                if kind == "pred"
                else f"ld.b{bits} {name}, {row};"
            )
        else:
            results.append(kind)
            stores.append(
                f"selp.u32 t, 1, 0, {name}; st.b32 {row}, t;"
                if kind == "pred"
                else f"st.b{bits} {row}, {name};"
            )
        return name

    body = re.sub(r"([=$])(\w+)", register, case)
    ptx = f""".version 8.7
.target sm_90
.address_size 64
.visible .entry run(.param .u64 inputs, .param .u64 results) {{
.shared .align 32 .b8 tile[{16 * THREADS}];
.reg .b64 source, target, x64; .reg .b32 t, u, x32, y; .reg .b16 x16; .reg .pred p;
ld.param.u64 source, [inputs]; ld.param.u64 target, [results]; mov.u32 t, %tid.x;
mad.wide.u32 source, t, 8, source; mad.wide.u32 target, t, 8, target;
{" ".join(loads)}
{body}{"" if body.endswith("; }") else ";"}
{" ".join(stores)}
ret;
}}"""
    return ptx, np.array(inputs or [[0]], np.uint64), results


def answers(case, on_gpu=False):
    """A row for each result, with every NaN made the same, since PTX leaves a NaN's payload open."""
    ptx, inputs, kinds = build(case)
    results = np.zeros((len(kinds), THREADS), np.uint64)
    if on_gpu:
        gpu.launch(ptx.encode(), "run", 1, THREADS, [inputs, results])
    else:
        report = ht.check.run_kernel(ptx, "run", 1, THREADS, [inputs, results])
        assert report.verdict == "clean", report
    return with_plain_nans(results, kinds)


def with_plain_nans(results, kinds):
    for row, kind in zip(results, kinds, strict=True):
        if dtype := FLOAT_TYPES.get(kind.removesuffix("x2")):
            values = row.view(dtype)
            with np.errstate(invalid="ignore"):
                values[np.isnan(values)] = np.nan
    return results


def digest(results):
    return hashlib.sha256(results.tobytes()).hexdigest()[:12]


if __name__ == "__main__":
    recorded = {
        name: " ".join(digest(answers(case, on_gpu=True)) for case in cases) for name, cases in GROUPS.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        fetched = texture_cases.answers(Path(folder), texture_cases.run_on_gpu)
    recorded |= {name: " ".join(map(digest, results)) for name, results in fetched.items()}
    RECORD.write_text(json.dumps(recorded, indent=1) + "\n")
