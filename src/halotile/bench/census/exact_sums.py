"""A layer's sums and their gradients in float64, by whichever of torch's roads is quick."""

from collections.abc import Sequence
from typing import Any

from halotile.bench.census.layer import Layer

# On a CPU, torch's float64 convolution copies x once for each tap.
_MOST_TAPS_WITHOUT_FFT = 32


class Convolution:
    """With no bias and no activation. x is contiguous, with channels first."""

    def __init__(self, layer: Layer, x: Any, weight: Any) -> None:
        self._x, self._weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
        self._y = _convolve(layer, self._x, self._weight)
        self.y = self._y.detach()

    def dx(self, dy: Any) -> Any:
        return self._gradient(self._x, dy)

    def dweight(self, dy: Any) -> Any:
        return self._gradient(self._weight, dy)

    def _gradient(self, leaf: Any, dy: Any) -> Any:
        import torch

        return torch.autograd.grad(self._y, leaf, dy, retain_graph=True)[0]


def _convolve(layer: Layer, x: Any, weight: Any) -> Any:
    """On a GPU this reaches torch's own depthwise kernels. cuDNN's, in float64, are far slower."""
    from torch.nn import functional

    stride, padding = layer.stride, layer.padding
    if layer.transposed:  # The same as the mirrored filter on samples with zeros between them.
        x, weight, stride = _spread(x, stride), weight.flip(_positions(x)), 1
        padding = tuple(span - 1 - cropped for span, cropped in zip(layer.spans, padding, strict=True))
    if x.is_cuda or layer.filter_size <= _MOST_TAPS_WITHOUT_FFT:
        convolve = getattr(functional, f"conv{layer.rank}d")
        return convolve(x, weight, None, stride, padding, layer.dilation, x.shape[1])
    return _by_fft(x.repeat_interleave(layer.multiplier, 1), _spread(weight, layer.dilation), stride, padding)


def _by_fft(x: Any, weight: Any, stride: int, padding: Sequence[int]) -> Any:
    from torch import fft
    from torch.nn import functional

    # The transform wraps round, so the zeros before each axis serve as those after it too.
    padded = functional.pad(x, [side for before in reversed(padding) for side in (before, 0)])
    axes, spans = _positions(x), weight.shape[2:]
    sizes = list(map(max, padded.shape[2:], spans))
    spectrum = fft.rfftn(padded, sizes, axes) * fft.rfftn(weight.transpose(0, 1), sizes, axes).conj()
    kept = [
        slice(0, side + 2 * zeros - span + 1, stride)
        for side, zeros, span in zip(x.shape[2:], padding, spans, strict=True)
    ]
    return fft.irfftn(spectrum, sizes, axes)[(..., *kept)]


def _spread(tensor: Any, step: int) -> Any:
    """With zeros between its positions."""
    sides = tensor.shape[2:]
    spread = tensor.new_zeros(*tensor.shape[:2], *((side - 1) * step + 1 for side in sides))
    spread[(..., *(slice(None, None, step) for _ in sides))] = tensor
    return spread


def _positions(tensor: Any) -> list[int]:
    return list(range(2, tensor.ndim))
