"""The ranks that share out one axis of a DTensor, and which positions each holds."""

from typing import Any, NamedTuple

import torch.distributed as dist

from halotile.ops.common.indexing import ceil_div


class Line(NamedTuple):
    """This rank, and those that differ from it only in the mesh dimensions that cut ``axis``."""

    axis: int  # Counted from the end, so that it is the same with a batch and without.
    mesh: Any
    dimensions: tuple[int, ...]

    def chunks(self, length: int) -> list[range]:
        """Each rank's positions, as torch cuts them: the last may be short or empty."""
        found = [range(length)]
        for dimension in self.dimensions:
            found = [part for whole in found for part in _cut(whole, self.mesh.size(dimension))]
        return found

    @property
    def place(self) -> int:
        """This rank's, in the line."""
        place, coordinate = 0, self.mesh.get_coordinate()
        for dimension in self.dimensions:
            place = place * self.mesh.size(dimension) + coordinate[dimension]
        return place

    @property
    def ranks(self) -> list[int]:
        """Global ones, in the line's order."""
        at = [
            slice(None) if n in self.dimensions else own for n, own in enumerate(self.mesh.get_coordinate())
        ]
        return list(self.mesh.mesh[tuple(at)].flatten().tolist())

    @property
    def group(self) -> Any:
        """A mesh has a group for each dimension, but none for several together."""
        return self.mesh.get_group(self.dimensions[0]) if len(self.dimensions) == 1 else dist.group.WORLD


def can_join_dimensions(mesh: Any) -> bool:
    """Whether a line may span several. It then talks through the world's group, which all must enter."""
    return bool(mesh.size() == dist.get_world_size())


def overlap(a: range, b: range) -> range:
    start = max(a.start, b.start)
    return range(start, max(min(a.stop, b.stop), start))


def _cut(whole: range, count: int) -> list[range]:
    step = ceil_div(len(whole), count)
    return [whole[n * step : (n + 1) * step] for n in range(count)]
