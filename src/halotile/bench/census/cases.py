"""The census's rows, with their floors and targets."""

from typing import Literal, NamedTuple

from halotile.bench.census import layers, spatial_layers
from halotile.bench.census.layer import Layer
from halotile.ops.depthwise.options import LAYOUTS

Device = Literal["gpu", "cpu"]
Work = Literal["forward", "training"]
WORKS: tuple[Work, ...] = ("forward", "training")
RANKS = tuple(LAYOUTS)

_MULTIPLY_ADDS_A_MICROSECOND = 33e6  # An H100's, in float32.


class Case(NamedTuple):
    name: str
    device: Device
    layer: Layer
    is_drawn: bool = False  # Only drawn layers count in a mean.
    # Forward and in training, as multiples of a copy's time. They replace the target for the worst row.
    own_targets: tuple[float, float] | None = None

    def own_target(self, work: Work) -> float | None:
        return self.own_targets[WORKS.index(work)] if self.own_targets else None


class Targets(NamedTuple):
    """Ratios of times. The means are geometric."""

    least_speed_up: float
    mean_speed_up: float | None = None
    worst_over_floor: float | None = None
    mean_over_floor: float | None = None


_TARGETS: dict[tuple[Device, Work], Targets] = {
    ("gpu", "forward"): Targets(least_speed_up=1.5, worst_over_floor=3, mean_over_floor=1.25),
    ("gpu", "training"): Targets(least_speed_up=1.5, worst_over_floor=5, mean_over_floor=2),
    ("cpu", "forward"): Targets(least_speed_up=1 / 1.25, mean_speed_up=2),
    ("cpu", "training"): Targets(least_speed_up=2),
}
_SPATIAL_GPU_TARGETS = Targets(least_speed_up=1)


def targets(rank: int, device: Device, work: Work) -> Targets:
    return _SPATIAL_GPU_TARGETS if rank > 1 and device == "gpu" else _TARGETS[device, work]


def cases(seed: int, rank: int = 1) -> list[Case]:
    """No two rows have the same name, whatever their ranks."""
    if rank > 1:
        return [
            *_real_spatial_cases(rank),
            *_drawn(f"drawn{rank}d", "gpu", spatial_layers.draw(seed, rank)),
            *_drawn(f"cpu-drawn{rank}d", "cpu", spatial_layers.draw_for_cpu(seed, rank)),
        ]
    return [
        *_drawn("drawn", "gpu", layers.draw(seed)),
        *(Case(name, "gpu", layer) for name, layer in layers.REAL_LAYERS.items()),
        Case("upsampler", "gpu", layers.TRANSPOSED_LAYER, own_targets=(1.15, 1.3)),
        *_drawn("cpu-drawn", "cpu", layers.draw_for_cpu(seed)),
        *(Case(name, "cpu", layer) for name, layer in layers.CPU_LAYERS.items()),
    ]


def _drawn(prefix: str, device: Device, drawn: list[Layer]) -> list[Case]:
    return [Case(f"{prefix}-{n}", device, layer, is_drawn=True) for n, layer in enumerate(drawn)]


def _real_spatial_cases(rank: int) -> list[Case]:
    found = []
    for name, real in spatial_layers.REAL_LAYERS.items():
        if len(real.sides) == rank:
            own = real.forward_target, real.training_target
            for order, layout in zip(("first", "last"), LAYOUTS[rank], strict=True):
                found.append(Case(f"{name}-{order}", "gpu", real.in_layout(layout), own_targets=own))
    return found


def least_traffic(layer: Layer, work: Work) -> int:
    """Bytes: x and y, and in training dy, dx, and x again if the filter is learned."""
    forward = layer.input_bytes + layer.output_bytes
    if work == "forward":
        return forward
    return 2 * forward + (0 if layer.fixed else layer.input_bytes)


def least_arithmetic(layer: Layer, work: Work) -> float:
    """Microseconds on a GPU. 16-bit input has tensor cores, and so no such limit."""
    if layer.dtype != "float32":
        return 0
    convolutions = 1 if work == "forward" else 2 if layer.fixed else 3
    return convolutions * layer.multiply_adds / _MULTIPLY_ADDS_A_MICROSECOND
