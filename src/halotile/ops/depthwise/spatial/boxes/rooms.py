"""Where a box lies in shared memory, and how it is moved. See moving.cuh."""

import collections
import ctypes
import functools
import math
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.spatial.problem import BATCH, CHANNEL, COLUMN, POSITIONS, is_channels_last
from halotile.ops.depthwise.spatial.sweep import FOLDER, Sweep
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES, Form

SMALL_DIVISOR, SMALL_LIMIT = Struct(f"{FOLDER}/boxes.cuh", "SmallDivisor"), 2**15
_BOX = Struct(f"{FOLDER}/boxes.cuh", "Box", SmallDivisor=SMALL_DIVISOR)
_BANKS = 8  # In vectors.
_SLOT_HEIGHTS, _MOST_FETCHED = (4, 5, 7, 10), 40  # For ByChannels: rows, and registers.


class Extents(NamedTuple):
    images: int
    planes: int
    rows: int
    columns: int


class Pitches(NamedTuple):
    """In vectors. ``conflicts`` is the mean number of turns that neighbouring items need to read one each."""

    row: int
    plane: int
    image: int
    channel: int
    conflicts: float


class Mover(NamedTuple):
    """A slot's size. ByRows, which takes all the channels, has 0 of them."""

    channels: int
    rows: int
    columns: int
    at_once: int = 0  # For ByRows.

    def cuda(self, sweep: Sweep, boundary: str = "zeros") -> str:
        common = f"{sweep.source.dtype.cuda}, halotile::Boundary::{boundary.upper()}, {int(sweep.is_flat)}"
        if self.channels:
            return f"halotile::ByChannels<{common}, {self.channels}, {self.rows}>"
        return f"halotile::ByRows<{common}, {self.columns}, {self.at_once}>"


class Room(NamedTuple):
    form: Form
    channels: int
    moved: Extents  # The most that a tile has. Its columns are whole vectors.
    pitches: Pitches
    mover: Mover
    is_skewed: bool = True  # Not where ByRows moves it too.

    @property
    def bytes(self) -> int:
        return (self.channels * self.pitches.channel + (self.channels - 1) // 8 * self.skew) * VECTOR_BYTES

    @property
    def skew(self) -> int:
        """In vectors. Eight channels on lie the next lanes, which should start where these leave off."""
        return max(_BANKS // ceil_div(self.channels, 8), 1) if self.is_skewed and self.mover.channels else 0

    @property
    def fetched_registers(self) -> int:
        mover = self.mover
        return mover.rows * mover.columns * ceil_div(mover.channels * self.form.dtype.size, 4)

    @property
    def slot_counts(self) -> tuple[int, int, int]:
        """Along channels, rows and columns."""
        own, moved = self.mover, self.moved
        across = self.channels // own.channels if own.channels else 1
        return across, ceil_div(moved.rows, own.rows), moved.columns // own.columns

    @property
    def slots(self) -> int:
        return math.prod(self.slot_counts) * self.moved.planes * self.moved.images

    def for_threads(self, threads: int) -> "Room":
        """With slots of the height that gives each thread the least to do."""
        if not self.mover.channels:
            return self
        across, _, columns = self.slot_counts
        each_band = across * columns * self.moved.planes * self.moved.images
        heights = [
            own for own in _SLOT_HEIGHTS if own * self.fetched_registers <= _MOST_FETCHED * self.mover.rows
        ]
        best = min(
            heights, key=lambda own: ceil_div(each_band * ceil_div(self.moved.rows, own), threads) * (own + 3)
        )
        return self._replace(mover=self.mover._replace(rows=best))

    def for_array(self, form: Form) -> "Room":
        """The same memory, for another array of that shape."""
        return self._replace(form=form, mover=mover_for(form, self.channels), is_skewed=bool(self.skew))

    def struct(self, sweep: Sweep, at: int) -> ctypes.Structure:
        form, size, (channels, rows, columns) = self.form, self.form.dtype.size, self.slot_counts
        return _BOX(
            image_bytes=form.step(BATCH) * size,
            channel_bytes=form.step(CHANNEL) * size,
            bytes=tuple(form.step(axis) * size for axis in POSITIONS),
            extents=form.shape[2:],
            phase_bytes=sweep.phase_bytes(form),
            at=at,
            channel_pitch=self.pitches.channel * VECTOR_BYTES,
            image_pitch=self.pitches.image * VECTOR_BYTES,
            plane_pitch=self.pitches.plane * VECTOR_BYTES,
            row_pitch=self.pitches.row * VECTOR_BYTES,
            skew=self.skew * VECTOR_BYTES,
            slots=self.slots,
            slot_channels=small_divisor(channels),
            slot_columns=small_divisor(columns),
            slot_rows=small_divisor(rows),
            slot_planes=small_divisor(self.moved.planes),
        )


def small_divisor(value: int) -> ctypes.Structure:
    return SMALL_DIVISOR(value=value, magic=2**31 // value + 1)


@functools.lru_cache(maxsize=256)
def mover_for(form: Form, channels: int) -> Mover:
    """For tiles of so many channels."""
    size = form.dtype.size
    vector = VECTOR_BYTES // size
    if is_channels_last(form) and form.strides[CHANNEL] == 1:
        together = math.gcd(form.widest_access(CHANNEL, vector), form.shape[CHANNEL], channels)
        columns = 2 if size == 2 else 1
        return Mover(together, _SLOT_HEIGHTS[0], columns)
    columns = math.gcd(form.widest_access(COLUMN, vector), form.shape[COLUMN])
    return Mover(
        0, 1, columns, next(n for n in (8, 4, 3, 2, 1) if channels % n == form.shape[CHANNEL] % n == 0)
    )


@functools.lru_cache(maxsize=4096)
def pitches_for(box: Extents, items: Extents, apart: Extents) -> Pitches:
    """Pads a box so that neighbouring items, which lie so far ``apart``, read different banks.

    Columns are given in vectors.
    """

    def conflicts(row: int) -> float:
        places = [
            (i // items.columns * apart.rows * row + i % items.columns * apart.columns) % _BANKS
            for i in range(min(items.columns * items.rows, 4 * _BANKS))
        ]
        turns = [collections.Counter(places[i : i + _BANKS]) for i in range(0, len(places), _BANKS)]
        return sum(max(turn.values()) for turn in turns) / len(turns)

    choices = range(box.columns, box.columns + min(box.columns // 3 + 1, _BANKS))
    least, row = min((conflicts(row), row) for row in choices)

    def padded(size: int, items_before: int, count: int) -> int:
        """So that the items go on in the bank where those before them left off."""
        return size + (items_before * apart.columns - size) % _BANKS if count > 1 else size

    plane = padded(box.rows * row, items.columns * items.rows, items.planes)
    image = padded(box.planes * plane, items.columns * items.rows * items.planes, items.images)
    # An odd pitch spreads the channels of ByChannels' slots over the banks.
    return Pitches(row, plane, image, box.images * image | 1, least)
