"""Float64 references for prefill and decoding, a sequence at a time, and arrays to try them with."""

import itertools

import torch

from support.gradients import causal

GATES = ("input_gate", "output_gate", "residual")


class Maker:
    """Seeded arrays on one device. Each lies in a larger buffer of NaNs."""

    def __init__(self, place, seed=0):
        self.device, self._generator = (
            "cuda" if place == "cuda" else "cpu",
            torch.Generator().manual_seed(seed),
        )

    def floats(self, *shape, dtype=torch.float32, order=None, gap=0):
        """``order`` lists the axes from slowest to fastest, and ``gap`` follows each run of the fastest."""
        order = list(order or range(len(shape)))
        *outer, inner = (shape[axis] for axis in order)
        buffer = torch.full((*outer, inner + gap), torch.nan, dtype=dtype, device=self.device)
        array = buffer[..., :inner].permute([order.index(axis) for axis in range(len(shape))])
        return array.copy_(torch.randn(shape, generator=self._generator))

    def gates(self, x, names=GATES, **how):
        order = sorted(range(x.ndim), key=lambda axis: -x.stride(axis))
        return {name: self.floats(*x.shape, **{"dtype": x.dtype, "order": order, **how}) for name in names}

    def indices(self, values, dtype=torch.int32):
        """With a stride, as a column of a table has."""
        return torch.tensor([values, values], dtype=dtype, device=self.device).T.contiguous()[:, 0]


def exact(tensor):
    return None if tensor is None else tensor.to("cpu", torch.float64, copy=True)


def gated_input(x, gates):
    wide = torch.promote_types(x.dtype, torch.float32)
    return exact((x.to(wide) * gates["input_gate"].to(wide)).to(x.dtype) if "input_gate" in gates else x)


def closed(y, gates):
    y = y * exact(gates["output_gate"]) if "output_gate" in gates else y
    return y + exact(gates["residual"]) if "residual" in gates else y


def packed(x, weight, bias, starts, states, gates, activation=None, dilation=1):
    """For x as (D, T). A sequence whose state is None is skipped. Gives y, and a list of final states."""
    inputs, weight, bias, lasts = gated_input(x, gates), exact(weight), exact(bias), []
    y = torch.zeros_like(inputs)
    for (start, end), state in zip(itertools.pairwise(starts), states, strict=True):
        last = [None]
        if state is not None:
            own = inputs[None, :, start:end]
            y[:, start:end], last = causal(own, weight, bias, None, exact(state)[None], activation, dilation)
        lasts.append(last[0])
    return closed(y, gates), lasts


def pooled(x, weight, bias, starts, pool, slots, flags, gates, activation=None, dilation=1):
    """Gives y, and what the pool becomes."""
    reach, after = (weight.shape[1] - 1) * dilation, pool.to("cpu", copy=True)
    states = [
        None if not 0 <= slot < len(pool) else pool[slot, :, :reach] if flag else torch.zeros(len(x), reach)
        for slot, flag in zip(slots, flags, strict=True)
    ]
    y, lasts = packed(x, weight, bias, starts, states, gates, activation, dilation)
    for slot, last in zip(slots, lasts, strict=True):
        if last is not None:
            after[slot, :, :reach] = last
    return y, after


def assert_same(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected.to(actual.dtype), rtol=0, atol=0, equal_nan=True)
