"""The depthwise primitives on DTensors. Each rank makes its own chunk of the result from plain tensors.

Autograd sees every step, so the backward pass needs no code of its own but that of the exchange.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halotile.ops.depthwise.sharded import halos
from halotile.ops.depthwise.sharded.halos import Shards
from halotile.ops.depthwise.sharded.placing import Division, division_of
from halotile.ops.depthwise.standard import narrow_ids
from halotile.primitives.calls import Request
from halotile.primitives.torch_autograd import specs_of
from halotile.runtime.view import CPU, Form


def call(request: Request, tensors: Sequence[Any]) -> list[Any]:
    """For a convolution or its transpose, whose first input is a DTensor."""
    primitive, options, x = request.primitive, request.options, tensors[0]
    specs = specs_of(request, tensors)
    result, *absent = primitive.shapes(options, specs)  # So all ranks raise alike, before any waits.
    assert result
    forms = [s and Form(s.shape, t.stride(), s.dtype, CPU) for s, t in zip(specs, tensors, strict=True)]
    order = list(primitive.orders(options, forms, [result, *absent])[0] or range(x.ndim))

    given = {name: t for name, t in zip(primitive.inputs, tensors, strict=True) if t is not None}
    multiplier = result.shape[options.channel_axis] // max(x.shape[options.channel_axis], 1)
    division = _feasible(division_of(options, x.device_mesh, given), given, multiplier)
    shards = {name: division.shard_of(name, tensor) for name, tensor in given.items()}
    if x.device_mesh.get_coordinate() is None:  # This rank holds nothing.
        y = shards[primitive.inputs[0]]
    else:
        y = _local_result(request, division, shards, x.shape, multiplier, order)
    y = division.whole(y.to(x.dtype), division.placements("y", x.ndim), result.shape, order)
    return [y, *absent]


def _feasible(division: Division, given: Shards, multiplier: int) -> Division:
    """Without the cuts that have no halo here. The inputs are gathered along those."""
    options = division.options
    if "starts" in given:  # They point into the whole of one row.
        return division.without([-2 - options.rank, *options.position_axes])
    if "y" not in given:
        return division
    division = division.without(options.position_axes)  # It is transposed.
    line, channels = division.line(options.channel_axis), given["y"].shape[options.channel_axis]
    is_aligned = not line or halos.are_channels_aligned(line, channels, multiplier)
    return division if is_aligned else division.without([options.channel_axis])


def _local_result(
    request: Request, division: Division, shards: Shards, shape: Sequence[int], multiplier: int,
    order: Sequence[int],
) -> Tensor:  # fmt: skip
    options, skipped = division.options, 0
    line, channels = division.line(options.channel_axis), shape[options.channel_axis]
    if line and not halos.are_channels_aligned(line, channels, multiplier):
        halos.align_channels(line, shards, channels, multiplier)

    # One axis after another, so that the later halos bring the corners.
    windows = options.windows(shards["weight"].shape)
    sides = [(window.left, window.right) for window in windows]
    for n, (axis, window) in enumerate(zip(options.position_axes, windows, strict=True)):
        if not (line := division.line(axis)):
            continue
        if multiplier == 1 and halos.fits_states(line, options, window, shards, shape[axis]):
            halos.add_as_states(line, window, shards, shape[axis])
            continue
        sides[n] = halos.add_to_x(line, window, shards, shape[axis], order)
        if "ids" in shards:  # An output has its own token's id, so the halo gets outputs too.
            skipped = window.left if shards["x"].shape[axis] else 0
            _lengthen_output_terms(shards, axis, skipped)
        else:
            options = options._replace(padding=tuple(sides) if options.rank > 1 else sides[0])
    if "ids" in shards:
        shards["ids"] = narrow_ids(shards["ids"])

    primitive, axis = request.primitive, options.position_axes[-1]
    y = primitive.call(options, [shards.get(name) for name in primitive.inputs], None, request.caller)[0]
    return y.narrow(axis, skipped, y.shape[axis] - skipped) if skipped else y


def _lengthen_output_terms(shards: Shards, axis: int, count: int) -> None:
    for name in ("output_gate", "residual"):
        if name in shards:
            shards[name] = torch.nn.functional.pad(shards[name], (*(0, 0) * (-1 - axis), count, 0))
