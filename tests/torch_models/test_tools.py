"""Whatever works on a plain model works on the converted one."""

import copy
import io
import pickle
import subprocess
import sys
import warnings
import weakref

import pytest
import torch
from support.gradients import random
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import halotile.torch
from halotile.torch import DepthwiseConv1d, call_counts, convert, intercept, revert, survey

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
X = random(2, 4, 12)


class Padded(nn.Conv1d):
    """A subclass that pads for itself, as NeMo's causal layer does."""

    def forward(self, x):
        return super().forward(functional.pad(x, (2, 0)))


class OwnWay(nn.Conv1d):
    def forward(self, x):
        return functional.conv1d(x, self.weight.tanh(), self.bias, groups=self.groups)


def pair(*layers):
    torch.manual_seed(0)
    layers = layers or (
        nn.Conv1d(4, 4, 3, padding=1, groups=4),
        nn.BatchNorm1d(4),
        nn.ReLU(),
        nn.Conv1d(4, 2, 1),
    )
    plain = nn.Sequential(*layers).eval()
    return convert(copy.deepcopy(plain)), plain


def counted(function, *arguments):
    before = call_counts()
    return function(*arguments), dict(call_counts() - before)


def gradient_penalty(model, x):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.norm(), model[0].weight)


def per_example_gradients(model, x):
    def loss(parameters, x):
        return torch.func.functional_call(model, parameters, x[None]).square().sum()

    return torch.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x)


def flops(model, x):
    with FlopCounterMode(display=False) as counter:
        model(x).sum().backward()
    return counter.get_total_flops()


def quantised(model, x):
    ao = torch.ao.quantization
    model = nn.Sequential(ao.QuantStub(), *ao.fuse_modules(model, [["0", "1", "2"]]), ao.DeQuantStub())
    model.qconfig = ao.default_qconfig  # One scale a tensor, which is all that transposed layers take.
    observed = ao.prepare(model)
    observed(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ao.convert(observed)(x)


def with_lora(model, x):
    peft = pytest.importorskip("peft")
    torch.manual_seed(1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return peft.get_peft_model(
            model, peft.LoraConfig(r=4, target_modules=["0"], init_lora_weights=False)
        )(x)


def onnx_operators(model, x, dynamo):
    onnx, file = pytest.importorskip("onnx"), io.BytesIO()
    if dynamo:
        graph = torch.onnx.export(model, (x,), dynamo=True, verbose=False).model_proto.graph
    else:
        torch.onnx.export(model, (x,), file, dynamo=False)
        graph = onnx.load_from_string(file.getvalue()).graph
    return [ord(letter) for node in graph.node for letter in node.domain + node.op_type]


def compiled_gradients(model, x):
    torch.compiler.reset()
    y = torch.compile(model, backend="aot_eager", fullgraph=True)(x)
    return y, y.stride(), torch.autograd.grad(y.square().sum(), list(model.parameters()))


TOOLS = {
    "gradient penalty": gradient_penalty,
    "per-example gradients": per_example_gradients,
    "jacfwd": lambda model, x: torch.func.jacfwd(model)(x),
    "functionalize": lambda model, x: torch.func.functionalize(model)(x),
    "checkpoint": lambda model, x: torch.autograd.grad(
        torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False).sum(), model[0].weight
    ),
    "flops": flops,
    "quantised": quantised,
    "lora": with_lora,
    "meta": lambda model, x: model.to("meta")(x.to("meta")).shape,
    "onnx by tracing": lambda model, x: onnx_operators(model, x, False),
    "onnx by export": lambda model, x: onnx_operators(model, x, True),
    "pickle": lambda model, x: pickle.loads(pickle.dumps(model))(x),
    "script": lambda model, x: torch.jit.script(model)(x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "complex": lambda model, x: nn.Sequential(model[0], *model[4:]).to(torch.complex64)(x * 1j),
    "export": lambda model, x: torch.export.export(model, (x,)).module()(x),
    "autocast": lambda model, x: torch.autocast("cpu")(model)(x).element_size(),
    "compile": compiled_gradients,
}


@pytest.mark.filterwarnings("ignore:Complex modules")
@pytest.mark.parametrize("name", TOOLS)
def test_a_tool_gives_what_it_gave(name):
    torch.testing.assert_close(*(TOOLS[name](model, X) for model in pair()))


@pytest.mark.filterwarnings("ignore:Complex modules")
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", TOOLS)
@pytest.mark.sampled(3)
def test_a_tool_gives_what_it_gave_at_any_rank_and_transposed(name, rank):
    convolution, norm, transposition = (
        getattr(nn, f"{kind}{rank}d") for kind in ("Conv", "BatchNorm", "ConvTranspose")
    )
    torch.manual_seed(0)
    models = pair(
        convolution(4, 4, 3, stride=2, padding=1, groups=4),
        norm(4),
        nn.ReLU(),
        convolution(4, 4, 1),
        transposition(4, 4, 3, stride=2, padding=1, output_padding=1, groups=4),
    )
    x = random(2, *(3, 4, 5)[:rank], 4).movedim(-1, 1)
    torch.testing.assert_close(*(TOOLS[name](model, x) for model in models))


def test_counts_show_who_convolved():
    ours, _ = pair()
    assert counted(ours, X)[1] == {"DepthwiseConv1d": 1}
    assert counted(flops, ours, X)[1] == {"fallback": 1}
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert counted(lambda: compiled(X).sum().backward())[1] == {"DepthwiseConv1d": 1, "backward": 1}


def test_the_profiler_names_halotile():
    ours, _ = pair()
    ours(X)
    with torch.profiler.profile() as profile:
        ours(X).sum().backward()
    assert {"halotile::convolve", "halotile::convolve_backward"} <= {event.name for event in profile.events()}


class Functions(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.weight = pair()[0], nn.Parameter(random(4, 3))

    def forward(self, x):
        x = halotile.torch.causal_conv1d_fn(x, self.weight, activation="silu")
        x = halotile.depthwise_conv1d(x, self.weight, padding=1, padding_mode="reflect", activation="gelu")
        x = self.layers(halotile.depthwise_conv_transpose1d(x, self.weight, stride=2))
        image, filters = torch.stack([x, -x], -1), self.weight.view(2, 2, 3)
        options = {"padding": ((1, 0), 1), "layout": "NHWC"}
        image = halotile.depthwise_conv2d(image, filters, padding_mode="circular", **options)
        return halotile.depthwise_conv_transpose2d(image, filters, stride=(2, 1), **options)


LOADING = """
import sys, torch
sys.modules["halotile"] = None
x, expected = torch.load("values.pt")
for model in (torch.jit.load("traced.pt"), torch.export.load("exported.pt2").module()):
    torch.testing.assert_close(model(x), expected)
"""


def test_exported_models_load_without_halotile(tmp_path):
    model, longer = Functions(), random(2, 4, 31)
    torch.save((longer, model(longer)), tmp_path / "values.pt")
    torch.jit.trace(model, X).save(tmp_path / "traced.pt")
    exported = torch.export.export(model, (X,), dynamic_shapes=({2: torch.export.Dim.DYNAMIC},))
    torch.export.save(exported, tmp_path / "exported.pt2")
    done = subprocess.run([sys.executable, "-c", LOADING], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_replicated_dtensors_and_fsdp2(tmp_path):
    from torch.distributed import fsdp, tensor

    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/meeting", rank=0, world_size=1)
    try:
        mesh = tensor.init_device_mesh("cpu", (1,))

        def replicated(model):
            tensor.distribute_module(model, mesh)[0](
                tensor.distribute_tensor(X, mesh)
            ).square().sum().backward()
            return model[0].weight.grad.full_tensor()

        def sharded(model):
            fsdp.fully_shard(model, mesh=mesh)[0].weight.grad = None
            model(X).square().sum().backward()
            return model[0].weight.grad.full_tensor()

        for train in (replicated, sharded):
            ours, plain = pair(nn.Conv1d(4, 4, 3, groups=4))
            gradient, counts = counted(train, ours)
            torch.testing.assert_close(
                gradient, torch.autograd.grad(plain(X).square().sum(), plain[0].weight)[0]
            )
            assert counts == {"DepthwiseConv1d": 1, "backward": 1}
    finally:
        torch.distributed.destroy_process_group()


def test_convert_survey_and_revert():
    taken = [
        nn.Conv1d(4, 8, 3, stride=2, padding=9, groups=4),
        nn.Conv1d(8, 8, 4, padding="same", dilation=3, groups=8, bias=False, padding_mode="circular"),
        Padded(8, 8, 3, groups=8),
        nn.utils.parametrizations.weight_norm(
            nn.Conv1d(8, 8, 3, groups=8, padding=1, padding_mode="reflect")
        ),
    ]
    left = [OwnWay(8, 8, 3, groups=8), nn.Conv1d(8, 1, 1), nn.Conv1d(1, 5, 3), nn.ConvTranspose1d(5, 2, 2)]
    model, seen = nn.Sequential(*taken, *left), []
    expected, parameters, keys = model(X), list(model.parameters()), model.state_dict().keys()
    taken[0].register_forward_hook(lambda *arguments: seen.append(1))
    assert convert(model) is model
    assert [isinstance(layer, DepthwiseConv1d) for layer in model] == [True] * 4 + [False] * 4
    assert "not called so far" in survey(model)[0].reason
    y, counts = counted(model, X)
    torch.testing.assert_close(y, expected)
    assert (counts, seen, model.state_dict().keys()) == ({"DepthwiseConv1d": 4}, [1], keys)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    rows = survey(model)
    assert [(row.name, row.taken) for row in rows] == [(str(n), n < 4) for n in range(8)]
    assert "intercept()" in rows[4].reason
    assert str(rows).endswith("4 of 8 convolution layers are taken.")
    assert torch.equal(revert(model)(X), expected)
    assert counted(convert(model, only=lambda name, layer: name == "2"), X)[1] == {"DepthwiseConv1d": 1}
    with pytest.warns(UserWarning, match="changed nothing"):
        convert(nn.Sequential(*left))


def test_a_copy_of_a_converted_model_uses_its_own_settings():
    ours, plain = pair()
    twin = copy.deepcopy(ours)
    twin[0].stride = plain[0].stride = (2,)
    torch.testing.assert_close(twin(X), plain(X))


def test_a_converted_layer_is_freed_at_once_and_a_shallow_copy_outlives_it():
    layer = convert(nn.Conv1d(4, 4, 3, stride=2, groups=4))
    twin, expected, original = copy.copy(layer), layer(X), weakref.ref(layer)
    del layer
    assert original() is None
    assert torch.equal(pickle.loads(pickle.dumps(twin))(X), expected)


def test_states_may_be_updated_in_place_before_the_backward_pass():
    weight, states = random(4, 3).requires_grad_(), random(2, 4, 2)
    results = [halotile.torch.causal_conv1d_fn(X, weight, None, None, states.clone())]
    results.append(halotile.torch.causal_conv1d_fn(X, weight, None, None, states, True, states)[0])
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), weight) for y in results))


def test_memory_order():
    x = random(2, 4, 12, channels_last=True)
    assert convert(nn.Conv1d(4, 4, 3, groups=4))(x).mT.is_contiguous()
    assert convert(nn.Conv1d(4, 4, 3, groups=4), contiguous=True)(x).is_contiguous()


def test_layers_that_the_model_never_calls_are_reported():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 9, "hidden_size": 16, "num_hidden_layers": 1, "num_heads": 2, "head_dim": 16}
    model = transformers.Mamba2Model(
        transformers.Mamba2Config(**sizes, n_groups=1, state_size=4, chunk_size=4)
    )
    with pytest.warns(UserWarning, match="may never call"):
        convert(model)
    assert "install_as_causal_conv1d" in survey(model)[0].reason
    tokens = torch.ones(1, 8, dtype=torch.long)
    expected = model(tokens, use_cache=False)[0]
    with intercept():
        found, counts = counted(lambda: model(tokens, use_cache=False)[0])
    torch.testing.assert_close(found, expected)
    assert sum(counts.values()) == 1


def test_intercept_takes_only_depthwise_calls():
    weight = random(4, 1, 3).requires_grad_()

    def model():
        x = functional.conv1d(X, weight, padding="same", groups=4)
        x = functional.conv_transpose1d(x, weight, None, 2, [1], 1, 4)
        y = functional.conv1d(x, random(2, 4, 3))
        return y, *torch.autograd.grad(y.square().sum(), weight)

    with intercept():
        found, counts = counted(model)
        with pytest.raises(RuntimeError, match="channels"):
            functional.conv1d(X, random(4, 2, 3), groups=4)
    torch.testing.assert_close(found, model())
    assert counts == {"intercept": 2, "backward": 1}
    assert counted(model)[1] == {}
