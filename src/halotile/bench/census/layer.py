"""A layer of the census, at any rank."""

import math
from typing import Any, NamedTuple

from halotile.ops.depthwise.options import LAYOUTS
from halotile.runtime.dtypes import BY_NAME

_ACTIVATION_TITLES = {"silu": "SiLU", "gelu": "GELU", "relu": "ReLU", "relu6": "ReLU6"}


class Layer(NamedTuple):
    """A convolution with a bias and padding of half the filter. x is contiguous in its layout.

    The layout gives the rank. Past one axis, ``length`` and ``taps`` have an entry for each.
    """

    batch: int
    length: int | tuple[int, ...]
    channels: int
    taps: int | tuple[int, ...]
    layout: str
    dtype: str
    weight_dtype: str  # The bias's too.
    stride: int = 1
    dilation: int = 1
    multiplier: int = 1
    activation: str | None = None
    transposed: bool = False
    fixed: bool = False  # An upsampler: one filter for all channels, not learned, no bias and no padding.

    def __str__(self) -> str:
        sides, taps = ("x".join(map(str, own)) for own in (self.sides, self.filter_sides))
        words = [f"{self.batch}, {sides}, {self.channels}, {taps}", self.layout]
        words.append(self.dtype.replace("float", "f"))
        if self.weight_dtype != self.dtype:
            words.append(f"{self.weight_dtype.replace('float', 'f')} weights")
        for name in ("stride", "dilation", "multiplier"):
            if getattr(self, name) > 1:
                words.append(f"{name} {getattr(self, name)}")
        if self.activation:
            words.append(_ACTIVATION_TITLES[self.activation])
        if self.transposed:
            words.append("transposed")
        return " ".join(words)

    @property
    def rank(self) -> int:
        return len(self.layout) - 2

    @property
    def is_channels_first(self) -> bool:
        return self.layout == LAYOUTS[self.rank][0]

    @property
    def sides(self) -> tuple[int, ...]:
        return self.length if isinstance(self.length, tuple) else (self.length,)

    @property
    def filter_sides(self) -> tuple[int, ...]:
        return self.taps if isinstance(self.taps, tuple) else (self.taps,)

    @property
    def filter_size(self) -> int:
        return math.prod(self.filter_sides)

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((taps - 1) * self.dilation + 1 for taps in self.filter_sides)

    @property
    def padding(self) -> tuple[int, ...]:
        if self.fixed:
            return (0,) * self.rank
        if self.transposed:  # So that the usual 4 taps at stride 2 just double a side.
            return tuple((span - 1) // 2 for span in self.spans)
        return tuple(self.dilation * (taps // 2) for taps in self.filter_sides)

    @property
    def filters(self) -> int:
        return self.channels * self.multiplier

    @property
    def output_sides(self) -> tuple[int, ...]:
        axes = zip(self.sides, self.spans, self.padding, strict=True)
        if self.transposed:
            return tuple((side - 1) * self.stride + span - 2 * padding for side, span, padding in axes)
        return tuple((side + 2 * padding - span) // self.stride + 1 for side, span, padding in axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._in_layout(self.channels, self.sides)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self._in_layout(self.filters, self.output_sides)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.filters, 1, *self.filter_sides)

    @property
    def input_bytes(self) -> int:
        return math.prod(self.shape) * BY_NAME[self.dtype].size

    @property
    def output_bytes(self) -> int:
        return math.prod(self.output_shape) * BY_NAME[self.dtype].size

    @property
    def multiply_adds(self) -> int:
        """Of the forward pass."""
        windows = math.prod(self.sides if self.transposed else self.output_sides)
        return self.batch * self.filters * self.filter_size * windows

    @property
    def function(self) -> str:
        """torch's name for it. halotile's has "depthwise_" in front."""
        return f"conv_transpose{self.rank}d" if self.transposed else f"conv{self.rank}d"

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of halotile's function."""
        padding = self.padding[0] if self.rank == 1 else self.padding
        shared = {"stride": self.stride, "padding": padding, "dilation": self.dilation, "layout": self.layout}
        return shared if self.transposed else {**shared, "activation": self.activation}

    def to_channels_first(self, tensor: Any) -> Any:
        """A view with torch's axes."""
        return tensor if self.is_channels_first else tensor.movedim(-1, 1)

    def from_channels_first(self, tensor: Any) -> Any:
        return tensor if self.is_channels_first else tensor.movedim(1, -1)

    def _in_layout(self, channels: int, sides: tuple[int, ...]) -> tuple[int, ...]:
        return (self.batch, channels, *sides) if self.is_channels_first else (self.batch, *sides, channels)
