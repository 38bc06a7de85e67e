"""halotile in PyTorch models: layers, a converter, and drop-ins for causal-conv1d."""

import importlib.util

from halotile.errors import UnavailableError

if importlib.util.find_spec("torch") is None:
    raise UnavailableError("halotile.torch needs PyTorch: pip install torch")

from halotile.torch._causal import causal_conv1d_fn, causal_conv1d_update, packed_causal_conv1d
from halotile.torch._converting import convert, revert, survey
from halotile.torch._counting import call_counts
from halotile.torch._drop_in import install_as_causal_conv1d
from halotile.torch._intercepting import intercept
from halotile.torch._layer import (
    DepthwiseConv1d,
    DepthwiseConv2d,
    DepthwiseConv3d,
    DepthwiseConvTranspose1d,
    DepthwiseConvTranspose2d,
    DepthwiseConvTranspose3d,
)

__all__ = [
    "DepthwiseConv1d",
    "DepthwiseConv2d",
    "DepthwiseConv3d",
    "DepthwiseConvTranspose1d",
    "DepthwiseConvTranspose2d",
    "DepthwiseConvTranspose3d",
    "call_counts",
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "convert",
    "install_as_causal_conv1d",
    "intercept",
    "packed_causal_conv1d",
    "revert",
    "survey",
]
