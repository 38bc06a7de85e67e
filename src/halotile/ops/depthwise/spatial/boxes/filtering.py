"""The cores of box_convolve: their filters in shared memory, their registers and their work."""

import ctypes
import math
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div, evenly, round_up
from halotile.ops.depthwise.spatial.boxes import products
from halotile.ops.depthwise.spatial.boxes.costs import Work
from halotile.ops.depthwise.spatial.boxes.tiling import Item, Tiling
from halotile.ops.depthwise.spatial.parts import conv_type
from halotile.ops.depthwise.spatial.problem import Problem
from halotile.ops.depthwise.spatial.sweep import FOLDER, Sweep
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES

_FILTER_ROOM = Struct(f"{FOLDER}/convolving.cuh", "FilterRoom")
_MOST_WEIGHTS = 50  # Registers of a thread.


class Filtering(NamedTuple):
    sweep: Sweep
    item: Item
    pieces: int  # That a weight is split into.
    chunk: int  # The tap rows that are taken at once.
    registers: int
    has_activation: bool

    @property
    def filter_bytes(self) -> int:
        sweep, columns = self.sweep, self.sweep.columns
        tap_rows = sweep.planes.taps * sweep.rows.taps
        if sweep.on_tensor_cores:
            return self.pieces * tap_rows * (columns.span + columns.upsampling + 1) * 4
        return tap_rows * round_up(columns.taps * sweep.sum_words * 4, VECTOR_BYTES)

    def all_filter_bytes(self, tiling: Tiling) -> int:
        return round_up(tiling.channels * self.sweep.fan_in * self.filter_bytes, VECTOR_BYTES)

    def end(self, tiling: Tiling) -> int:
        """Of shared memory. The filters and the biases follow the boxes."""
        return tiling.end + self.all_filter_bytes(tiling) + tiling.channels * self.sweep.sum_words * 4

    def room(self, tiling: Tiling) -> ctypes.Structure:
        return _FILTER_ROOM(filters_at=tiling.end, biases_at=tiling.end + self.all_filter_bytes(tiling))

    def cuda(self, p: Problem, times_slope: bool = False) -> str:
        settings = f"{conv_type(p)}, {self.sweep.cuda(*self.item)}, {self.chunk}, {int(times_slope)}"
        return f"halotile::ConvolveBy{'Mma' if self.sweep.on_tensor_cores else 'Fma'}<{settings}>"

    def work(self, tiling: Tiling) -> Work:
        sweep, item = self.sweep, self.item
        walk = products.walk(sweep, item, self.chunk, tiling.source.pitches.conflicts)
        walks = self.pieces * sweep.fan_in * sweep.planes.taps * sweep.rows.taps / self.chunk
        each_row = _weights_a_row(sweep, item)
        reads = self.chunk * (each_row if sweep.on_tensor_cores else ceil_div(each_row, 4))
        vectors = math.prod(item) // sweep.vector
        finishing = sum_registers(sweep, item) * (10 if self.has_activation else 3)
        return Work(
            instructions=60 + walks * (20 + walk.instructions + reads) + finishing,
            wavefronts=walks * (walk.wavefronts + reads) + 3 * vectors * tiling.result.pitches.conflicts,
            products=walks * walk.products,
        )


def filtering(p: Problem, sweep: Sweep, item: Item) -> Filtering:
    rows, each_row = sweep.rows, _weights_a_row(sweep, item)
    pieces = 3 if sweep.on_tensor_cores and p.weight.dtype is not sweep.source.dtype else 1
    chunk = min(round_up(evenly(rows.taps, _MOST_WEIGHTS // each_row), rows.upsampling), rows.taps)
    reach = sweep.columns.reach(item.width)
    samples = reach // 2 if sweep.on_tensor_cores else reach * sweep.sum_words
    registers = sum_registers(sweep, item) + min(chunk, item.height * rows.stride) * each_row + samples
    return Filtering(sweep, item, pieces, chunk, registers, bool(p.activation))


def sum_registers(sweep: Sweep, item: Item) -> int:
    """On tensor cores, two lanes hold an item."""
    return math.prod(item) // 2 if sweep.on_tensor_cores else math.prod(item) * sweep.sum_words


def _weights_a_row(sweep: Sweep, item: Item) -> int:
    """In registers."""
    columns = sweep.columns
    if sweep.on_tensor_cores:
        return (
            item.width // 8 * min(products.blocks(columns, item.width), 2 * products.pairs_a_strip(columns))
        )
    return columns.taps * sweep.sum_words
