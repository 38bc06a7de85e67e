"""A layer's tensors, and the ways to compute it: halotile's and torch's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import halotile as ht
from halotile.bench.census.layer import Layer

# From the layer, x, the weight and the bias to y. x and y are in the layer's layout.
Contender = Callable[[Layer, Any, Any, Any], Any]


class Operands(NamedTuple):
    x: Any
    weight: Any
    bias: Any  # None for a fixed layer.
    dy: Any


def random_operands(layer: Layer, device: str, copies: int = 1) -> list[Operands]:
    """On one of torch's devices. The copies share their weight and bias."""
    import torch

    generator = torch.Generator(device).manual_seed(0)

    def random(shape: tuple[int, ...], dtype: str) -> Any:
        return torch.randn(shape, generator=generator, device=device, dtype=getattr(torch, dtype))

    scale = layer.filter_size**-0.5  # Keeps the sums where an activation bends.
    if layer.fixed:
        shared = scale * random((1, 1, *layer.filter_sides), layer.weight_dtype)
        weight, bias = shared.expand(layer.weight_shape), None
    else:
        weight = scale * random(layer.weight_shape, layer.weight_dtype)
        bias = random((layer.filters,), layer.weight_dtype)
    return [
        Operands(random(layer.shape, layer.dtype), weight, bias, random(layer.output_shape, layer.dtype))
        for _ in range(copies)
    ]


def in_one_type(given: Operands) -> Operands:
    """torch takes only weights of x's type."""
    bias = None if given.bias is None else given.bias.to(given.x.dtype)
    return given._replace(weight=given.weight.to(given.x.dtype), bias=bias)


def forward(contender: Contender, layer: Layer, given: Operands) -> Any:
    return contender(layer, given.x, given.weight, given.bias)


def recorded_forward(contender: Contender, layer: Layer, given: Operands) -> tuple[Any, list[Any]]:
    """y, and the tensors that training wants gradients for."""
    # New leaves each time: autograd ties a leaf to a stream, and a CUDA graph is captured on another.
    x, weight, bias = given.x.detach().requires_grad_(), given.weight, given.bias
    if layer.fixed:
        return contender(layer, x, weight, bias), [x]
    weight = weight.detach().requires_grad_()
    if bias is None:
        return contender(layer, x, weight, None), [x, weight]
    bias = bias.detach().requires_grad_()
    return contender(layer, x, weight, bias), [x, weight, bias]


def training(contender: Contender, layer: Layer, given: Operands) -> tuple[Any, ...]:
    """y and dx, then dweight and dbias unless the layer is fixed."""
    import torch

    y, leaves = recorded_forward(contender, layer, given)
    return y.detach(), *torch.autograd.grad(y, leaves, given.dy)


def halotile(layer: Layer, x: Any, weight: Any, bias: Any) -> Any:
    return getattr(ht, f"depthwise_{layer.function}")(x, weight, bias, **layer.options)


def by_torch(layer: Layer, x: Any, weight: Any, bias: Any) -> Any:
    from torch.nn import functional

    convolve = getattr(functional, layer.function)
    options = {"stride": layer.stride, "padding": layer.padding, "dilation": layer.dilation}
    y = convolve(layer.to_channels_first(x), weight, bias, groups=layer.channels, **options)
    return layer.from_channels_first(activated(layer, y))


def as_image(layer: Layer, x: Any, weight: Any, bias: Any) -> Any:
    """A 1-D layer on a (B, D, 1, L) view, which is channels-last for BLD."""
    from torch.nn import functional

    image = x.unsqueeze(2) if layer.layout == "BDL" else x.unsqueeze(1).permute(0, 3, 1, 2)
    stride, padding, dilation = (1, layer.stride), (0, *layer.padding), (1, layer.dilation)
    y = functional.conv2d(image, weight.unsqueeze(2), bias, stride, padding, dilation, layer.channels)
    y = activated(layer, y)
    return y.squeeze(2) if layer.layout == "BDL" else y.permute(0, 2, 3, 1).squeeze(1)


def activated(layer: Layer, sums: Any) -> Any:
    from torch.nn import functional

    return getattr(functional, layer.activation)(sums) if layer.activation else sums


def peers(rank: int, device: str) -> dict[str, Contender]:
    found: dict[str, Contender] = {f"F.conv{rank}d": by_torch}
    if rank == 1 and device == "cpu":
        found["conv2d"] = as_image
    return found


def as_timed_for_peers(layer: Layer, device: str, given: Operands) -> Operands:
    """On a GPU torch adds a channels-last bias in a pass of its own, which a batch norm would spare it."""
    is_spared = device == "gpu" and layer.rank > 1 and not layer.is_channels_first
    return given._replace(bias=None) if is_spared else given
