"""An index space of any rank on a grid of three axes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources

from halotile.errors import ArgumentValueError
from halotile.plan.grids import Triple, striding
from halotile.plan.inputs import GpuLike, chosen_gpu
from halotile.runtime.gpus import MAX_BLOCK, MAX_GRID, MAX_THREADS_PER_BLOCK, WARP
from halotile.runtime.integers import count

MAPPINGS = ("flat", "2d", "3d", "folded")
_MAX_RANK, _THREADS, _FLAT_WAVES = 64, 256, 32


@dataclass(frozen=True)
class Mapping:
    shape: tuple[int, ...]
    mapping: str
    grid: Triple
    block: Triple
    index_bits: int

    @property
    def kernel(self) -> str:
        """``add(a, b, c)`` over gapless float arrays of the shape."""
        index, lines, depth = "int" if self.index_bits == 32 else "long long", [], 1

        def add(line: str) -> None:
            lines.append("  " * depth + line)

        shape = _padded(self.shape, self.mapping)
        names = ["i"] if self.mapping == "flat" else [f"i{axis}" for axis in range(len(shape))]
        on_grid = _spans(self.shape, self.mapping)
        is_folded = self.mapping == "folded" and len(shape) > 3
        own = ["folded" if is_folded else names[-1], *names[-2 : -len(on_grid) - 1 : -1]]
        for letter, name, extent, blocks, threads in reversed(
            list(zip("xyz", own, on_grid, self.grid, self.block, strict=False))
        ):
            first = (
                f"{'1ll * ' * (self.index_bits == 64)}blockIdx.{letter} * blockDim.{letter} + "
                f"threadIdx.{letter}"
            )
            if blocks * threads >= extent:
                add(f"const {index} {name} = {first};")
                add(f"if ({name} >= {extent}) {'return' if depth == 1 else 'continue'};")
            else:
                step = f"{'1ll * ' * (self.index_bits == 64)}gridDim.{letter} * blockDim.{letter}"
                add(f"for ({index} {name} = {first}; {name} < {extent}; {name} += {step}) {{")
                depth += 1
        outer = range(len(shape) - len(on_grid))
        for axis in (*outer, -1) if is_folded else ():
            faster = math.prod((*shape[axis + 1 : -3], shape[-1])) if axis >= 0 else 1
            add(
                f"const {index} {names[axis]} = "
                f"folded{f' / {faster}' * (faster > 1)}{f' % {shape[axis]}' * (axis != 0)};"
            )
        for axis in () if is_folded else outer:
            add(f"for ({index} {names[axis]} = 0; {names[axis]} < {shape[axis]}; {names[axis]}++) {{")
            depth += 1
        if self.mapping != "flat":
            terms = (
                f"{name} * {math.prod(shape[axis + 1 :])}".removesuffix(" * 1")
                for axis, name in enumerate(names)
            )
            add(f"const {index} i = {' + '.join(terms)};")
        add("c[i] = a[i] + b[i];")
        closing = ["  " * level + "}" for level in reversed(range(depth))]
        return "\n".join(
            ["__global__ void add(const float* a, const float* b, float* c) {", *lines, *closing]
        )

    @property
    def source(self) -> str:
        """A complete program, which checks its own result."""
        text = resources.files("halotile.plan").joinpath("add_program.cu").read_text()
        fields = {
            "SHAPE": " x ".join(map(str, self.shape)) or "1",
            "MAPPING": self.mapping,
            "KERNEL": self.kernel,
        }
        fields |= {"COUNT": str(math.prod(self.shape)), "GRID": str(self.grid), "BLOCK": str(self.block)}
        for name, value in fields.items():
            text = text.replace(f"${name}", value)
        return text


def _padded(shape: tuple[int, ...], mapping: str) -> tuple[int, ...]:
    return (
        (math.prod(shape),)
        if mapping == "flat"
        else (1,) * ((2 if mapping == "2d" else 3) - len(shape)) + shape
    )


def _spans(shape: tuple[int, ...], mapping: str) -> tuple[int, ...]:
    """The indices that lie along x, y and z. The fastest axis always goes on x, so that accesses coalesce."""
    *outer, last = _padded(shape, mapping)
    if mapping == "folded":
        last *= math.prod(outer[:-2])
    return (last, *outer[: -(2 if mapping == "2d" else 3) : -1])


def _triple(extents: Sequence[int]) -> Triple:
    x, y, z = (*extents, 1, 1)[:3]
    return x, y, z


def _block(threads: int | Sequence[int] | None, spans: tuple[int, ...]) -> Triple:
    if isinstance(threads, Iterable):
        given = [count("threads", extent, 1, 2**31) for extent in threads]
        total, spelled = math.prod(given), "x".join(map(str, given))
        if total > MAX_THREADS_PER_BLOCK:
            raise ArgumentValueError(
                f"a block of {spelled} has {total:,} threads, and the limit is {MAX_THREADS_PER_BLOCK:,}"
            )
        if not 1 <= len(given) <= 3 or given[2:] > [MAX_BLOCK[2]]:
            raise ArgumentValueError(f"threads={spelled} must have one to three extents, within {MAX_BLOCK}")
        used = given[: len(spans) - 1]  # The mapping's last axis takes whatever is left.
        return _triple([*used, math.prod(given[len(used) :])])
    left = _THREADS if threads is None else count("threads", threads, 1, MAX_THREADS_PER_BLOCK)
    extents: list[int] = []
    for span, limit in zip(spans, MAX_BLOCK, strict=False):
        # A warp along x, where that axis has one; the rest go on to the next axis.
        wanted = min(span, WARP) if len(spans) > 1 and not extents else span
        extents.append(min(math.gcd(left, 1 << (wanted - 1).bit_length()), limit))
        left //= extents[-1]
    return _triple([extents[0] * left, *extents[1:]])


def launch(
    shape: int | Sequence[int],
    *,
    gpu: GpuLike = None,
    mapping: str = "auto",
    threads: int | Sequence[int] | None = None,
) -> Mapping:
    """A legal grid that visits each index of ``shape`` once.

    Args:
        shape: Of any rank.
        gpu: A name; by default the GPU present, or else an H100.
        mapping: "flat" is a grid-stride loop, and the choice of "auto". "2d" and "3d" put the last axes
            on the grid and loop over the rest. "folded" is "3d" with the rest folded into x.
        threads: A block's threads, or its extents. 256 by default.
    """
    gpu = chosen_gpu(gpu)
    extents = tuple(
        count("an extent of shape", n, 1, 2**63) for n in (shape if isinstance(shape, Iterable) else [shape])
    )
    count("the rank of shape", len(extents), 0, _MAX_RANK)
    if mapping not in ("auto", *MAPPINGS):
        raise ArgumentValueError(f"mapping={mapping!r} must be 'auto' or one of {', '.join(MAPPINGS)}")
    mapping, size = "flat" if mapping == "auto" else mapping, math.prod(extents)
    spans = _spans(extents, mapping)
    block = _block(threads, spans)
    if 4 * size > gpu.memory:
        needed = f"{4 * size:,}" if size < 10**30 else f"about 2**{size.bit_length() + 1}"
        raise ArgumentValueError(
            f"one array of floats of shape {extents} needs {needed} bytes, "
            f"and the {gpu.name} has {gpu.memory:,}; "
            "work on it in pieces"
        )
    limits = (_FLAT_WAVES * striding(gpu, size, block[0])[0],) if mapping == "flat" else MAX_GRID
    grid = [
        min(-(-span // threads), limit) for span, threads, limit in zip(spans, block, limits, strict=False)
    ]
    # A loop's counter goes one step past its end before it stops.
    farthest = max(
        size, *(span + blocks * threads for span, blocks, threads in zip(spans, grid, block, strict=False))
    )
    return Mapping(extents, mapping, _triple(grid), block, 32 if farthest < 2**31 else 64)
