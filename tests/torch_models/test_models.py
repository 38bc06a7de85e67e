"""Converting models, and standing in for causal-conv1d."""

import copy
import re
import runpy
import subprocess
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


def test_training_step_example(capsys):
    pytest.importorskip("transformers")
    runpy.run_path(
        Path(__file__).parents[2] / "examples" / "models" / "training_step.py", run_name="__main__"
    )
    before, after = map(float, re.findall(r"loss ([\d.]+)", capsys.readouterr().out))
    assert after == pytest.approx(before, rel=1e-2)


INSTALLING = """
import importlib.metadata, importlib.util, sys, types
import halotile as ht, halotile.torch
assert "causal_conv1d" not in sys.modules
sys.modules["mamba_ssm.ops"] = client = types.ModuleType("mamba_ssm.ops")
client.causal_conv1d_fn = None
try:
    halotile.torch.install_as_causal_conv1d()
except ht.HalotileError as error:
    print(error)
del sys.modules["mamba_ssm.ops"]
halotile.torch.install_as_causal_conv1d()
halotile.torch.install_as_causal_conv1d()
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from causal_conv1d.cpp_functions import causal_conv1d_bwd_function
from causal_conv1d.causal_conv1d_varlen import causal_conv1d_varlen_states
assert causal_conv1d_fn is halotile.torch.causal_conv1d_fn and importlib.util.find_spec("causal_conv1d")
print(importlib.metadata.version("causal-conv1d"))
"""


def test_install_as_causal_conv1d():
    done = subprocess.run([sys.executable, "-c", INSTALLING], capture_output=True, text=True)
    assert done.stdout.startswith("mamba_ssm.ops is already"), done.stderr
    assert done.stdout.endswith("1.7.0+halotile\n"), done.stderr


@pytest.mark.gpu
def test_transformers_models_train_and_decode_the_same(tmp_path):
    script, providers = Path(__file__).with_name("run_clients.py"), ("halotile", "plain")
    processes = [
        subprocess.Popen([sys.executable, script, name, "cuda", tmp_path / name]) for name in providers
    ]
    assert [process.wait(300) for process in processes] == [0, 0]
    ours, plain = (torch.load(tmp_path / name) for name in providers)
    for name, (results, counts) in ours.items():
        torch.testing.assert_close(results, plain[name][0], rtol=1e-3, atol=1e-3)
        assert counts.keys() == {"causal_conv1d_fn", "causal_conv1d_update", "backward"}
        assert not plain[name][1]
