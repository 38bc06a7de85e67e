"""Files that users could store with commit 1b5e5c3. Each must load, with the same values, in every later release."""

import json
import pickle
import pkgutil
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from released import references
from released.references import assert_close, assert_same_with_gradients, random

import halotile as ht
import halotile.torch  # Registers the operators that the traced and exported models call.

HERE = Path(__file__).parent
MORE = HERE / "more"
EXPECTED = dict(np.load(HERE / "expected.npz"))
PICKLE_PATHS = json.loads((MORE / "pickle_paths.json").read_text())

each_format = pytest.mark.parametrize("suffix", [".pt", ".pt2"], ids=["traced", "exported"])


def load_graph(path):
    return torch.jit.load(path) if path.suffix == ".pt" else torch.export.load(path).module()


def load_model(name):
    return torch.load(HERE / name, weights_only=False) if name == "model.pt" else load_graph(HERE / name)


def assert_layers_match(model, layers, x):
    """The model computes what float64 makes of those layers with its own parameters, gradients included."""
    x = x.clone().requires_grad_()
    parameters, y = dict(model.named_parameters()), x.double()
    for name, layer in layers:
        if not isinstance(layer, torch.nn.Conv1d):
            y = layer(y)
            continue
        (stride,), (dilation,), (taps,) = layer.stride, layer.dilation, layer.kernel_size
        reach = (taps - 1) * dilation
        named = {"causal": (reach, 0), "same": (reach // 2, reach - reach // 2)}
        left, right = named.get(layer.padding) or layer.padding * 2
        weight, bias = parameters[f"{name}.weight"], parameters.get(f"{name}.bias")
        y = references.convolution(y, weight, bias, stride=stride, left=left, right=right, dilation=dilation)
    assert_same_with_gradients(model(x), y, [x, *parameters.values()])


@pytest.mark.parametrize("name", ["model.pt", "traced.pt", "exported.pt2"])
def test_models(name):
    model, x = load_model(name), torch.tensor(EXPECTED["x"])
    np.testing.assert_allclose(model(x).detach(), EXPECTED["y"], atol=1e-5)
    assert_layers_match(model, load_model("model.pt").named_children(), x)


@pytest.mark.parametrize(
    ("name", "window"),
    [("causal", {"left": 6, "dilation": 2}), ("same", {"left": 1, "right": 2}), ("strided", {"left": 3, "right": 3, "stride": 2})],
)  # fmt: skip
def test_pickled_layers(name, window):
    layer, x = torch.load(MORE / "layers.pt", weights_only=False)[name], random(2, 6, 12).requires_grad_()
    assert isinstance(layer, halotile.torch.DepthwiseConv1d)
    expected = references.convolution(x, layer.weight, layer.bias, **window)
    assert_same_with_gradients(layer(x), expected, [x, *layer.parameters()])


@each_format
def test_model_with_ids_and_states(suffix):
    model = load_graph(MORE / f"seams{suffix}")
    x, states = random(2, 6, 12).requires_grad_(), random(2, 6, 3).requires_grad_()
    ids = torch.tensor([[0, 0, *[1] * 9, -1], [4] * 5 + [5] * 7], dtype=torch.int32)
    y, final_states = model(x, ids, states)
    expected = references.convolution(x, model.weight, model.bias, ids, states, left=3, silu=True)
    assert_same_with_gradients(y, expected, [x, states, *model.parameters()])
    assert torch.equal(final_states, x[..., -3:])


@each_format
def test_model_with_packed_sequences(suffix):
    model = load_graph(MORE / f"packed{suffix}")
    x, states = random(1, 6, 12).requires_grad_(), random(3, 6, 3).requires_grad_()
    starts, ids = torch.tensor([0, 2, 7, 11]), torch.tensor([[0] * 2 + [1] * 5 + [2] * 4 + [-1]])
    expected = references.convolution(x, model.weight, model.bias, ids, states, starts, left=3)
    assert_same_with_gradients(model(x, starts, states), expected, [x, states, *model.parameters()])


@each_format
@torch.no_grad()
def test_model_that_decodes(suffix):
    model = load_graph(MORE / f"decoding{suffix}")
    x, state, counts, indices = random(2, 6, 2), random(3, 6, 5), torch.tensor([4, 7]), torch.tensor([2, 0])
    expected, new_state = references.update(x, state, model.weight, model.bias, counts, indices, silu=True)
    assert_close(model(x, state, counts, indices), expected)
    assert torch.equal(state, new_state)


def test_banks():
    stored, images = pickle.loads((HERE / "banks.pkl").read_bytes()), EXPECTED["images"]
    maps = stored["bank"](images, filters=slice(4000000, 4000004))
    np.testing.assert_allclose(maps, EXPECTED["bank"], atol=1e-4)
    np.testing.assert_allclose(stored["given"](images), EXPECTED["given"], atol=1e-4)
    np.testing.assert_allclose(stored["features"].transform(images), EXPECTED["features"], atol=1e-3)


def test_pickled_functions_and_results():
    stored, x = pickle.loads((MORE / "objects.pkl").read_bytes()), np.array([[1.0, 2.0, 3.0]])
    assert stored["add"](x, 1).tolist() == [[2, 3, 4]]
    assert stored["elementwise"](x, x).tolist() == [[1, 4, 9]]
    assert stored["partial"](x, np.array([[10.0, 1.0]])).tolist() == [[1, 12, 23]]
    assert stored["mapping"].shape == (40, 50)
    assert "__global__" in stored["mapping"].kernel
    assert isinstance(stored["error"], ht.ArgumentValueError)


@pytest.mark.parametrize("public", PICKLE_PATHS)
def test_path_in_pickles_leads_to_the_public_object(public):
    """A pickle names the module that defined the object. If the object moves, leave an alias there."""
    module, name = PICKLE_PATHS[public]
    reference = pickle.GLOBAL + f"{module}\n{name}\n".encode() + pickle.STOP
    assert pickle.loads(reference) is pkgutil.resolve_name(public)


def test_samples_name_no_source_file():
    """torch stores stack traces, which hold the folders of whoever made the sample."""
    samples = sorted(HERE.rglob("*.pt*"))
    assert samples
    for sample in samples:
        with zipfile.ZipFile(sample) as archive:
            for member in archive.namelist():
                assert not re.search(rb"/\w+\.py\b", archive.read(member)), (sample.name, member)
