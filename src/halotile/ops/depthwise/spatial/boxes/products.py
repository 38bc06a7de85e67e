"""What a pass over some tap rows takes of a warp. See products.cuh."""

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.depthwise.spatial.boxes.costs import Work
from halotile.ops.depthwise.spatial.boxes.tiling import Item
from halotile.ops.depthwise.spatial.sweep import Axis, Sweep


def blocks(columns: Axis, width: int) -> int:
    """Blocks::COUNT."""
    reach = columns.reach(width)
    read = ceil_div(reach, 8)
    tail = round_up(reach - 8 * (read - 1), 2)
    folds = read > 1 and read % 2 == 1 and tail <= columns.offset // columns.upsampling
    return read - 1 if folds else read


def pairs_a_strip(columns: Axis) -> int:
    """Of blocks that 8 result columns meet. A wide dilation passes over some."""
    return min(ceil_div(blocks(columns, 8), 2), columns.taps * columns.stride + 1)


def walk(sweep: Sweep, item: Item, tap_rows: int, conflicts: float) -> Work:
    rows, columns = sweep.rows, sweep.columns
    source_rows = min(rows.reach(item.height, tap_rows), item.height * tap_rows)
    vectors = min(
        ceil_div(columns.reach(item.width), sweep.vector),
        2 * columns.taps * columns.stride + item.width // sweep.vector,
    )
    uses = item.height * tap_rows / rows.upsampling
    if sweep.on_tensor_cores:
        each_strip = pairs_a_strip(columns)
        if item.width > 8 * columns.upsampling:  # Its inner strips can't fold.
            each_strip = max(each_strip, ceil_div(columns.reach(8), 16))
        products = uses * item.width // 8 * each_strip
        return Work(products + source_rows * (5 + vectors), 2 * source_rows * vectors * conflicts, products)
    multiply_adds = uses * item.width * columns.taps / columns.upsampling * sweep.sum_words
    if sweep.source.dtype.size == 2:
        multiply_adds += source_rows * (columns.reach(item.width) - columns.offset)  # To widen the samples.
    return Work(multiply_adds + source_rows * (4 + 2 * vectors), 4 * source_rows * vectors * conflicts)
