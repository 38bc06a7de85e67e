"""Traced and exported models call these operators by name, so each keeps its schema and its meaning."""

import pytest
import torch
from released import references
from released.references import assert_close, random

import halotile as ht
import halotile.torch

OPERATORS = torch.ops.halotile
SCHEMAS = {
    "depthwise_conv1d": "(Tensor x, Tensor weight, Tensor? bias, Tensor? ids, Tensor? states, Tensor? starts, SymInt stride, SymInt left, SymInt right, SymInt dilation, bool silu, str caller) -> Tensor",
    "depthwise_conv1d_backward": "(Tensor dy, Tensor x, Tensor weight, Tensor? bias, Tensor? ids, Tensor? states, Tensor? starts, SymInt stride, SymInt left, SymInt right, SymInt dilation, bool silu) -> Tensor[]",
    "causal_conv1d_update": "(Tensor x, Tensor(a1!) state, Tensor weight, Tensor? bias, Tensor? counts, Tensor? indices, SymInt dilation, bool silu) -> Tensor",
    "no_gradient": "(Tensor dy, Tensor of) -> Tensor",
}

IDS = torch.tensor([[0, 0, 1, 1, 1, 1, 2, -1, -1, 3, 3, 3], [5] * 7 + [6] * 5], dtype=torch.int32)
# Three sequences, of which the second is empty, and a token of none at each end.
PACKED = {
    "x": random(1, 6, 12),
    "ids": torch.tensor([[-1, 0, 0, *[2] * 8, -1]], dtype=torch.int32),
    "states": random(3, 6, 3),
    "starts": torch.tensor([1, 3, 3, 11]),
}
# In the schema's order. Each case changes some of them.
CAUSAL = {
    "x": random(2, 6, 12), "weight": random(6, 4), "bias": random(6), "ids": None, "states": None, "starts": None,
    "stride": 1, "left": 3, "right": 0, "dilation": 1, "silu": False,
}  # fmt: skip
CONVOLUTIONS = {
    "causal": {},
    "no-bias": {"bias": None, "silu": True},
    "window": {"stride": 3, "left": 1, "right": 4, "dilation": 2},
    "multiplier": {"weight": random(12, 1, 3), "bias": random(12), "left": 1, "right": 1},
    "ids": {"ids": IDS, "silu": True},
    "states": {"states": random(2, 6, 6), "left": 6, "dilation": 2},
    "ids-and-states": {"ids": IDS, "states": random(2, 6, 3), "silu": True},
    "starts": PACKED,
}
STEP = {
    "x": random(2, 6, 2), "state": random(2, 6, 7), "weight": random(6, 4), "bias": random(6), "counts": None,
    "indices": None, "dilation": 1, "silu": False,
}  # fmt: skip
UPDATES = {
    "shift": {"bias": None},
    "dilated": {"dilation": 2, "silu": True},
    "ring": {"counts": torch.tensor([6, 16], dtype=torch.int32)},
    "pool": {"state": random(4, 6, 3), "indices": torch.tensor([3, -1], dtype=torch.int32)},
    "pool-of-rings": {
        "state": random(4, 6, 5),
        "counts": torch.tensor([4, 2]),
        "indices": torch.tensor([2, 0]),
    },
}


def differentiable(case):
    """The case's arguments, and those among them that have gradients."""
    arguments = CAUSAL | CONVOLUTIONS[case]
    names = [name for name in ("x", "weight", "bias", "states") if arguments[name] is not None]
    leaves = {name: arguments[name].clone().requires_grad_() for name in names}
    return arguments | leaves, leaves


@pytest.mark.parametrize("name", SCHEMAS)
def test_schema(name):
    assert str(getattr(OPERATORS, name).default._schema) == f"halotile::{name}{SCHEMAS[name]}"


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution_and_its_gradients(case):
    arguments, leaves = differentiable(case)
    y = OPERATORS.depthwise_conv1d(*arguments.values(), "causal_conv1d_fn")
    references.assert_same_with_gradients(y, references.convolution(**arguments), list(leaves.values()))


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_backward(case):
    arguments, leaves = differentiable(case)
    y = references.convolution(**arguments)
    dy = random(*y.shape)
    expected = dict(zip(leaves, torch.autograd.grad(y, list(leaves.values()), dy.double()), strict=True))
    found = OPERATORS.depthwise_conv1d_backward(dy, *(CAUSAL | CONVOLUTIONS[case]).values())
    for name, gradient in zip(("x", "weight", "bias", "states"), found, strict=True):
        assert_close(gradient, expected.get(name, torch.empty(0)))  # What is left out gets no elements.


@pytest.mark.parametrize("case", UPDATES)
def test_update(case):
    arguments = STEP | UPDATES[case]
    expected, new_state = references.update(**arguments)
    arguments["state"] = arguments["state"].clone()
    assert_close(OPERATORS.causal_conv1d_update(*arguments.values()), expected)
    assert torch.equal(arguments["state"], new_state)


def test_no_gradient_can_be_traced_and_raises_when_it_runs():
    dy, of = random(2, 6, 1), random(6, 4).half()
    traced = OPERATORS.no_gradient(dy.to("meta"), of.to("meta"))
    assert (traced.shape, traced.dtype) == (of.shape, of.dtype)
    with pytest.raises(ht.ArgumentValueError, match="no gradient"):
        OPERATORS.no_gradient(dy, of)
