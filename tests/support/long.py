"""The float64 reference for long filters and their gradients, and a check of one call against it."""

import contextlib
from typing import NamedTuple

import numpy as np
import scipy.signal

import halotile as ht
from halotile.ops.depthwise.gated.primitives import GATED_BACKWARD
from halotile.ops.depthwise.options import Options
from halotile.runtime.plans import preferring
from support import arrays
from support.backends import root_of

_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
# Each with its slope.
_ACTIVATIONS = {
    None: (lambda z: z, np.ones_like),
    "silu": (lambda z: z * _sigmoid(z), lambda z: _sigmoid(z) * (1 + z * _sigmoid(-z))),
}


def _sigmoid(z):
    return (1 + np.tanh(z / 2)) / 2


class Case(NamedTuple):
    shape: tuple[int, int, int]  # (B, D, L)
    taps: int
    padding: int | tuple[int, int] | str = "causal"
    dtype: str = "float32"
    extras: bool = False  # A bias, both gates and a residual.
    activation: str | None = None
    channels_last: bool = False
    stride: int = 1
    dilation: int = 1
    multiplier: int = 1
    padding_mode: str = "zeros"
    prefer: str = ""

    @property
    def options(self):
        names = "stride", "padding", "dilation", "activation", "padding_mode"
        return {name: getattr(self, name) for name in names} | {"method": "fft"}

    @property
    def span(self):
        return (self.taps - 1) * self.dilation + 1

    @property
    def positions(self):
        """For each padded position, its sample's, or L for a zero."""
        reach, length = self.span - 1, self.shape[2]
        named = {"valid": 0, "causal": (reach, 0), "same": (reach // 2, reach - reach // 2)}
        sides = named.get(self.padding, self.padding)
        if self.padding_mode == "zeros":
            return np.pad(np.arange(length), sides, constant_values=length)
        return np.pad(np.arange(length), sides, _MODES[self.padding_mode])

    @property
    def result_shape(self):
        outputs = (len(self.positions) - self.span) // self.stride + 1
        return self.shape[0], self.shape[1] * self.multiplier, outputs

    @property
    def placement(self):
        return {"order": (0, 2, 1) if self.channels_last else None, "offset": 1, "gaps": [0, 1, 3]}

    def operands(self):
        rng, result = np.random.default_rng(0), self.result_shape
        wide = "float64" if self.dtype == "float64" else "float32"
        shapes = {"x": self.shape, "dy": result}
        shapes |= {"input_gate": self.shape, "output_gate": result, "residual": result} if self.extras else {}
        given = {name: arrays.random(rng, own, self.dtype, **self.placement) for name, own in shapes.items()}
        given["weight"] = arrays.random(rng, (result[1], 1, self.taps), wide, offset=3)
        given["weight"] /= np.sqrt(self.taps)
        return given | ({"bias": arrays.random(rng, result[1:2], wide)} if self.extras else {})


def reference(case, given):
    """The result as "y", and each gradient under its input's name. SciPy's float64 FFT makes the sums."""
    wide = {name: array.astype(np.float64) for name, array in given.items()}
    input_gate, output_gate = wide.get("input_gate", 1), wide.get("output_gate", 1)
    gated = (wide["x"] * input_gate).astype(case.dtype).astype(np.float64)
    padded = np.pad(gated, [(0, 0), (0, 0), (0, 1)])[..., case.positions].repeat(case.multiplier, 1)
    taps = np.zeros((1, padded.shape[1], case.span))
    taps[0, :, :: case.dilation] = wide["weight"][:, 0]

    def correlate(a, b):
        return scipy.signal.fftconvolve(a, b[..., ::-1], "full", 2)[..., b.shape[2] - 1 : a.shape[2]]

    all_sums = correlate(padded, taps) + wide.get("bias", np.zeros(1))[:, None]
    z, (apply, slope) = all_sums[..., :: case.stride], _ACTIVATIONS[case.activation]
    dsums = np.zeros_like(all_sums)
    dsums[..., :: case.stride] = wide["dy"] * output_gate * slope(z)
    dpadded = scipy.signal.fftconvolve(dsums, taps, "full", 2)
    dgated = np.zeros((*case.shape[:2], case.shape[2] + 1))
    np.add.at(dgated, (..., case.positions), dpadded.reshape(*case.shape[:2], case.multiplier, -1).sum(2))
    return {
        "y": output_gate * apply(z) + wide.get("residual", 0),
        "x": dgated[..., :-1] * input_gate,
        "weight": correlate(padded, dsums).sum(0)[:, None, :: case.dilation],
        "bias": dsums.sum((0, 2)),
        "input_gate": dgated[..., :-1] * wide["x"],
        "output_gate": wide["dy"] * apply(z),
    }


def forward(backend, case, given):
    """Into a poisoned result."""
    target = arrays.poisoned(case.result_shape, case.dtype, **case.placement)
    inputs = {name: backend.put(array) for name, array in given.items() if name != "dy"}
    out = backend.put(target)
    with preferring(case.prefer) if case.prefer else contextlib.nullcontext():
        backend.call(ht.depthwise_conv1d, **inputs, **case.options, out=out)
    root_of(target)[0][...] = backend.get_root(out)
    actual, target[...] = target.copy(), np.nan
    assert np.isnan(root_of(target)[0]).all(), "wrote outside the result"
    return actual


def backward(backend, case, given):
    names = "dy", "x", "weight", "bias", None, None, None, "input_gate", "output_gate"
    inputs, found = [backend.put(given[name]) if name in given else None for name in names], []

    def run():
        found.extend(GATED_BACKWARD.call(Options(**case.options), inputs))
        return found[0]

    with preferring(case.prefer) if case.prefer else contextlib.nullcontext():
        backend.call(run)
    names = "x", "weight", "bias", None, "input_gate", "output_gate"
    return {name: backend.get(array) for name, array in zip(names, found, strict=True) if array is not None}


def check(backend, case):
    given = case.operands()
    expected = reference(case, given)
    found = {"y": forward(backend, case, given)} | backward(backend, case, given)
    for name, actual in found.items():
        share = 2.0**-47 if case.dtype == "float64" else 2.0**-18
        if name != "y" and (case.extras or case.activation):  # What lies between the steps is rounded.
            share = max(share, 2 * arrays.ulp(1.0, case.dtype))
        bound = arrays.ulp(expected[name], actual.dtype) + share * max(np.abs(expected[name]).max(), 1)
        arrays.assert_within(actual, expected[name], bound)
