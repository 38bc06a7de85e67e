"""Checks of the 2-D and 3-D depthwise primitives against torch in float64."""

import math
import random
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional

import halotile as ht
from halotile.ops.depthwise.primitives import BACKWARD
from halotile.ops.depthwise.spatial import options_of
from support import arrays
from support.backends import root_of
from support.depthwise import bound

ACTIVATIONS = {
    None: lambda z: z,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "relu": functional.relu,
    "relu6": functional.relu6,
}


@dataclass
class Layer:
    """x is (N, C, sides...). `placement` and `y_placement` are as for `arrays.poisoned`, with "last" for channels last."""

    shape: tuple
    taps: tuple
    dtype: str = "float32"
    weight_dtype: str | None = None
    multiplier: int = 1
    last: bool = False
    options: dict = field(default_factory=dict)
    placement: dict = field(default_factory=dict)
    y_placement: dict = field(default_factory=dict)

    @property
    def rank(self):
        return len(self.taps)

    def placed(self, own):
        own = dict(own)
        return {"order": (0, *range(2, 2 + self.rank), 1) if own.pop("last", self.last) else None, **own}

    def operands(self, transposed=False):
        rng, channels, dtype = np.random.default_rng(0), self.shape[1], self.weight_dtype or self.dtype
        filters = (channels, self.multiplier) if transposed else (channels * self.multiplier, 1)
        return (
            arrays.random(rng, self.shape, self.dtype, **self.placed(self.placement)),
            arrays.random(rng, (*filters, *self.taps), dtype),
            arrays.random(rng, (channels * self.multiplier,), dtype),
        )


def drawn(seed, most=3000, transposed=False):
    """A layer with any arguments, whose x has about `most` elements at the most."""
    rng = random.Random(seed)
    rank = rng.choice([2, 2, 3])
    taps = tuple(rng.choice([1, 2, 3, 3, 4, 5, 7, 11][: 8 if rank == 2 else 6]) for _ in range(rank))
    stride, dilation = (tuple(rng.choice([1, 1, 1, 2, 3]) for _ in taps) for _ in range(2))
    batch, channels = rng.choice([1, 2, 5]), rng.choice([1, 2, 3, 4, 6, 8, 16, 20])
    longest = max(int((most / batch / channels) ** (1 / rank) * 1.5), 2)
    sides = [rng.randint(1, longest) for _ in taps]
    mode = (
        "zeros" if transposed else rng.choice(["zeros", "zeros", "zeros", "reflect", "replicate", "circular"])
    )
    padding = []
    for axis in range(rank):
        span = (taps[axis] - 1) * dilation[axis] + 1
        before, after = rng.choice(
            [(span // 2, span // 2), (rng.randint(0, span + 1), rng.randint(0, span + 1))]
        )
        if transposed:
            least = (before + after) // stride[axis] + 2
        else:
            least = max(span - before - after, max(before, after) + 1 if mode != "zeros" else 1)
        sides[axis] = max(sides[axis], least)
        padding.append((before, after))
    if rng.random() < 0.5:
        sides[-1] += -sides[-1] % 4
    options = {"stride": stride, "dilation": dilation, "padding": tuple(padding)}
    if transposed:
        options["output_padding"] = tuple(
            rng.randrange(max(steps)) for steps in zip(stride, dilation, strict=True)
        )
    else:
        options |= {"padding_mode": mode, "activation": rng.choice([None, None, None, *ACTIVATIONS])}

    def placement():
        gaps, steps = ([rng.choice(among) for _ in range(rank + 2)] for among in ([0, 1, 8], [1, 1, 2]))
        return rng.choice(
            [{}, {}, {}, {"offset": 1}, {"gaps": gaps}, {"steps": steps}, {"last": rng.random() < 0.5}]
        )

    return Layer(
        (batch, channels, *sides), taps, rng.choice([*arrays.FLOATS, "bfloat16", "float16"]),
        rng.choice([None, None, "float32"]), rng.choice([1, 1, 1, 2, 3]), rng.random() < 0.5, options,
        placement(), placement(),
    )  # fmt: skip


def wide(array):
    return None if array is None else torch.from_numpy(np.ascontiguousarray(array).astype(np.float64))


def _sides(padding, rank):
    entries = [padding] * rank if isinstance(padding, int) else padding
    return [(entry, entry) if isinstance(entry, int) else entry for entry in entries]


def sums(x, weight, bias, stride=1, padding=0, dilation=1, padding_mode="zeros", activation=None):
    """Before the activation."""
    rank = x.ndim - 2
    flat = [side for pair in reversed(_sides(padding, rank)) for side in pair]
    padded = functional.pad(x, flat, padding_mode.replace("zeros", "constant"))
    return getattr(functional, f"conv{rank}d")(padded, weight, bias, stride, 0, dilation, x.shape[1])


def transposed_sums(x, weight, bias, stride=1, padding=0, dilation=1, output_padding=0):
    rank = x.ndim - 2
    function = getattr(functional, f"conv_transpose{rank}d")
    whole = function(x, weight, bias, stride, 0, output_padding, x.shape[1], dilation)
    return whole[(..., *(slice(before, -after or None) for before, after in _sides(padding, rank)))]


def check_forward(backend, layer, operands=None, transposed=False):
    """Runs the layer into a poisoned `out`."""
    x, weight, bias = operands or layer.operands(transposed)
    formula, activation = transposed_sums if transposed else sums, layer.options.get("activation")
    given = [wide(x), wide(weight), wide(bias)]
    expected = ACTIVATIONS[activation](formula(*given, **layer.options)).numpy()
    magnitude = formula(*(own if own is None else own.abs() for own in given), **layer.options).numpy()
    target = arrays.poisoned(expected.shape, x.dtype, **layer.placed(layer.y_placement))
    function = getattr(ht, f"depthwise_conv{'_transpose' if transposed else ''}{layer.rank}d")
    inputs = [None if array is None else backend.put(array) for array in (x, weight, bias)]
    result = backend.put(target)
    assert backend.call(function, *inputs, out=result, **layer.options) is result

    root_of(target)[0][...] = backend.get_root(result)
    arrays.assert_within(
        target, expected, bound(expected, magnitude, x.dtype, math.prod(layer.taps), activation)
    )
    target[...] = np.nan
    assert np.isnan(root_of(target)[0]).all(), "wrote outside the result"


def check_backward(backend, layer):
    """Returns the gradients of x, the weight and the bias."""
    x, weight, bias = layer.operands()
    activation = layer.options.get("activation")
    leaves = [wide(array).requires_grad_() for array in (x, weight, bias)]
    z = sums(*leaves, **layer.options)
    dy = arrays.random(np.random.default_rng(1), tuple(z.shape), x.dtype, **layer.placed(layer.y_placement))
    expected = torch.autograd.grad(ACTIVATIONS[activation](z), leaves, wide(dy))
    sizes = [leaf.detach().abs().requires_grad_() for leaf in leaves]
    magnitudes = torch.autograd.grad(sums(*sizes, **layer.options), sizes, wide(dy).abs())

    settings = {"stride": 1, "padding": 0, "dilation": 1} | layer.options
    options = options_of(layer.rank, "NCHW" if layer.rank == 2 else "NCDHW", **settings)
    inputs = [backend.put(array) for array in (dy, x, weight, bias)]
    found = []

    def backward(*given):
        found.extend(BACKWARD.call(options, (*given, None, None, None)))
        return found[0]

    backend.call(backward, *inputs)
    gradients = [backend.get(array) for array in found[:3]]
    unit = 2.0**-52 if x.dtype == np.float64 else 2.0**-23
    # Behind an activation, the sums' gradient is rounded to x's type, and its slope feels the sums' own error.
    share = 64 * unit + (
        float(arrays.ulp(1.0, x.dtype)) + 64 * math.prod(layer.taps) * unit if activation else 0
    )
    for actual, like, want, magnitude in zip(gradients, (x, weight, bias), expected, magnitudes, strict=True):
        assert actual.dtype == like.dtype
        arrays.assert_within(
            actual, want.numpy(), arrays.ulp(want.numpy(), like.dtype) + share * magnitude.numpy()
        )
    return gradients
