"""torch's six convolutions, so that the rest of the glue is written once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Kind(NamedTuple):
    layer: Any  # torch's class.
    function: Callable[..., Tensor]
    rank: int
    is_transposed: bool
    name: str  # Of halotile's class. Calls are counted under it.


KINDS = (
    Kind(nn.Conv1d, torch.conv1d, 1, False, "DepthwiseConv1d"),
    Kind(nn.Conv2d, torch.conv2d, 2, False, "DepthwiseConv2d"),
    Kind(nn.Conv3d, torch.conv3d, 3, False, "DepthwiseConv3d"),
    Kind(nn.ConvTranspose1d, torch.conv_transpose1d, 1, True, "DepthwiseConvTranspose1d"),
    Kind(nn.ConvTranspose2d, torch.conv_transpose2d, 2, True, "DepthwiseConvTranspose2d"),
    Kind(nn.ConvTranspose3d, torch.conv_transpose3d, 3, True, "DepthwiseConvTranspose3d"),
)


def kind_of(layer_class: type) -> Kind:
    for kind in KINDS:
        if issubclass(layer_class, kind.layer):
            return kind
    raise TypeError(f"{layer_class.__name__} is not one of torch's convolution layers")
