"""Prefill with a pool of states, with states in and out, and with gates."""

import itertools
import random

import pytest
import torch
from support import serving
from support.gradients import PLACES, assert_close, causal, compare, running
from support.serving import GATES, Maker, assert_same, exact

import halotile as ht
from halotile.ops.depthwise.prefill import PREFILL
from halotile.runtime.plans import preferring
from halotile.torch import _causal, causal_conv1d_fn, packed_causal_conv1d

each_place = pytest.mark.parametrize("place", PLACES)
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
TOKENS_FIRST, CHANNELS_ADJACENT = (1, 0), (0, 2, 1)
# Tokens of no sequence at both ends; sequences that are empty, shorter than a state, and longer than a tile.
STARTS = [2, 3, 3, 5, 8, 8, 31, 32, 50, 52, 52, 61]
SLOTS = [4, 0, -1, 11, 2, 7, 13, -1, 9, 2**31 - 1, 1]
FLAGS = [True, True, True, False, True, False, True, True, True, False, True]


def check_pool(
    place, x, weight, bias, starts, pool, slots, flags, gates=(), function=packed_causal_conv1d, **options
):
    make, gates = Maker(place), dict(gates)
    expected, after = serving.pooled(x, weight, bias, starts, pool, slots, flags, gates, **options)
    indices = {"state_indices": make.indices(slots), "has_initial_state": make.indices(flags, torch.bool)}
    with running(place) as emulation:
        y = function(x, weight, bias, make.indices(starts), state_pool=pool, **indices, **gates, **options)
    assert_close(y.detach(), expected, x.dtype)
    assert_same(pool, after)
    assert emulation is None or emulation.findings == []
    return emulation and emulation.launches


@pytest.mark.sampled(5)
@each_place
@pytest.mark.parametrize("kernel", ["prefill", "mend_heads"])
@pytest.mark.parametrize(
    ("channels", "taps", "dtype", "pool_dtype", "pool_order", "spare", "gates", "gap"),
    [
        (136, 4, BF16, BF16, CHANNELS_ADJACENT, 0, (), 0),
        (136, 4, BF16, F32, None, 0, (), 8),
        (40, 3, F16, F16, None, 2, GATES, 0),
        (35, 2, F32, BF16, (2, 1, 0), 1, GATES[:1], 1),
        (6, 8, F32, F64, CHANNELS_ADJACENT, 3, GATES[1:], 0),
        (34, 13, BF16, BF16, CHANNELS_ADJACENT, 0, (), 0),
        (33, 5, F64, F32, None, 0, GATES[2:], 0),
    ],
)
def test_a_pool(place, kernel, channels, taps, dtype, pool_dtype, pool_order, spare, gates, gap):
    make = Maker(place)
    x = make.floats(channels, 67, dtype=dtype, order=TOKENS_FIRST, gap=gap)
    weight, bias = make.floats(channels, taps, dtype=dtype, gap=gap % 2), make.floats(channels)
    pool = make.floats(14, channels, taps - 1 + spare, dtype=pool_dtype, order=pool_order)
    pool[[11, 7]] = torch.nan  # These are not to be read.
    with preferring(kernel):
        launches = check_pool(
            place,
            x,
            weight,
            bias,
            STARTS,
            pool,
            SLOTS,
            FLAGS,
            make.gates(x, gates, gap=gap),
            activation="silu",
        )
    assert place != "emulated" or gates or launches == (1 if kernel == "prefill" else 2)


@pytest.mark.sampled(3)
@each_place
@pytest.mark.parametrize(
    ("taps", "dilation", "order", "gates"),
    [
        (4, 1, None, ()),
        (1, 1, TOKENS_FIRST, ()),
        (3, 5, TOKENS_FIRST, ()),
        (40, 1, None, GATES),
        (150, 1, None, ()),
    ],
)
def test_a_pool_with_any_filter(place, taps, dilation, order, gates):
    make = Maker(place)
    x, pool = make.floats(19, 67, order=order), make.floats(14, 19, (taps - 1) * dilation + 1)
    gates = make.gates(x, gates, dtype=F16, order=TOKENS_FIRST)
    check_pool(place, x, make.floats(19, taps), None, STARTS, pool, SLOTS, FLAGS, gates, dilation=dilation)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("place", PLACES[1:])
@pytest.mark.parametrize(
    ("taps", "dtype", "length", "gap"), [(4, BF16, 67, 0), (3, F32, 64, 4), (9, F16, 9001, 2)]
)
def test_a_pool_with_positions_adjacent(place, taps, dtype, length, gap):
    make, channels = Maker(place), 70 if length < 100 else 2
    x, pool = make.floats(channels, length, dtype=dtype, gap=gap), make.floats(14, channels, taps)
    starts = [*STARTS[:-1], length - 3]
    with preferring("prefill_rows"):
        launches = check_pool(
            place, x, make.floats(channels, taps), make.floats(channels), starts, pool, SLOTS, FLAGS
        )
    assert launches in (None, 1)


@pytest.mark.sampled(3)
@each_place
@pytest.mark.parametrize("order", [TOKENS_FIRST, None])
@pytest.mark.parametrize("count", [0, 1, 33, 1100])
def test_any_number_of_sequences(place, count, order):
    make, draw = Maker(place), random.Random(count)
    lengths = [draw.choice([0, 0, 1, 2, 11]) if n % 500 < 100 else 0 for n in range(count)]
    starts = [0, *itertools.accumulate(lengths)]
    slots = [slot if slot % 7 != 6 else -1 for slot in draw.sample(range(count), count)]
    x, pool = make.floats(32, starts[-1] + 9, order=order), make.floats(count, 32, 3)
    flags = [draw.random() < 0.7 for _ in slots]
    check_pool(place, x, make.floats(32, 4), make.floats(32), starts, pool, slots, flags)


@each_place
def test_a_pool_with_no_tokens_or_no_slots(place):
    make = Maker(place)
    weight = make.floats(32, 4)
    check_pool(
        place, make.floats(32, 0), weight, None, [0, 0, 0], make.floats(3, 32, 3), [2, 0], [True, False]
    )
    x = make.floats(32, 5, order=TOKENS_FIRST)
    check_pool(place, x, weight, None, [0, 2, 5], make.floats(0, 32, 3), [0, -1], [True, True])


@each_place
def test_by_default_sequences_take_the_first_slots_and_read_none(place):
    make = Maker(place)
    x, weight, pool = make.floats(1, 9, 32), make.floats(32, 4), make.floats(3, 32, 3)
    expected, after = serving.pooled(x[0].T, weight, None, [0, 2, 9], pool, [0, 1], [False, False], {})
    with running(place):
        y = packed_causal_conv1d(x, weight, None, make.indices([0, 2, 9]), layout="BLD", state_pool=pool)
    assert_close(y[0].T, expected, F32)
    assert_same(pool, after)


@pytest.mark.parametrize("place", PLACES[1:])
@pytest.mark.parametrize("kernel", ["prefill", "prefill_rows", "mend_heads"])
def test_bad_indices_stay_inside_every_buffer(place, kernel, monkeypatch):
    monkeypatch.setattr(_causal, "_can_look_at", lambda tensor: False)
    make = Maker(place)
    x, weight = make.floats(32, 40, order=TOKENS_FIRST if kernel == "prefill" else None), make.floats(32, 4)
    memory = make.floats(6, 32, 3)
    pool, slots = memory[1:5], make.indices([2, 2**32 + 1, 4, -(2**63), 0], torch.int64)
    flags = make.indices([True] * 5, torch.bool)

    def run(starts):
        with running(place), preferring(kernel):
            indices = {"state_indices": slots, "has_initial_state": flags}
            return packed_causal_conv1d(
                x, weight, None, make.indices(starts, torch.int64), state_pool=pool, **indices
            )

    ends = memory[[0, 5]].cpu()
    expected, after = serving.pooled(
        x, weight, None, [0, 7, 9, 20, 30, 40], pool, slots.tolist(), [1] * 5, {}
    )
    assert_close(run([-(2**63), 7, 9, 20, 30, 2**32 + 35]), expected, F32)
    assert_same(pool, after)
    faults = set()
    try:
        assert run([30, 2**63 - 1, -5, 2**40, 3, 12]).isfinite().all()
    except ht.HalotileError as error:  # Sequences that overlap may write the same outputs.
        faults = {finding.kind for finding in error.findings}
    assert all("race" in kind for kind in faults)
    assert_same(memory[[0, 5]], ends)


@each_place
def test_a_nan_reaches_only_its_own_windows(place):
    make = Maker(place)
    x, weight, pool = make.floats(32, 20, order=TOKENS_FIRST), make.floats(32, 4), make.floats(3, 32, 3)
    x[:, 6], x[:, 18:] = torch.nan, torch.nan
    with running(place):
        y = packed_causal_conv1d(x, weight, None, make.indices([0, 8, 9, 18]), state_pool=pool)
    assert y.isnan().any(0).nonzero().flatten().tolist() == [6, 7]
    assert pool.isnan().any(1).nonzero().tolist() == [[0, 1]]


@each_place
@pytest.mark.parametrize("has_states", [False, True])
def test_packed_states_in_and_out(place, has_states):
    make = Maker(place)
    x, weight, bias = make.floats(32, 67, order=TOKENS_FIRST), make.floats(32, 4), make.floats(32)
    states = make.floats(len(SLOTS), 32, 3) * has_states
    expected, lasts = serving.packed(x, weight, bias, STARTS, states, {})
    with running(place):
        y, last = packed_causal_conv1d(
            x, weight, bias, make.indices(STARTS), states if has_states else None, True
        )
    assert_close(y, expected, F32)
    assert_same(last, torch.stack(lasts))


@pytest.mark.sampled(5)
@each_place
@pytest.mark.parametrize("out", ["new", "given", "in place", "overlapping"])
@pytest.mark.parametrize(
    ("length", "order", "has_ids", "gates"),
    [
        (21, CHANNELS_ADJACENT, False, ()),
        (2, CHANNELS_ADJACENT, False, GATES),
        (2, None, False, ()),
        (21, None, True, GATES),
    ],
)
def test_rows_with_states_in_and_out(place, out, length, order, has_ids, gates):
    make = Maker(place)
    x, weight, bias = make.floats(3, 32, length, order=order), make.floats(32, 4), make.floats(32)
    states, gates = make.floats(3, 32, 3), make.gates(x, gates)
    ids = (torch.arange(3 * length).view(3, -1) // 5 % 4 - 1).int() if has_ids else None
    expected, last = causal(serving.gated_input(x, gates), exact(weight), exact(bias), ids, exact(states))
    target = {"new": None, "given": make.floats(3, 32, 3), "in place": states, "overlapping": states[:]}[out]
    with running(place):
        ids = ids.to(make.device) if has_ids else None
        y, found = causal_conv1d_fn(x, weight, bias, ids, states, True, target, **gates)
    assert_close(y, serving.closed(expected, gates), F32)
    assert_same(found, last)
    assert target is None or found is target


@pytest.mark.sampled(3)
@each_place
@pytest.mark.parametrize("form", ["rows", "packed", "pool"])
def test_gradients_through_gates_and_states(place, form):
    make, starts = Maker("cpu"), [0, 2, 2, 9]
    x, weight, bias, states = (make.floats(*shape) for shape in ((1, 6, 11), (6, 4), (6,), (3, 6, 3)))
    slots, flags, held = [2, 0, -1], [True, False, True], states.clone()

    def ours(x, weight, bias, states, *gates):
        named, own = dict(zip(GATES, gates, strict=True)), Maker(place).indices
        if form == "rows":
            return causal_conv1d_fn(x, weight, bias, None, states[:1], True, **named)
        if form == "packed":
            return packed_causal_conv1d(x, weight, bias, own(starts), states, True, **named)
        pool, indices = (
            held.to(x.device, copy=True),
            {"state_indices": own(slots), "has_initial_state": own(flags)},
        )
        return packed_causal_conv1d(
            x, weight, bias, own(starts), state_pool=pool, **indices, **named
        ), pool + 0 * states

    def reference(x, weight, bias, states, input_gate, output_gate, residual):
        bounds = [0, 11] if form == "rows" else starts[:3] if form == "pool" else starts
        earlier = torch.stack([held[2], 0 * held[0]]).double() if form == "pool" else states
        pieces = [
            causal((input_gate * x)[..., start:end], weight, bias, None, earlier[n : n + 1])
            for n, (start, end) in enumerate(itertools.pairwise(bounds))
        ]
        y = torch.cat([*(y for y, _ in pieces), 0 * x[..., bounds[-1] :]], 2)
        lasts = torch.cat([last for _, last in pieces])
        if form == "pool":
            lasts = torch.stack([lasts[1], held[1], lasts[0]]).detach() + 0 * states
        return output_gate * y + residual, lasts

    compare(place, ours, reference, x, weight, bias, states, *make.gates(x).values())


@pytest.mark.parametrize("place", PLACES[::2])
@pytest.mark.parametrize("tool", ["compile", "export"])
def test_a_pool_under_tools(place, tool):
    make = Maker(place)
    x, weight, pool = make.floats(32, 67, order=TOKENS_FIRST), make.floats(32, 4), make.floats(14, 32, 5)

    class Layer(torch.nn.Module):
        def forward(self, x, weight, bias, starts, named):
            return packed_causal_conv1d(x, weight, bias, starts, **named)

    def function(*arguments, **named):
        if tool == "export":
            return torch.export.export(Layer(), (*arguments, named)).module()(*arguments, named)
        backend = "inductor" if place == "cuda" else "aot_eager"
        return torch.compile(Layer(), fullgraph=True, dynamic=True, backend=backend)(*arguments, named)

    check_pool(place, x, weight, None, STARTS, pool, SLOTS, FLAGS, make.gates(x), function)


@pytest.mark.gpu
def test_a_graph_replays_with_new_sequences():
    make = Maker("cuda")
    x, weight, pool = make.floats(256, 67, order=TOKENS_FIRST), make.floats(256, 4), make.floats(14, 256, 3)
    starts, slots, flags = make.indices([0] * 12), make.indices([-1] * 11), make.indices(FLAGS, torch.bool)
    named, graph = (
        {"state_pool": pool, "state_indices": slots, "has_initial_state": flags},
        torch.cuda.CUDAGraph(),
    )
    with torch.cuda.graph(graph):
        y = packed_causal_conv1d(x, weight, None, starts, **named)
    for own_starts, own_slots in ((STARTS, SLOTS), (list(range(0, 60, 5)), SLOTS[::-1])):
        starts.copy_(torch.tensor(own_starts)), slots.copy_(torch.tensor(own_slots))
        expected, after = serving.pooled(x, weight, None, own_starts, pool, own_slots, FLAGS, {})
        graph.replay()
        assert_close(y, expected, F32)
        assert_same(pool, after)


def test_a_repeated_call_skips_the_checks_only_if_it_is_alike(monkeypatch):
    make = Maker("cpu")
    x, weight, states = make.floats(2, 4, 9), make.floats(4, 3), make.floats(2, 4, 2)
    first = causal_conv1d_fn(x, weight, None, None, states, True)
    monkeypatch.setattr(PREFILL, "call", None)
    torch.testing.assert_close(causal_conv1d_fn(x, weight, None, None, states, True), first)
    with pytest.raises(ht.HalotileError, match="1 or more"):
        causal_conv1d_fn(x, weight, None, None, states, True, dilation=1.0)
    assert causal_conv1d_fn(x, weight.requires_grad_(), None, None, states, True)[0].requires_grad


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"state_pool": torch.zeros(3, 4, 1)}, "the filter needs 2"),
        ({"state_pool": torch.zeros(3, 5, 2)}, r"must be \(slots, 4, 2 or more\)"),
        ({"state_pool": torch.zeros(1, 4, 2)}, "1 slots for 2 sequences"),
        ({"state_pool": torch.zeros(1, 4, 2).expand(3, 4, 2)}, "share memory"),
        ({"state_pool": None, "state_indices": torch.tensor([0, 1])}, "pass state_pool too"),
        ({"state_indices": torch.tensor([0, 1, 2])}, r"must be \(2\)"),
        ({"has_initial_state": torch.ones(2)}, "convert it to bool"),
        ({"return_final_states": True}, "leave out"),
        ({"cu_seqlens": torch.tensor([0, 9, 8])}, "must rise"),
        ({"residual": torch.zeros(8, 4)}, r"residual has shape \(8, 4\); it must be \(4, 8\)"),
    ],
)
def test_bad_arguments(change, words):
    given = {"cu_seqlens": torch.tensor([0, 3, 8]), "state_pool": torch.zeros(3, 4, 2), **change}
    with pytest.raises(ht.HalotileError, match=words):
        packed_causal_conv1d(torch.zeros(4, 8), torch.zeros(4, 3), **given)
