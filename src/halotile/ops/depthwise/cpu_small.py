"""Depthwise convolution in NumPy, for inputs too small to be worth a compile."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from halotile.ops.depthwise.problem import POSITION, Problem
from halotile.runtime.device import Runner
from halotile.runtime.dtypes import FLOAT32, FLOAT64, decode, encode
from halotile.runtime.view import ArrayView, Form

_PRODUCTS_WORTH_A_COMPILE = 1 << 18


def suits(p: Problem) -> bool:
    return p.y.size * p.taps < _PRODUCTS_WORTH_A_COMPILE


def prepare(p: Problem) -> Runner:
    return functools.partial(_run, p)


def _run(p: Problem, pointers: Sequence[int], stream: int) -> None:
    wide = (FLOAT64 if p.x.dtype is FLOAT64 else FLOAT32).storage

    def values(index: int, form: Form, where: Any = ...) -> Any:
        return decode(ArrayView(pointers[index], form).numpy()[where], form.dtype).astype(wide)

    at = np.arange(p.y.shape[POSITION])[:, None] * p.stride + np.arange(p.taps) * p.dilation - p.left
    inside = (at >= 0) & (at < p.x.shape[POSITION])
    with np.errstate(all="ignore"):
        windows = np.zeros((*p.x.shape[:POSITION], *at.shape), wide)
        windows[:, :, inside] = values(0, p.x, (..., at[inside]))
        sums = (windows.repeat(p.multiplier, axis=1) * values(1, p.weight)[:, None]).sum(axis=-1)
        if p.bias:
            sums += values(2, p.bias)[:, None]
        if p.silu:
            sums /= 1 + np.exp(-sums)
        ArrayView(pointers[3], p.y).numpy()[...] = encode(sums, p.y.dtype)
