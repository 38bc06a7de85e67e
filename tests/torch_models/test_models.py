"""Converting models."""

import copy
import re
import runpy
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


def test_training_step_example(capsys):
    pytest.importorskip("transformers")
    runpy.run_path(
        Path(__file__).parents[2] / "examples" / "models" / "training_step.py", run_name="__main__"
    )
    before, after = map(float, re.findall(r"loss ([\d.]+)", capsys.readouterr().out))
    assert after == pytest.approx(before, rel=1e-2)
