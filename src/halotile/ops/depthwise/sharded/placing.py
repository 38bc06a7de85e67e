"""Which axis of a convolution each dimension of a mesh cuts, and so where every array must lie."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from halotile.errors import ArgumentValueError
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.sharded.lines import Line, can_join_dimensions

# The first of these that is sharded decides, so the largest arrays stay where they are.
_LEADERS = ("x", "y", "input_gate", "output_gate", "residual", "weight")


def own_axes(options: Options, name: str) -> dict[int, int]:
    """An input's axes, by those of x that they follow. All count from the end, but for a filter's first."""
    batch, channel, positions = -2 - options.rank, options.channel_axis, options.position_axes
    special = {
        "weight": {channel: 0},
        "bias": {channel: 0},
        "ids": {batch: -2, positions[-1]: -1},
        "states": {batch: -3, channel: -2},
        "starts": {},
    }
    return special.get(name, {axis: axis for axis in (batch, channel, *positions)})


class Division(NamedTuple):
    options: Options
    mesh: Any
    cuts: tuple[int | None, ...]  # For each dimension of the mesh: an axis of x, or None if all ranks do all.

    def line(self, axis: int) -> Line | None:
        """None where one rank has the whole axis."""
        cutting = tuple(n for n, cut in enumerate(self.cuts) if cut == axis and self.mesh.size(n) > 1)
        return Line(axis, self.mesh, cutting) if cutting else None

    def without(self, axes: Sequence[int]) -> "Division":
        return self._replace(cuts=tuple(None if cut in axes else cut for cut in self.cuts))

    def placements(self, name: str, rank: int, shared: Any = None) -> tuple[Any, ...]:
        """``shared`` is for a dimension whose ranks each use the whole array for a part of the work."""
        axes = own_axes(self.options, name)
        return tuple(
            Replicate() if cut is None else Shard(axes[cut] % rank) if cut in axes else shared or Replicate()
            for cut in self.cuts
        )

    def shard_of(self, name: str, tensor: Tensor) -> Tensor:
        """This rank's part. A plain tensor counts as replicated."""
        if not isinstance(tensor, DTensor):
            tensor = DTensor.from_local(tensor, self.mesh, [Replicate()] * self.mesh.ndim, run_check=False)
        elif tensor.device_mesh != self.mesh:
            raise ArgumentValueError(
                f"{name} is on {tensor.device_mesh} but the input is on {self.mesh}; put them on one mesh"
            )
        if tensor.placements != (wanted := self.placements(name, tensor.ndim)):
            tensor = tensor.redistribute(placements=wanted)
        return tensor.to_local(grad_placements=self.placements(name, tensor.ndim, Partial()))

    def whole(
        self, shard: Tensor, placements: Sequence[Any], shape: Sequence[int], order: Sequence[int]
    ) -> Any:
        """A DTensor with its axes in memory in that order. Its views assume that the shard's are too."""
        strides = torch.empty_permuted(shape, order, device="meta").stride()
        if shard.ndim == len(order) and not shard.permute(*order).is_contiguous():
            shard = shard.permute(*order).contiguous().movedim(tuple(range(len(order))), tuple(order))
        return DTensor.from_local(
            shard, self.mesh, placements, run_check=False, shape=torch.Size(shape), stride=strides
        )


def division_of(options: Options, mesh: Any, given: Mapping[str, Any]) -> Division:
    cuts: list[int | None] = []
    for dimension in range(mesh.ndim):
        cut = _cut_by(options, mesh, given, dimension)
        is_usable = cut not in cuts or cut == -2 - options.rank or can_join_dimensions(mesh)
        cuts.append(cut if is_usable else None)
    return Division(options, mesh, tuple(cuts))


def _cut_by(options: Options, mesh: Any, given: Mapping[str, Any], dimension: int) -> int | None:
    for name in _LEADERS:
        tensor = given.get(name)
        if not isinstance(tensor, DTensor) or tensor.device_mesh != mesh:
            continue
        placement = tensor.placements[dimension]
        if type(placement) is Shard:  # A strided shard is no single run of positions.
            for axis, own in own_axes(options, name).items():
                if own >= -tensor.ndim and (own - placement.dim) % tensor.ndim == 0:
                    return axis
    return None
