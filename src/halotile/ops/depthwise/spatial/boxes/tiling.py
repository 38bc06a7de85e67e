"""The ways to cut a sweep into tiles."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from halotile.ops.common.indexing import DIVISOR_LIMIT, DIVISORS, ceil_div, divisor, evenly, round_up
from halotile.ops.depthwise.spatial.boxes.rooms import (
    SMALL_DIVISOR,
    SMALL_LIMIT,
    Extents,
    Room,
    mover_for,
    pitches_for,
    small_divisor,
)
from halotile.ops.depthwise.spatial.problem import BATCH, CHANNEL, is_channels_last
from halotile.ops.depthwise.spatial.sweep import FOLDER, Sweep
from halotile.runtime.gpus import WARP
from halotile.runtime.structs import Struct
from halotile.runtime.view import Form

_TILES = Struct(f"{FOLDER}/boxes.cuh", "Tiles", Divisor=DIVISORS[32], SmallDivisor=SMALL_DIVISOR)
_ALL_BANKS = 128  # Bytes.
_HEIGHTS, _ITEM_ROWS = (1, 2, 3, 4, 7, 8), 4  # Finding an item costs as much as reading that many rows.
_PIXEL_BYTES = (16, 32, 64, 128)  # Of a tile, with channels last.
_CHANNELS = (1, 2, 4, 8, 16)  # With channels first.
_MOST_TAPS_FOR_SECTORS = 2000  # The boxes of a longer filter may fit only with fewer channels.
_STRIPS, _PLANES = (2, 4, 8, 16, 32), (1, 2, 4, 8)
_PASSES, _LEAST_USED = (0.25, 0.5, 1, 2, 4, 8), 0.7


class Item(NamedTuple):
    height: int
    width: int


class Tiling(NamedTuple):
    sweep: Sweep
    item: Item
    items: Extents  # Of a tile's channel.
    source: Room
    result: Room

    @property
    def channels(self) -> int:
        return self.result.channels

    @property
    def extents(self) -> tuple[int, int, int]:
        return self.items.planes, self.items.rows * self.item.height, self.items.columns * self.item.width

    @property
    def along(self) -> list[int]:
        """The tiles in a phase of each axis."""
        return [ceil_div(axis.results, own) for axis, own in zip(self.sweep.axes, self.extents, strict=True)]

    @property
    def each_group(self) -> int:
        """The tiles of a group of channels."""
        phases = self.sweep.planes.period * self.sweep.rows.period
        return math.prod(self.along) * phases * ceil_div(self.sweep.result.shape[BATCH], self.items.images)

    @property
    def groups(self) -> int:
        return ceil_div(self.sweep.result.shape[CHANNEL], self.channels)

    @property
    def passes(self) -> int:
        return ceil_div(math.prod(self.items), items_a_pass(self.sweep))

    @property
    def source_at(self) -> int:
        """In shared memory. Zeros come first: enough for an item's source row, from any bank on."""
        row_bytes = self.sweep.columns.reach(self.item.width) * self.sweep.source.dtype.size
        return _ALL_BANKS + round_up(row_bytes, _ALL_BANKS)

    @property
    def result_at(self) -> int:
        return self.source_at + self.source.bytes

    @property
    def end(self) -> int:
        return self.result_at + self.result.bytes

    @property
    def is_countable(self) -> bool:
        """A block counts on past its last tile, and past its last slot."""
        slots = max(self.source.slots, self.result.slots)
        return 2 * self.each_group < DIVISOR_LIMIT and 2 * slots < SMALL_LIMIT

    def for_warps(self, warps: int) -> "Tiling":
        source, result = (room.for_threads(warps * WARP) for room in (self.source, self.result))
        return self._replace(source=source, result=result)

    def structs(self, parts: int) -> tuple[ctypes.Structure, ...]:
        """Tiles, and the two boxes."""
        source, result = (
            self.source.struct(self.sweep, self.source_at),
            self.result.struct(self.sweep, self.result_at),
        )
        return self._tiles(parts), source, result

    def _tiles(self, parts: int) -> ctypes.Structure:
        sweep = self.sweep
        return _TILES(
            images=sweep.result.shape[BATCH],
            channels=sweep.result.shape[CHANNEL],
            tile_images=self.items.images,
            tile_channels=self.channels,
            tile_extents=self.extents,
            starts=tuple(axis.start for axis in sweep.axes),
            count=self.each_group,
            parts=parts,
            groups=divisor(self.groups),
            along=tuple(map(divisor, self.along)),
            periods=tuple(divisor(axis.period) for axis in sweep.axes),
            fan_out=divisor(sweep.fan_out),
            items_along=tuple(map(small_divisor, self.items[1:])),
            passes=small_divisor(self.passes),
        )


def items_a_pass(sweep: Sweep) -> int:
    return WARP // 2 if sweep.on_tensor_cores else WARP


def item_heights(sweep: Sweep, most: int) -> list[int]:
    """The best few: tall items reuse their source, but may hang over the last row."""
    rows = sweep.rows
    heights = {round_up(height, rows.upsampling) for height in _HEIGHTS if height <= max(most, 1)}
    best = sorted(
        heights, key=lambda own: ceil_div(rows.results, own) * (2 * own + rows.reach(own) + _ITEM_ROWS)
    )[:2]
    # With a long stride, only the shortest may fit in shared memory.
    return list(dict.fromkeys([*best, rows.upsampling] if rows.stride > 2 else best))


def tilings(sweep: Sweep, item: Item, most_bytes: int, other: Form | None = None) -> Iterator[Tiling]:
    """Those whose boxes fit in so much shared memory. Another array may pass through the result's box."""
    channel_counts = _channel_counts(sweep)
    is_skewed = not other or bool(mover_for(other, 1).channels)
    for items in _item_counts(sweep, item):
        source, result = _boxes(sweep, item, items)
        result = result._replace(is_skewed=is_skewed)
        for channels in channel_counts:
            sources = ceil_div(channels, sweep.fan_out) * sweep.fan_in
            tiling = Tiling(
                sweep, item, items, _with_channels(source, sources), _with_channels(result, channels)
            )
            if tiling.end <= most_bytes and tiling.is_countable:
                yield tiling


def _with_channels(room: Room, channels: int) -> Room:
    return Room(room.form, channels, room.moved, room.pitches, mover_for(room.form, channels), room.is_skewed)


def _boxes(sweep: Sweep, item: Item, items: Extents) -> tuple[Room, Room]:
    """For one channel."""
    vector, (planes, rows, columns) = sweep.vector, sweep.axes
    whole = items.planes, items.rows * item.height, items.columns * item.width
    results = [min(own, axis.results) for own, axis in zip(whole, sweep.axes, strict=True)]
    sources = [axis.reach(own) for own, axis in zip(results, sweep.axes, strict=True)]
    if sweep.boundary == "zeros":
        sources = [min(own, axis.sources) for own, axis in zip(sources, sweep.axes, strict=True)]

    def room(form: Form, held: Sequence[int], moved: Sequence[int], apart: Extents) -> Room:
        box = Extents(items.images, held[0], held[1], ceil_div(held[2], vector))
        most = Extents(items.images, moved[0], moved[1], round_up(moved[2], vector))
        return Room(form, 1, most, pitches_for(box, items, apart), mover_for(form, 1))

    apart = Extents(1, 1, item.height, item.width // vector)
    sources_apart = Extents(
        images=1,
        planes=planes.stride,
        rows=apart.rows * rows.stride // rows.upsampling,
        columns=apart.columns * columns.stride // columns.upsampling,
    )
    return room(sweep.source, sources, sources, sources_apart), room(sweep.result, whole, results, apart)


def _item_counts(sweep: Sweep, item: Item) -> set[Extents]:
    """Tiles whose items nearly fill some passes of a warp."""
    all_rows, all_columns = (
        ceil_div(sweep.rows.results, item.height),
        ceil_div(sweep.columns.results, item.width),
    )
    plane_counts = {round_up(evenly(sweep.planes.results, most), sweep.planes.upsampling) for most in _PLANES}
    found = set()
    for columns in {evenly(all_columns, most) for most in _STRIPS}:
        if columns < min(all_columns, 4) and all_columns > 4:
            continue
        for planes in plane_counts:
            for passes in _PASSES:
                wanted = int(passes * items_a_pass(sweep)) // (columns * planes)
                rows = evenly(all_rows, wanted)
                images = evenly(sweep.result.shape[BATCH], wanted // rows)
                found.add(Extents(images, planes, rows, columns))

    def used(items: Extents) -> float:
        """The share of the passes' items that lie in the array."""
        whole = sweep.result.shape[BATCH], sweep.planes.results, all_rows, all_columns
        tiles = math.prod(ceil_div(*pair) for pair in zip(whole, items, strict=True))
        return math.prod(whole) / (tiles * round_up(math.prod(items), items_a_pass(sweep)))

    # Where items take much memory, only a few fit.
    least = _LEAST_USED * max(map(used, found))
    return {own for own in found if used(own) >= least} | {min(found, key=math.prod)}


def _channel_counts(sweep: Sweep) -> set[int]:
    """A group has all of a source channel's results, or else an equal share of them."""
    total, fan_out, size = sweep.result.shape[CHANNEL], sweep.fan_out, sweep.source.dtype.size
    last = [form for form in (sweep.source, sweep.result) if is_channels_last(form)]
    if last:
        together = math.gcd(sweep.vector, *(form.shape[CHANNEL] for form in last))
        counts = {round_up(evenly(total, own // size), together) for own in _PIXEL_BYTES}
        if sweep.taps > _MOST_TAPS_FOR_SECTORS:
            counts |= {evenly(total, own) for own in _CHANNELS[:3]}
    else:
        counts = {
            own if total % min(own, 4) == 0 and total >= 2 * own else evenly(total, own) for own in _CHANNELS
        }
    return {round_up(own, fan_out) if 2 * own > fan_out else math.gcd(own, fan_out) for own in counts}
