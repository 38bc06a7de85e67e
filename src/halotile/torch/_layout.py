"""Views in (B, D, L) order, and new tensors that keep an input's memory order."""

import functools
from typing import Any

import torch
from torch import Tensor

from halotile.runtime.dtypes import FLOAT32
from halotile.runtime.view import CPU, Form


def _order(shape: tuple[Any, ...], strides: tuple[Any, ...]) -> list[int]:
    return Form(tuple(shape), strides, FLOAT32, CPU).memory_order


_known_order = functools.lru_cache(maxsize=1024)(_order)


def like(x: Tensor, *shape: Any) -> Tensor:
    """Gapless, in the memory order of x."""
    order = _known_order if type(x) is Tensor else _order  # A traced tensor's sizes can't be hashed.
    return torch.empty_permuted(shape or x.shape, order(x.shape, x.stride()), dtype=x.dtype, device=x.device)


def to_canonical(tensor: Tensor, layout: str) -> Tensor:
    tensor = tensor if tensor.ndim == 3 else tensor[None]
    return tensor if layout == "BDL" else tensor.transpose(1, 2)


def from_canonical(tensor: Tensor, layout: str, rank: int) -> Tensor:
    tensor = tensor if layout == "BDL" else tensor.transpose(1, 2)
    return tensor if rank == 3 else tensor[0]
