"""Giving a rank all the input that its chunk of the result needs. Everything here is a plain tensor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from halotile.ops.common.indexing import ceil_div
from halotile.ops.common.window import Window
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.serving.standard import gated
from halotile.ops.depthwise.sharded.exchange import fetch
from halotile.ops.depthwise.sharded.lines import Line, overlap

Shards = dict[str, Any]  # By the names of a primitive's inputs. Those that are left out are not in it.


class _Reach(NamedTuple):
    """The positions under a chunk's windows."""

    before: range  # Negative ones, in the padding.
    inside: range
    after: range


def joined(pieces: Sequence[Tensor], axis: int, order: Sequence[int]) -> Tensor:
    """``torch.cat``, with the result's axes in memory from slowest to fastest."""
    whole = torch.cat([piece.permute(*order) for piece in pieces], order.index(axis % len(order)))
    return whole.movedim(tuple(range(len(order))), tuple(order))


def are_channels_aligned(line: Line, channels: int, multiplier: int) -> bool:
    """Whether each rank's chunk of the filters is that of its own channels."""
    pairs = zip(line.chunks(channels), line.chunks(channels * multiplier), strict=True)
    return all(len(own) * multiplier == len(filters) for own, filters in pairs)


def align_channels(line: Line, shards: Shards, channels: int, multiplier: int) -> None:
    """Give each of this rank's filters a copy of its channel, which may be a neighbour's."""
    filters = line.chunks(channels * multiplier)
    wanted = [
        [range(f.start // multiplier, ceil_div(f.stop, multiplier)) if f else range(0)] for f in filters
    ]
    (pieces,) = fetch(line, _take_gated_x(shards), channels, wanted).runs
    repeated, own = torch.cat(pieces, line.axis).repeat_interleave(multiplier, line.axis), filters[line.place]
    shards["x"] = repeated.narrow(line.axis, own.start % multiplier if own else 0, len(own))


def fits_states(line: Line, options: Options, window: Window, shards: Shards, length: int) -> bool:
    """Whether the halo can be a causal convolution's states, which saves copying the shard.

    The outputs that meet states are summed one tap at a time, so a long filter is better off with the copy.
    """
    is_causal = window == Window(window.taps, 1, window.dilation, window.span - 1)
    is_plain = options.rank == 1 and shards["x"].ndim == 3 and options.method == "direct"
    is_short = 0 < window.left * window.taps <= len(line.chunks(length)[0])
    return is_causal and is_plain and is_short and "ids" not in shards


def add_as_states(line: Line, window: Window, shards: Shards, length: int) -> None:
    reach = window.left
    wanted = [
        [range(max(own.start - reach, 0), own.start) if own else range(0)] for own in line.chunks(length)
    ]
    (pieces,), shards["x"], gate = fetch(line, shards["x"], length, wanted, shards.get("input_gate"))
    if gate is not None:
        shards["input_gate"] = gate
    earlier = _earlier(line, shards, reach - len(wanted[line.place][0]))
    shards["states"] = torch.cat([earlier, *pieces], line.axis).movedim(line.axis, -1)


def add_to_x(
    line: Line, window: Window, shards: Shards, length: int, order: Sequence[int]
) -> tuple[int, int]:
    """Returns the padding that is left to the kernels."""
    reaches = _reaches(line, window, length)
    own = reaches[line.place]
    before, inside, after = _fetch_padded(line, _take_gated_x(shards), length, reaches, window.boundary)
    if "states" in shards or "ids" in shards:
        before = [_earlier(line, shards, len(own.before))]
    shards["x"] = joined([*before, *inside, *after], line.axis, order)
    if "ids" in shards:  # States have the first token's id.
        runs = _fetch_padded(line._replace(axis=-1), shards["ids"], length, reaches, "replicate")
        shards["ids"] = torch.cat([piece for pieces in runs for piece in pieces], -1)
    return 0 if before else len(own.before), 0 if after else len(own.after)


def _take_gated_x(shards: Shards) -> Tensor:
    """The product travels, which is half as much as its two factors."""
    return gated(shards["x"], shards.pop("input_gate", None))


def _earlier(line: Line, shards: Shards, count: int) -> Tensor:
    """The last positions before the sequence: from the caller's states, which it takes, or else zeros."""
    if (states := shards.pop("states", None)) is not None:
        return states[..., states.shape[-1] - count :].movedim(-1, line.axis)
    shape = list(shards["x"].shape)
    shape[line.axis] = count
    return shards["x"].new_zeros(shape)


def _reaches(line: Line, window: Window, length: int) -> list[_Reach]:
    zones = range(-window.left, 0), range(length), range(length, length + window.right)
    found = []
    for outputs in line.chunks(window.outputs(length)):
        first = outputs.start * window.stride - window.left
        covered = range(first, first + (len(outputs) - 1) * window.stride + window.span if outputs else first)
        found.append(_Reach(*(overlap(covered, zone) for zone in zones)))
    return found


def _fetch_padded(
    line: Line, shard: Tensor, length: int, reaches: Sequence[_Reach], boundary: str
) -> list[list[Tensor]]:
    """The pieces of each part of this rank's reach. Padding of zeros has none."""
    if boundary == "zeros":
        return [[], *fetch(line, shard, length, [[reach.inside] for reach in reaches]).runs, []]
    wanted = [
        [_source(r.before, length, boundary), r.inside, _source(r.after, length, boundary)] for r in reaches
    ]
    before, inside, after = fetch(line, shard, length, wanted).runs
    own = reaches[line.place]

    def as_padding(pieces: list[Tensor], count: int) -> list[Tensor]:
        source = torch.cat(pieces, line.axis)
        if boundary == "replicate":
            return [source.repeat_interleave(count or 1, line.axis)]
        return [source.flip(line.axis) if boundary == "reflect" else source]

    return [as_padding(before, len(own.before)), inside, as_padding(after, len(own.after))]


def _source(padding: range, length: int, boundary: str) -> range:
    """The samples that a run of padding repeats."""
    if not padding:
        return range(0)
    edge = 0 if padding.start < 0 else length - 1
    if boundary == "replicate":
        return range(edge, edge + 1)
    start = 2 * edge - padding[-1] if boundary == "reflect" else padding.start % length
    return range(start, start + len(padding))
