"""Texture fetches at arbitrary coordinates, for textures.cu to make on the machine and on a GPU."""

import itertools
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

PROGRAM = Path(__file__).parent.parent / "check" / "textures" / "textures.cu"
SURFACES = PROGRAM.with_name("surfaces.cu")
LINE, PLANE, VOLUME, LINES, PLANES, CUBE, CUBES, LEVEL, GRADIENT, GATHER, SIGNED, PITCHED, LINEAR = range(13)
WRAP, CLAMP, MIRROR, BORDER = EDGES = range(4)
POINTS = 256
ODD_COORDINATES = [0, -0.0, 1, -1, 0.5, 1e-9, -1e-9, 1 - 2**-24, 1e4, -1e4, 3e9, np.inf, -np.inf, np.nan]


class Fetches(NamedTuple):
    lookup: int
    levels: list  # Each is indexed by z or the layer, y, x and the channel, as far as it has them.
    points: np.ndarray  # x, y, z, and the layer or level.
    edge: int = CLAMP
    is_filtered: bool = False
    has_unit_coordinates: bool = False
    has_unit_values: bool = False
    is_seamless: bool = False

    def packed(self):
        *sizes, channels = self.levels[0].shape
        sizes = [sizes[0], 0, sizes[1]] if self.lookup == LINES else sizes
        dtype, extent = self.levels[0].dtype, [*sizes[::-1], 0, 0][:3]
        texel = ["iuf".index(dtype.kind), 8 * dtype.itemsize, channels]
        head = np.array([self.lookup, *extent, len(self.levels), *texel, *self[3:], POINTS], np.int32)
        points = np.pad(self.points, [(0, 0), (0, 4 - self.points.shape[1])]).astype(np.float32)
        return b"".join(part.tobytes() for part in (head, *self.levels, points))


def whole(rng, *shape):
    """Small whole numbers, so that a blend is exact however the hardware rounds its sums."""
    return rng.randint(0, 256, shape).astype(np.float32)


def around(rng, shape, is_unit=False, reach=1.0):
    sizes = np.array(shape[::-1])
    return rng.uniform(-reach, 1 + reach, (POINTS, len(sizes))) * (1 if is_unit else sizes)


def address_modes(rng):
    shapes = {LINE: (7,), PLANE: (5, 7), PITCHED: (5, 7), VOLUME: (3, 5, 7)}
    for lookup, edge, is_filtered, is_unit in itertools.product(shapes, EDGES, (False, True), (False, True)):
        points = around(rng, shapes[lookup], is_unit, reach=0.6)
        yield Fetches(lookup, [whole(rng, *shapes[lookup], 2)], points, edge, is_filtered, is_unit)


def odd_coordinates(rng):
    for edge, is_filtered, is_unit in itertools.product(EDGES, (False, True), (False, True)):
        points = rng.choice(ODD_COORDINATES, (POINTS, 2))
        yield Fetches(PLANE, [whole(rng, 5, 7, 1)], points, edge, is_filtered, is_unit)


def weights(rng):
    """Each channel is 1 in one texel, and so gives that texel's weight."""
    corners = np.eye(8, dtype=np.float32)
    for _ in range(4):
        points = rng.uniform(0.5, 1.5, (POINTS, 3))
        yield Fetches(PLANE, [corners[:4, :4].reshape(2, 2, 4)], points, is_filtered=True)
        for half in (corners[:, :4], corners[:, 4:]):
            yield Fetches(VOLUME, [half.reshape(2, 2, 2, 4)], points, is_filtered=True)
    for size, edge in itertools.product((1000, 4099), (WRAP, CLAMP, MIRROR)):
        ramp = np.arange(size, dtype=np.float32)[:, None]
        yield Fetches(LINE, [ramp], around(rng, (size,), True, reach=0.3), edge, True, True)


def narrow_formats(rng):
    kinds = itertools.product((np.uint8, np.int8, np.uint16, np.int16), (False, True), (CLAMP, BORDER))
    for dtype, is_filtered, edge in kinds:
        texels = rng.randint(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, (5, 7, 4)).astype(dtype)
        yield Fetches(PLANE, [texels], around(rng, (5, 7), reach=0.1), edge, is_filtered, False, True)
    for dtype, edge in itertools.product((np.int8, np.int16, np.int32), (CLAMP, BORDER)):
        yield Fetches(SIGNED, [rng.randint(-100, 100, (5, 7, 2)).astype(dtype)], around(rng, (5, 7)), edge)
    yield Fetches(LINEAR, [whole(rng, 9, 2)], rng.randint(0, 9, (POINTS, 1)))


def rounded_blends(rng):
    shapes = {LINE: (7,), PLANE: (5, 7), VOLUME: (3, 5, 7)}
    for lookup, dtype, spread in itertools.product(shapes, (np.float32, np.float16), (0, 6)):
        size = (*shapes[lookup], 4)
        texels = (rng.uniform(-2, 2, size) * 2.0 ** rng.randint(-spread, spread + 1, size)).astype(dtype)
        yield Fetches(lookup, [texels], around(rng, shapes[lookup], reach=0), is_filtered=True)


def layers_and_gather(rng):
    for (lookup, shape), edge in itertools.product(((LINES, (3, 7)), (PLANES, (3, 5, 7))), EDGES):
        points = np.zeros((POINTS, 4))
        points[:, : len(shape) - 1] = around(rng, shape[1:], True)
        points[:, 3] = rng.randint(-1, 5, POINTS)
        yield Fetches(lookup, [whole(rng, *shape, 1)], points, edge, True, True)
    for edge in EDGES:
        yield Fetches(GATHER, [whole(rng, 5, 7, 2)], around(rng, (5, 7), True), edge, False, True)


def cubemaps(rng):
    for lookup, is_filtered, is_seamless, edge in itertools.product(
        (CUBE, CUBES), (False, True), (False, True), (WRAP, CLAMP)
    ):
        points = np.column_stack([rng.uniform(-1, 1, (POINTS, 3)), rng.randint(0, 3, POINTS)])
        texels = whole(rng, 6 if lookup == CUBE else 12, 4, 4, 1)
        yield Fetches(lookup, [texels], points, edge, is_filtered, True, is_seamless=is_seamless)


def mipmaps(rng):
    """By level only. From gradients, a GPU estimates the level, to within two 256ths."""
    for is_filtered, edge in itertools.product((False, True), (WRAP, CLAMP)):
        levels = [whole(rng, 8 >> n, 12 >> n, 4) for n in range(4)]
        for number, level in enumerate(levels):
            level[..., 3] = number
        points = np.column_stack([around(rng, (1, 1, 1), reach=0.2), rng.uniform(-1, 4, POINTS)])
        yield Fetches(LEVEL, levels, points, edge, is_filtered, True)


FAMILIES = (address_modes, odd_coordinates, weights, narrow_formats, rounded_blends, layers_and_gather)
FAMILIES += (cubemaps, mipmaps)


def cases_of(family):
    """Only RandomState's numbers are stable across NumPy's versions."""
    return list(family(np.random.RandomState(0)))


def answers(folder, run):
    """For each family, an array for each case. ``run(program, *arguments)`` returns what a program prints."""
    cases = {family.__name__: cases_of(family) for family in FAMILIES}
    (folder / "cases").write_bytes(b"".join(case.packed() for group in cases.values() for case in group))
    run(PROGRAM, str(folder / "cases"), str(folder / "results"))
    results = iter(np.fromfile(folder / "results", np.uint32).reshape(-1, POINTS, 4))
    found = {name: [next(results) for _ in group] for name, group in cases.items()}
    return found | {"surfaces": numbers_in(run(SURFACES))}


def numbers_in(printed):
    lines = [line.partition(":")[2].split() for line in printed.splitlines()]
    return [np.array([int(word, 16) for word in words], np.uint32) for words in lines]


def run_on_gpu(program, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "program")
        subprocess.run(["nvcc", "-O3", "-std=c++17", "-arch=sm_90", program, "-o", built], check=True)
        return subprocess.run([built, *arguments], check=True, capture_output=True, text=True).stdout
