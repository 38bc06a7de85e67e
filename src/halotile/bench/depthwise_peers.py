"""Other ways to compute a depthwise convolution, each in its best form."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from halotile.runtime.dtypes import BY_NAME


class Layer(NamedTuple):
    batch: int
    length: int
    channels: int
    taps: int
    layout: Literal["BDL", "BLD"]
    dtype: str
    padding: Literal["same", "causal"]
    activation: Literal["silu"] | None = None
    dilation: int = 1

    def __str__(self) -> str:
        extras = [
            self.padding,
            "SiLU" * bool(self.activation),
            f"dilation {self.dilation}" * (self.dilation > 1),
        ]
        sizes = f"{self.batch}, {self.length}, {self.channels}, {self.taps}"
        return " ".join(filter(None, [sizes, self.layout, self.dtype.replace("float", "f"), *extras]))

    @property
    def shape(self) -> tuple[int, int, int]:
        return (
            (self.batch, self.channels, self.length)
            if self.layout == "BDL"
            else (self.batch, self.length, self.channels)
        )

    @property
    def input_bytes(self) -> int:
        return self.batch * self.length * self.channels * BY_NAME[self.dtype].size

    @property
    def sides(self) -> tuple[int, int]:
        reach = (self.taps - 1) * self.dilation
        return (reach, 0) if self.padding == "causal" else (reach // 2, reach - reach // 2)

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("padding", "dilation", "activation", "layout")}

    def swap(self, array: Any) -> Any:
        """Between the layer's layout and (B, D, L), either way."""
        return array if self.layout == "BDL" else array.swapaxes(1, 2)


class Peer(NamedTuple):
    run: Callable[[Any], Any]  # From x to the result, both in the layer's layout.
    computes: Layer  # A causal-only peer stands in for "same" with the same traffic.


def formula(layer: Layer, x: Any, weight: Any, bias: Any) -> Any:
    """The sum of shifted products, on torch tensors or NumPy arrays, in the type of x."""
    axis = 2 if layer.layout == "BDL" else 1
    if isinstance(x, np.ndarray):
        padded, exp = np.pad(x, [layer.sides if a == axis else (0, 0) for a in range(3)]), np.exp
    else:
        import torch

        padded, exp = torch.nn.functional.pad(x, (0, 0) * (2 - axis) + layer.sides), torch.exp
    per_channel = (-1, 1) if axis == 2 else (-1,)
    total = bias.reshape(per_channel)
    for k in range(layer.taps):
        window = slice(k * layer.dilation, k * layer.dilation + layer.length)
        total = total + (padded[:, :, window] if axis == 2 else padded[:, window]) * weight[:, k].reshape(
            per_channel
        )
    return total / (1 + exp(-total)) if layer.activation else total


def _trim_and_activate(layer: Layer, y: Any) -> Any:
    import torch

    # torch pads both sides alike, so the larger side is used and the surplus sliced off.
    start = max(layer.sides) - layer.sides[0]
    y = y[:, :, start : start + layer.length]
    return layer.swap(torch.nn.functional.silu(y) if layer.activation else y)


def conv1d(layer: Layer, weight: Any, bias: Any) -> Peer:
    import torch

    options = {"padding": max(layer.sides), "dilation": layer.dilation, "groups": layer.channels}
    filters, convolve = weight[:, None], torch.nn.functional.conv1d
    return Peer(lambda x: _trim_and_activate(layer, convolve(layer.swap(x), filters, bias, **options)), layer)


def conv2d(layer: Layer, weight: Any, bias: Any) -> Peer:
    """cuDNN or oneDNN on a (B, D, 1, L) view, which is channels-last for BLD."""
    import torch

    options = {"padding": (0, max(layer.sides)), "dilation": (1, layer.dilation), "groups": layer.channels}
    filters, convolve = weight[:, None, None], torch.nn.functional.conv2d

    def run(x: Any) -> Any:
        image = x[:, :, None] if layer.layout == "BDL" else x[:, None].permute(0, 3, 1, 2)
        return _trim_and_activate(layer, convolve(image, filters, bias, **options)[:, :, 0])

    return Peer(run, layer)


def compiled(layer: Layer, weight: Any, bias: Any) -> Peer:
    import torch

    torch.compiler.reset()  # Otherwise the ninth shape would fall back to eager mode.
    function = torch.compile(formula, fullgraph=True, dynamic=False)
    return Peer(lambda x: function(layer, x, weight, bias), layer)


def causal_conv1d(layer: Layer, weight: Any, bias: Any) -> Peer:
    from causal_conv1d import causal_conv1d_fn

    if layer.dilation > 1:
        raise ValueError("has no dilation")
    return Peer(
        lambda x: layer.swap(causal_conv1d_fn(layer.swap(x), weight, bias, activation=layer.activation)),
        layer._replace(padding="causal"),
    )


def fla(layer: Layer, weight: Any, bias: Any) -> Peer:
    from fla.modules.causal_conv1d import causal_conv1d as convolve

    if layer.dilation > 1 or layer.layout != "BLD":
        raise ValueError("takes only undilated BLD input")
    return Peer(
        lambda x: convolve(x, weight, bias, activation=layer.activation)[0], layer._replace(padding="causal")
    )


PeerFactory = Callable[[Layer, Any, Any], Peer]

CPU_PEERS: dict[str, PeerFactory] = {"F.conv1d": conv1d, "conv2d": conv2d}
GPU_PEERS = CPU_PEERS | {"compile": compiled, "causal-conv1d": causal_conv1d, "fla": fla}
