"""What each rank runs. All make the same whole tensors, and check against torch's operators in float64."""

import collections
import copy
import functools
import random

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_module, distribute_tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import halotile as ht
import halotile.torch
from halotile.torch import causal_conv1d_fn

R, P, S0, S1, S2, S3 = Replicate(), Partial(), *map(Shard, range(4))
GATES = ("input_gate", "output_gate", "residual")
CASES = {}  # By name: a mesh's name, and a function of the mesh.
close = functools.partial(torch.testing.assert_close, rtol=1e-11, atol=1e-11)


def case(*meshes):
    def register(function):
        CASES.update({f"{function.__name__} on {mesh}": (mesh, function) for mesh in meshes})

    return register


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def spread(whole, mesh, placements):
    """With no messages. None leaves it a plain tensor."""
    if placements is None:
        return whole.clone()
    own = distribute_tensor(whole, mesh, [R if p == P else p for p in placements], src_data_rank=None)
    local = own.to_local()
    for dimension in (n for n, p in enumerate(placements) if p == P):  # Unequal shares that add up to 1.
        count = mesh.size(dimension)
        local = local * (mesh.get_local_rank(dimension) + 1) / (count * (count + 1) / 2)
    return DTensor.from_local(local.clone(), mesh, placements, shape=own.shape, stride=own.stride())


def gathered(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def formula(x, weight, bias=None, *, padding, padding_mode="zeros", layout="BDL", method=None, **others):
    """``padding`` has a pair for each axis, or is one pair."""
    sides = [padding] if isinstance(padding[0], int) else padding
    input_gate, output_gate, residual = (others.pop(name, int(name != "residual")) for name in GATES)
    activate = functional.silu if others.pop("activation", None) else torch.clone
    x, is_last = x * input_gate, layout in ("BLD", "NHWC")
    x, flat = x.movedim(-1, -1 - len(sides)) if is_last else x, [n for pair in sides[::-1] for n in pair]
    x = functional.pad(x, flat, "constant" if padding_mode == "zeros" else padding_mode)
    y = getattr(functional, f"conv{len(sides)}d")(x, weight, bias, groups=x.shape[-1 - len(sides)], **others)
    return output_gate * activate(y.movedim(-1 - len(sides), -1) if is_last else y) + residual


def compare(mesh, function, reference, arrays, placed, order=1, **options):
    """Results, and gradients up to that order. ``placed`` has placements by name; the rest stay plain."""
    ours = {name: spread(whole, mesh, placed.get(name)) for name, whole in arrays.items()}
    theirs = {name: whole.clone() for name, whole in arrays.items()}
    leaves = [[t.requires_grad_() for t in side.values() if t.is_floating_point()] for side in (ours, theirs)]
    halotile.torch.call_counts(reset=True)
    found, expected = function(**ours, **options), reference(**theirs, **options)
    found, expected = (list(y) if isinstance(y, tuple) else [y] for y in (found, expected))
    assert "fallback" not in halotile.torch.call_counts()
    result, what = found[0], f"{ {name: tuple(a.shape) for name, a in arrays.items()} }, {placed}, {options}"
    for y, exact in zip(found, expected, strict=True):
        close(y.to_local(), spread(exact.detach(), mesh, y.placements).to_local(), msg=f"the shard: {what}")
    for step in range(order):
        weights = [normal(*y.shape) for y in expected]
        found, expected = (
            torch.autograd.grad(
                sum((gathered(y) * w).sum() for y, w in zip(ys, weights, strict=True)),
                own,
                create_graph=step + 1 < order,
            )
            for ys, own in zip((found, expected), leaves, strict=True)
        )
        for gradient, exact, leaf in zip(found, expected, leaves[0], strict=True):
            assert type(gradient) is type(leaf)
            close(gathered(gradient), exact, msg=f"the gradient of {tuple(leaf.shape)}: {what}")
    return result


def drawn_convolution(draw):
    """Lengths from less than a position a rank, to many halos."""
    taps, dilation, stride = draw.choice([1, 2, 3, 4, 7]), draw.choice([1, 1, 2]), draw.choice([1, 1, 2, 5])
    length, reach = draw.choice([1, 2, 4, 5, 11, 40]), (taps - 1) * dilation
    mode = draw.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
    most = {"reflect": length - 1, "circular": length}.get(mode, 2 * reach + 9)
    padding = draw.choice([(reach, 0), (0, 0), (draw.randint(0, most), draw.randint(0, most))])
    if max(padding) > most or length + sum(padding) <= reach:
        return drawn_convolution(draw)
    layout, batch = draw.choice(["BDL", "BLD"]), draw.choice([(2,), (3,), ()])
    channels, multiplier = draw.choice([1, 4, 5]), draw.choice([1, 1, 2, 3])
    options = {"stride": stride, "dilation": dilation, "padding": padding, "padding_mode": mode}
    options |= {"layout": layout, "activation": draw.choice([None, "silu"])}
    x = normal(*batch, channels, length) if layout == "BDL" else normal(*batch, length, channels)
    arrays = {"x": x, "weight": normal(channels * multiplier, 1, taps), "bias": normal(channels * multiplier)}
    y = formula(**arrays, **options)
    gates = draw.sample(GATES, draw.choice([0, 0, 1, 3]))
    return arrays | {name: normal(*(x if name == "input_gate" else y).shape) for name in gates}, options


@case("two", "three", "square")
def drawn_shapes_and_placements(mesh, count=16):
    draw = random.Random(mesh.size())
    for number in range(count):
        torch.manual_seed(number)
        arrays, options = drawn_convolution(draw)
        rank = arrays["x"].ndim
        along = Shard(rank - 1 if options["layout"] == "BDL" else rank - 2)
        of_x = [draw.choice([along] * 5 + [*map(Shard, range(rank)), R, P]) for _ in range(mesh.ndim)]
        placed = {"x": of_x}
        for name, whole in list(arrays.items())[1:]:
            any_way = [draw.choice([R, R, P, *map(Shard, range(whole.ndim))]) for _ in range(mesh.ndim)]
            placed[name] = draw.choice([None, any_way, of_x if name in GATES else [R] * mesh.ndim])
        y = compare(mesh, ht.depthwise_conv1d, formula, arrays, placed, **options)
        assert all(
            ours == theirs for ours, theirs in zip(y.placements, of_x, strict=True) if theirs.is_shard()
        )


@case("three")
def every_padding_mode_with_shards_shorter_than_the_halo(mesh):
    torch.manual_seed(0)
    for mode in ("zeros", "reflect", "replicate", "circular"):
        for length, padding in ((7, (6, 5)), (4, (3, 3))):  # Shards of 3, 3 and 1; and of 2, 2 and 0.
            arrays = {"x": normal(2, 3, length), "weight": normal(3, 1, 7)}
            compare(
                mesh, ht.depthwise_conv1d, formula, arrays, {"x": [S2]}, padding=padding, padding_mode=mode
            )


@case("three")
def filters_as_long_as_the_sequence(mesh):
    torch.manual_seed(0)
    arrays = {name: normal(2, 3, 50) for name in ("x", *GATES)} | {"weight": normal(3, 1, 50)}
    for placement in (S1, S2):
        placed = {name: [placement] for name in ("x", *GATES)}
        compare(mesh, ht.depthwise_conv1d, formula, arrays, placed, padding=(49, 0), method="fft")


@case("two")
def compiled_with_messages_outside_the_graph(mesh):
    torch.manual_seed(0)
    arrays = {"x": normal(2, 4, 9), "weight": normal(4, 1, 3)}
    for placement, of_weight in ((S1, S0), (S2, R)):
        compiled = torch.compile(ht.depthwise_conv1d, backend="aot_eager", fullgraph=placement == S1)
        compare(mesh, compiled, formula, arrays, {"x": [placement], "weight": [of_weight]}, padding=(2, 0))


@case("three")
def second_derivatives(mesh):
    torch.manual_seed(0)
    for length in (4, 40):
        arrays = {name: normal(2, 3, length) for name in ("x", "input_gate")} | {"weight": normal(3, 1, 4)}
        placed = {"x": [S2], "input_gate": [S2], "weight": [R]}
        compare(mesh, ht.depthwise_conv1d, formula, arrays, placed, 2, padding=(3, 0), activation="silu")


@case("square")
def images_and_volumes(mesh):
    torch.manual_seed(0)
    arrays = {"x": normal(3, 5, 7, 6), "weight": normal(5, 1, 3, 4), "bias": normal(5)}
    for placements, mode in (([S2, S3], "circular"), ([S3, S2], "zeros"), ([S0, S1], "reflect")):
        options = {"padding": ((1, 2), (3, 0)), "stride": (2, 1), "padding_mode": mode}
        compare(mesh, ht.depthwise_conv2d, formula, arrays, {"x": placements}, **options)
    arrays = {"x": normal(2, 5, 3, 4), "weight": normal(2, 1, 3, 3, 3)}
    compare(mesh, ht.depthwise_conv3d, formula, arrays, {"x": [S1, S0]}, padding=((1, 1),) * 3)


def by_tokens(x, weight, initial_states=None, seq_idx=None, return_final_states=False, **gates):
    reach, length = weight.shape[1] - 1, x.shape[2]
    earlier = x.new_zeros(*x.shape[:2], reach) if initial_states is None else initial_states
    joined = torch.cat([earlier, x * gates.get("input_gate", 1)], 2)
    ids = torch.zeros(len(x), 1, length) if seq_idx is None else seq_idx[:, None]
    all_ids = torch.cat([ids[..., :1].expand(-1, -1, reach), ids], 2)
    y = sum(
        weight[:, k, None] * joined[..., k : k + length] * (all_ids[..., k : k + length] == ids)
        for k in range(reach + 1)
    )
    y = y * (ids >= 0) * gates.get("output_gate", 1) + gates.get("residual", 0)
    return (y, joined[..., length:]) if return_final_states else y


@case("three")
def causal_function_with_states_and_ids(mesh):
    draw = random.Random(0)
    torch.manual_seed(0)
    for number in range(16):
        length, placement = draw.choice([2, 4, 7, 40]), draw.choice([R, S0, S1, S2, S2, S2])
        arrays = {"x": normal(2, length, 5).mT, "weight": normal(5, 4)}
        arrays |= {name: normal(2, 5, length) for name in draw.sample(GATES, draw.choice([0, 3]))}
        placed = {name: [placement] for name in arrays if name != "weight"}
        if number & 1:
            arrays["initial_states"], placed["initial_states"] = (
                normal(2, 5, 3),
                draw.choice([None, [R], [S1]]),
            )
        if number & 2:
            arrays["seq_idx"] = torch.randint(
                -1, 2, (2, length), dtype=draw.choice([torch.int32, torch.int64])
            )
            placed["seq_idx"] = draw.choice([None, [R], [S0], [S1]])
        compare(mesh, causal_conv1d_fn, by_tokens, arrays, placed, return_final_states=bool(number & 4))
    arrays = {"x": normal(2, 5, 9), "weight": normal(5, 4), "seq_idx": torch.randint(0, 2, (2, 9)) << 32}
    for placement in (R, S1):
        compare(mesh, causal_conv1d_fn, by_tokens, arrays, {"x": [R], "weight": [R], "seq_idx": [placement]})


@case("two")
def converted_layers(mesh):
    torch.manual_seed(0)
    layers = (
        (nn.Conv1d(5, 10, 5, padding=2, groups=5, padding_mode="reflect"), normal(3, 5, 9)),
        (
            nn.Conv2d(5, 5, 3, 2, 1, groups=5),
            normal(3, 5, 7, 6).contiguous(memory_format=torch.channels_last),
        ),
        (nn.ConvTranspose1d(5, 10, 4, 2, groups=5), normal(3, 5, 9)),
    )
    for plain, x in layers:
        exact = plain.double()(x)
        (gradient,) = torch.autograd.grad(exact.square().sum(), plain.weight)
        for placement in (S0, S1, S2):
            ours = distribute_module(halotile.torch.convert(nn.Sequential(copy.deepcopy(plain))), mesh)
            halotile.torch.call_counts(reset=True)
            y = ours(spread(x, mesh, [placement]))
            y.square().sum().backward()
            assert "fallback" not in halotile.torch.call_counts()
            assert y.stride() == exact.stride()
            close((y.full_tensor(), ours[0].weight.grad.full_tensor()), (exact, gradient))


class Traffic(TorchDispatchMode):
    """Elements that this rank sends to each other, and the names of any collectives."""

    def __init__(self):
        super().__init__()
        self.sent, self.collectives = collections.Counter(), []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # It comes back here as operators on shards.
        if function is torch.ops.c10d.send.default:
            self.sent[args[2]] += sum(tensor.numel() for tensor in args[0])
        elif "c10d" in function.namespace and function is not torch.ops.c10d.recv_.default:
            self.collectives.append(str(function))
        return function(*args, **(kwargs or {}))


def traffic_of(mesh, shape, taps, placement, of_weight=R, **options):
    """In each pass. The call has both gates and a residual."""
    x, *gates = (spread(normal(*shape), mesh, [placement]).requires_grad_() for _ in range(4))
    weight = spread(normal(shape[1], taps), mesh, [of_weight]).requires_grad_()
    with Traffic() as forward:
        y = ht.depthwise_conv1d(x, weight, **dict(zip(GATES, gates, strict=True)), **options)
    with Traffic() as backward:
        y.backward(y.detach())
    assert x.grad.placements == y.placements == (placement,)
    return forward, backward, weight.grad.placements


@case("two", "three")
def batch_and_channel_need_no_messages(mesh):
    for placement, of_weight, of_gradient in ((S0, R, P), (S1, S0, S0), (S1, R, R)):
        forward, backward, placements = traffic_of(mesh, (4, 5, 9), 3, placement, of_weight, padding="same")
        assert (forward.sent, forward.collectives, backward.sent, placements) == ({}, [], {}, (of_gradient,))
        assert bool(backward.collectives) == (of_gradient == R)  # Which also shows that they are seen.


@case("three")
def only_halos_travel(mesh):
    table = (  # Positions that go from one rank to another.
        (300, 4, {"padding": "causal"}, {(0, 1): 3, (1, 2): 3}),
        (299, 6, {"padding": "same"}, {(0, 1): 2, (1, 2): 2, (1, 0): 3, (2, 1): 3}),
        (6, 4, {"padding": "causal"}, {(0, 1): 2, (1, 2): 2, (0, 2): 1}),
        (4, 4, {"padding": "causal"}, {(0, 1): 2}),
        (30, 3, {"padding": "causal", "padding_mode": "circular"}, {(0, 1): 2, (1, 2): 2, (2, 0): 2}),
        (30, 1, {}, {}),
    )
    me = mesh.get_local_rank()
    for length, taps, options, halos in table:
        forward, backward, placements = traffic_of(mesh, (2, 5, length), taps, S2, **options)
        assert forward.sent == {to: 10 * count for (source, to), count in halos.items() if source == me}
        assert backward.sent == {source: 10 * count for (source, to), count in halos.items() if to == me}
        assert (forward.collectives, backward.collectives, placements) == ([], [], (P,))


@case("two")
def bad_arguments_raise_on_every_rank(mesh):
    x = spread(normal(2, 4, 10), mesh, [S2])
    with pytest.raises(ValueError, match="residual has shape"):
        ht.depthwise_conv1d(x, normal(4, 3), padding="same", residual=x.to_local())
    with pytest.raises(ValueError, match="weight spans 11 positions"):
        ht.depthwise_conv1d(x, normal(4, 11))
    with pytest.raises(TypeError, match="takes no out="):
        ht.depthwise_conv1d(x, normal(4, 1), out=torch.empty_like(x))


@case("square")
def a_weight_on_another_mesh_is_refused(mesh):
    other = type(mesh).from_group(dist.group.WORLD, "cpu")
    with pytest.raises(ValueError, match="one mesh"):
        ht.depthwise_conv1d(spread(normal(2, 4, 10), mesh, [S0, S2]), spread(normal(4, 3), other, [R]))


def warm_up():
    """What every rank would otherwise import for itself."""
    import torch._dynamo  # noqa: F401

    import halotile.ops.depthwise.sharded  # noqa: F401
