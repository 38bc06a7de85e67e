"""Converting models."""

import copy
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from halotile.torch import call_counts, convert


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_converted_layer_keeps_torchs_ways():
    plain, x = nn.Sequential(nn.Conv1d(4, 4, 3, groups=4, padding=1)), torch.randn(2, 4, 10)
    ours = convert(copy.deepcopy(plain))
    for form in (ours, torch.jit.script(ours), torch.fx.symbolic_trace(ours), torch.vmap(ours)):
        torch.testing.assert_close(form(x), plain(x))
    with pytest.raises(ValueError, match=r"must be \(B, 4, L\)"):
        ours(x[:, :2])
    assert convert(nn.Conv1d(4, 4, 3, groups=4, padding=np.int64(1)))(x).shape == x.shape


def test_conformer_trains_the_same():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
        "vocab_size": 11,
    }
    front = {
        "conv_dim": (8, 8),
        "conv_stride": (4, 4),
        "conv_kernel": (8, 4),
        "num_conv_pos_embedding_groups": 2,
    }
    plain = transformers.Wav2Vec2ConformerForCTC(
        transformers.Wav2Vec2ConformerConfig(**sizes, **front)
    ).eval()
    ours, audio, before = convert(copy.deepcopy(plain)), torch.randn(2, 1000), call_counts()
    found = []
    for model in (ours, plain):
        logits = model(audio).logits
        logits.square().sum().backward()
        found.append([logits, logits.argmax(-1), *(p.grad for p in model.parameters() if p.grad is not None)])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)
    assert (call_counts() - before)["DepthwiseConv1d"] >= 2
    assert (call_counts() - before)["backward"] >= 2


IMAGES = (2, 3, 33, 32)
# The class, its configuration, the input's shape, and the number of depthwise Conv2d layers.
CLIENTS = {
    "ConvNext": ("ConvNextModel", {"num_stages": 2, "hidden_sizes": [8, 12], "depths": [1, 2], "layer_scale_init_value": 1.0}, IMAGES, 3),
    "MobileNetV2": ("MobileNetV2Model", {"depth_multiplier": 0.1, "expand_ratio": 2.0, "finegrained_output": False}, IMAGES, 17),
    "EfficientNet": ("EfficientNetModel", {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "drop_connect_rate": 0.0}, IMAGES, 7),
    "Parakeet": ("ParakeetEncoder", {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 8, "subsampling_conv_channels": 6, "num_mel_bins": 16}, (2, 45, 16), 2),
}  # fmt: skip


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", CLIENTS)
def test_models_of_images_train_the_same(name, place):
    class_name, settings, shape, layers = CLIENTS[name]
    model_class = getattr(pytest.importorskip("transformers"), class_name)
    torch.manual_seed(0)
    plain = model_class(model_class.config_class(**settings)).to(place, torch.float64).eval()
    for module in plain.modules():  # The usual small values would fade to nothing on the way through.
        if isinstance(module, nn.Conv2d | nn.BatchNorm2d):
            module.reset_parameters()
        if isinstance(module, nn.BatchNorm2d):
            module.train()
    ours, x = convert(copy.deepcopy(plain)), torch.randn(shape, dtype=torch.float64).to(place)
    before, found = call_counts(), []
    for model in (ours, plain):
        y = model(x).last_hidden_state
        y.sin().sum().backward()
        found.append([y, *(p.grad for p in model.parameters() if p.grad is not None)])
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-5)
    counts = call_counts() - before
    assert (counts["DepthwiseConv2d"], counts["fallback"]) == (layers, 0)
    assert counts["backward"] >= layers
    assert all(p.grad.abs().max() > 1e-3 for p in ours.parameters() if p.ndim == 4 and p.shape[1] == 1)


@pytest.mark.parametrize(
    ("script", "package"), [("training_step", "transformers"), ("convnext_step", "timm")]
)
def test_training_step_examples(script, package, capsys, monkeypatch):
    pytest.importorskip(package)
    monkeypatch.setattr(sys, "argv", [script])
    runpy.run_path(Path(__file__).parents[2] / "examples" / "models" / f"{script}.py", run_name="__main__")
    before, after = map(float, re.findall(r"loss ([\d.]+)", capsys.readouterr().out))
    assert after == pytest.approx(before, rel=1e-2)
