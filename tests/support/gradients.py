"""A differentiable float64 reference for causal convolutions, and a check of values and gradients against one."""

import contextlib

import pytest
import torch

import halotile as ht

PLACES = ["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)]


def random(*shape, dtype=torch.float32, channels_last=False):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)
    return values.transpose(-1, -2).contiguous().transpose(-1, -2) if channels_last else values


def causal(x, weight, bias=None, ids=None, states=None, activation=None, dilation=1):
    """The result and the final state."""
    reach, length = (weight.shape[1] - 1) * dilation, x.shape[2]
    ids = torch.zeros(len(x), length, dtype=torch.int32) if ids is None else ids
    joined = torch.cat([x.new_zeros(*x.shape[:2], reach) if states is None else states, x], 2)
    all_ids = torch.cat([ids[:, :1].expand(-1, reach), ids], 1) if length else ids
    y = torch.zeros_like(x) + (0 if bias is None else bias[:, None])
    for k in range(weight.shape[1] if length else 0):
        own = slice(k * dilation, k * dilation + length)
        y = y + joined[..., own] * weight[:, k, None] * (all_ids[:, own] == ids)[:, None]
    return (torch.nn.functional.silu(y) if activation else y) * (ids >= 0)[:, None], joined[..., length:]


def running(place):
    return ht.emulate() if place == "emulated" else contextlib.nullcontext()


def moved(place, tensor):
    return None if tensor is None else tensor.detach().to("cuda" if place == "cuda" else "cpu", copy=True)


def assert_close(actual, expected, coarsest):
    unit = max(torch.finfo(coarsest).eps, 2**-19 if coarsest != torch.float64 else 2**-46)
    assert actual.shape == expected.shape
    if expected.numel():
        assert (
            (actual.cpu().double() - expected).abs()
            <= unit * (expected.abs() + 0.1 * expected.abs().max()) * 4
        ).all()


def compare(place, ours, reference, *inputs):
    """Both take the inputs, and give one result or several. Returns our gradients."""
    found = []
    for function, where in ((reference, None), (ours, place)):
        own = [t if t is None or not t.is_floating_point() or where else t.double() for t in inputs]
        own = [moved(where, t) for t in own]
        leaves = [t.requires_grad_() for t in own if t is not None and t.is_floating_point()]
        with running(where) as emulation:
            results = function(*own)
            results = results if isinstance(results, tuple) else (results,)
            given = [random(*r.shape, dtype=inputs[0].dtype).to(r) for r in results]
            found.append([*results, *torch.autograd.grad(results, leaves, given)])
        assert emulation is None or (emulation.findings == [] and emulation.launches > 2)
    for expected, actual in zip(*found, strict=True):
        assert_close(
            actual.detach(),
            expected.detach(),
            max(actual.dtype, inputs[0].dtype, key=lambda t: torch.finfo(t).eps),
        )
    return found[1]
