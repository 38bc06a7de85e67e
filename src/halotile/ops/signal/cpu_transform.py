"""The CPU's FFT: a tile of real samples, of any rank, correlated in place with a filter's spectrum.

Take an axis's n samples as a polynomial modulo z^n - c. A stage splits that into its remainders modulo the
factors z^(n/r) - d, one for each r-th root d of c. So a block has one set of twiddles, and a stage runs over
adjacent vectors. The kernel recurses into each remainder, axis after axis, down to a leaf of lanes x lanes
points. It finishes that in registers, multiplies, and undoes each step on its way back. Every level of the
cache thus holds a block for the rest of its work, and nothing is ever put in order of frequency.

The first axis is taken modulo z^n + 1, which for real samples is the same as modulo z^(n/2) - i. So the
tile's first half is the real parts and its second half the imaginary parts of a transform of half the size.
What wraps round that axis changes its sign, and overlap-save keeps none of it.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.runtime.native.code import Code, Kernel
from halotile.runtime.native.memory import Lanes, Line
from halotile.runtime.native.values import INTEGER, TYPES, Operand, Value

_RADICES = (4, 2, 3, 5)
_VECTOR_BYTES = 32
_QUARTER_TURNS = np.array([1, -1j, -1, 1j])


def lanes_of(dtype: str) -> int:
    return _VECTOR_BYTES // np.dtype(dtype).itemsize


@functools.cache
def sides(dtype: str, is_first: bool, is_last: bool) -> list[int]:
    """The extents that a tile may have on an axis."""
    unit = (2 if is_first else 1) * (lanes_of(dtype) ** 2 if is_last else 1)
    return sorted(unit * odd << bits for odd in (1, 3, 5, 9, 15) for bits in range(28))


class _Stage(NamedTuple):
    """A row of the kernel's table. The leaves come last, with a radix of 0."""

    radix: Any
    part: Any  # The points in each remainder.
    twiddles: Any  # The address of a row for each block of this axis.
    continues: Any  # 1 if the next stage is on the same axis, or else 0.


class Tables:
    """The stages and twiddles for one shape of tile."""

    def __init__(self, dtype: str, shape: tuple[int, ...]) -> None:
        self._dtype, self._twiddles = dtype, list[NDArray[Any]]()
        lanes, points = lanes_of(dtype), math.prod(shape) // 2
        stages = []
        for axis, extent in enumerate((shape[0] // 2, *shape[1:])):
            # Each block's c is exp(-2 pi i turns / whole).
            turns, whole = np.array([0 if axis else -1]), 4
            is_last = axis == len(shape) - 1
            radices = list(_factors(extent // lanes**2 if is_last else extent))
            for index, radix in enumerate(radices):
                points //= radix
                address = self._add_twiddles(turns, range(1, radix), whole * radix)
                stages.append(_Stage(radix, points, address, int(is_last or index < len(radices) - 1)))
                turns, whole = (turns[:, None] + whole * np.arange(radix)).ravel(), whole * radix
        powers = [*range(lanes, lanes**2, lanes), *range(1, lanes)]
        leaves = _Stage(0, 0, self._add_twiddles(turns, powers, whole * lanes**2), 0)
        self.stages = np.array([*stages, leaves], np.int64)

    def _add_twiddles(self, turns: NDArray[Any], powers: Sequence[int], whole: int) -> int:
        table = np.empty((len(turns), len(powers)), np.promote_types(self._dtype, np.complex64))
        for index, power in enumerate(powers):
            table[:, index] = _root(turns * power, whole)
        self._twiddles.append(table)
        return int(table.ctypes.data)


tables = functools.lru_cache(maxsize=8)(Tables)


def _root(turns: Any, whole: int) -> Any:
    """exp(-2 pi i turns / whole). Quarter turns are taken out first, since a large angle rounds coarsely."""
    quarters = (4 * turns + whole // 2) // whole
    return np.exp((4 * turns - quarters * whole) * (-0.5j * np.pi / whole)) * _QUARTER_TURNS[quarters % 4]


def _factors(extent: int) -> Iterator[int]:
    for radix in _RADICES:
        while extent % radix == 0:
            extent //= radix
            yield radix
    assert extent == 1


class _Complex(NamedTuple):
    re: Value
    im: Value

    def plus(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re + other.re, self.im + other.im)

    def minus(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re - other.re, self.im - other.im)

    def times(self, re: Operand, im: Operand) -> "_Complex":
        return _Complex(self.re * re - self.im * im, self.re * im + self.im * re)

    def times_conjugate(self, re: Operand, im: Operand) -> "_Complex":
        return _Complex(self.re * re + self.im * im, self.im * re - self.re * im)

    def scaled(self, factor: float) -> "_Complex":
        return _Complex(self.re * factor, self.im * factor)

    def times_minus_i(self) -> "_Complex":
        return _Complex(self.im, -self.re)


def _dft(points: Sequence[_Complex]) -> list[_Complex]:
    """Of a few vectors, lane by lane."""
    count, half = len(points), len(points) // 2
    if count % 2:
        return _odd_dft(points)
    even, odd = _dft(points[::2]), _dft(points[1::2])
    for k in range(1, half):
        root = _root(k, count)
        odd[k] = odd[k].times_minus_i() if 4 * k == count else odd[k].times(root.real, root.imag)
    return [*map(_Complex.plus, even, odd), *map(_Complex.minus, even, odd)]


def _odd_dft(points: Sequence[_Complex]) -> list[_Complex]:
    """Opposite points share their cosines and sines, and so do opposite frequencies."""
    count, pairs = len(points), range(1, len(points) // 2 + 1)
    sums, differences = (
        [join(points[n], points[-n]) for n in pairs] for join in (_Complex.plus, _Complex.minus)
    )
    result = [functools.reduce(_Complex.plus, sums, points[0])] * count
    for k in pairs:
        roots = _root(k * np.array(pairs), count)
        cosines = functools.reduce(_Complex.plus, map(_Complex.scaled, sums, roots.real), points[0])
        sines = functools.reduce(_Complex.plus, map(_Complex.scaled, differences, -roots.imag))
        result[k], result[-k] = cosines.plus(sines.times_minus_i()), cosines.minus(sines.times_minus_i())
    return result


def _split(points: Sequence[_Complex], twiddles: Sequence[_Complex]) -> list[_Complex]:
    return _dft([points[0], *(point.times(*own) for point, own in zip(points[1:], twiddles, strict=True))])


def _join(points: Sequence[_Complex], twiddles: Sequence[_Complex]) -> list[_Complex]:
    """Undoes ``_split``, but for a factor of the radix. An inverse DFT is a DFT in reverse order."""
    first, *rest = _dft(points)
    return [first, *(point.times_conjugate(*own) for point, own in zip(rest[::-1], twiddles, strict=True))]


def _transposed(points: Sequence[_Complex]) -> list[_Complex]:
    return list(map(_Complex, *(_transposed_vectors(list(part)) for part in zip(*points, strict=True))))


def _transposed_vectors(rows: list[Value]) -> list[Value]:
    """Each round swaps one bit of the row's number with the same bit of the lane's."""
    lanes = len(rows)
    for bit in (1 << n for n in range(lanes.bit_length() - 1)):
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & bit):
            a, b = rows[row], rows[row + bit]
            rows[row], rows[row + bit] = a.shuffled(low, b), a.shuffled([lane + bit for lane in low], b)
    return rows


class _Planes(NamedTuple):
    """Complex points, with each imaginary part ``half`` elements after its real part."""

    line: Line
    half: Value
    lanes: int

    def read(self, positions: Sequence[Operand]) -> list[_Complex]:
        places = [Lanes(at, self.lanes) for at in positions]
        return [_Complex(self.line[place], (self.line + self.half)[place]) for place in places]

    def write(self, positions: Sequence[Operand], points: Sequence[_Complex]) -> None:
        for at, point in zip(positions, points, strict=True):
            self.line[Lanes(at, self.lanes)], (self.line + self.half)[Lanes(at, self.lanes)] = point


@functools.cache
def kernel(dtype: str) -> Kernel:
    """With no spectrum, at address 0, it leaves the tile's own. Sums come out ``half`` times too large."""
    code, element, lanes = Code(), TYPES[dtype], lanes_of(dtype)
    names = ("tile", "spectrum", "half", "stages", "start", "block")
    tile_at, spectrum_at, half, stages_at, start, block = map(code.integer, names)
    tile, spectrum = (_Planes(Line.at(at, element) + start, half, lanes) for at in (tile_at, spectrum_at))
    stages = Line.at(stages_at, INTEGER)
    stage = _Stage(*(stages[field] for field in range(len(_Stage._fields))))

    def twiddles(count: int) -> list[_Complex]:
        row = Line.at(stage.twiddles, element) + block * (2 * count)
        return [_Complex(row[2 * n].spread(lanes), row[2 * n + 1].spread(lanes)) for n in range(count)]

    def sweep(butterfly: Any) -> None:
        for radix in _RADICES:
            with code.when(stage.radix.equals(radix)):
                own = twiddles(radix - 1)
                for at in code.range(0, stage.part, lanes):
                    positions = [at + n * stage.part for n in range(radix)]
                    tile.write(positions, butterfly(tile.read(positions), own))

    with code.when(stage.radix.equals(0)):
        _leaf(code, tile, spectrum, spectrum_at.equals(0), twiddles(2 * (lanes - 1)))
        code.finish()
    code.finish_if_asked()
    sweep(_split)
    for n in code.range(0, stage.radix):
        code.recurse(
            tile=tile_at,
            spectrum=spectrum_at,
            half=half,
            stages=(stages + len(stage)).address,
            start=start + n * stage.part,
            block=(block * stage.radix + n) * stage.continues,
        )
    code.finish_if_asked()
    with code.when(spectrum_at.differs(0)):
        sweep(_join)
    return code.compile()


def _leaf(
    code: Code, tile: _Planes, spectrum: _Planes, only_forward: Value, twiddles: list[_Complex]
) -> None:
    """One stage across vectors, and after a transposition the last, where each lane is a block."""
    lanes, element = tile.lanes, tile.line.element
    positions = range(0, lanes**2, lanes)
    across, within = twiddles[: lanes - 1], []
    for power, common in enumerate(twiddles[lanes - 1 :], 1):
        roots = _root(power * np.arange(lanes), lanes**2)
        within.append(common.times(code.vector(element, roots.real), code.vector(element, roots.imag)))
    points = _split(_transposed(_split(tile.read(positions), across)), within)
    with code.when(only_forward):
        tile.write(positions, points)
        code.finish()
    points = [
        point.times_conjugate(*own) for point, own in zip(points, spectrum.read(positions), strict=True)
    ]
    tile.write(positions, _join(_transposed(_join(points, within)), across))
