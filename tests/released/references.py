"""What the released operators compute, token by token in float64. It shares no code with halotile."""

import torch


def convolution(
    x,
    weight,
    bias=None,
    ids=None,
    states=None,
    starts=None,
    stride=1,
    left=0,
    right=0,
    dilation=1,
    silu=False,
):
    """Takes the arguments of halotile::depthwise_conv1d, and is differentiable."""
    weight = weight.double().reshape(len(weight), -1)
    x = x.double().repeat_interleave(len(weight) // x.shape[1], dim=1)
    (batch, filters, length), taps = x.shape, weight.shape[1]
    y = x.new_zeros(batch, filters, (length + left + right - (taps - 1) * dilation - 1) // stride + 1)
    ids = torch.zeros(batch, max(length, y.shape[2]), dtype=torch.int32) if ids is None else ids

    def seen(row, own_id, place):
        """What a token of that id finds at that place."""
        first = 0 if starts is None else int(starts[own_id])
        if place < first and states is not None:
            if starts is not None:
                return states[own_id, :, place - first]
            return states[row, :, place] if own_id == ids[row, 0] else 0
        return x[row, :, place] if 0 <= place < length and ids[row, place] == own_id else 0

    for row in range(batch):
        for token in range(y.shape[2]):
            if (own_id := int(ids[row, token])) < 0:
                continue
            total = 0 if bias is None else bias.double()
            for tap in range(taps):
                total = total + weight[:, tap] * seen(row, own_id, token * stride - left + tap * dilation)
            y[row, :, token] = total * torch.sigmoid(total) if silu else total
    return y


def update(x, state, weight, bias=None, counts=None, indices=None, dilation=1, silu=False):
    """Takes the arguments of halotile::causal_conv1d_update. Returns the result and the new state."""
    y, state = torch.zeros(x.shape, dtype=torch.float64), state.clone()
    size, tokens, reach = state.shape[2], x.shape[2], (weight.shape[1] - 1) * dilation
    for row in range(len(x)):
        own = row if indices is None else int(indices[row])
        if not 0 <= own < len(state):
            continue
        oldest = 0 if counts is None else int(counts[row])
        history = torch.cat([state[own].roll(-oldest, 1), x[row]], 1)
        y[row] = convolution(history[None], weight, bias, left=reach, dilation=dilation, silu=silu)[
            0, :, size:
        ]
        state[own] = history[:, tokens:].roll(0 if counts is None else oldest + tokens, 1)
    return y, state


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_close(actual, expected):
    assert actual.dtype == torch.float32
    torch.testing.assert_close(actual.double(), expected.double(), rtol=1e-5, atol=1e-5)


def assert_same_with_gradients(actual, expected, leaves):
    assert_close(actual, expected)
    dy = random(*actual.shape)
    found, wanted = (
        torch.autograd.grad(actual, leaves, dy),
        torch.autograd.grad(expected, leaves, dy.double()),
    )
    for own, exact in zip(found, wanted, strict=True):
        assert_close(own, exact)
