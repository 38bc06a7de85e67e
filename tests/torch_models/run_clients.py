"""Trains and decodes tiny transformers models, and saves what they gave: run_clients.py HOW DEVICE OUT

HOW is "install" to call install_as_causal_conv1d(), "run" under `halotile run`, or "plain" for torch alone.
"""

import sys

import torch

import halotile.torch

how, device, path = sys.argv[1:]
if how == "install":
    halotile.torch.install_as_causal_conv1d()
elif how == "plain":
    sys.modules["causal_conv1d"] = None
sys.modules["fla"] = None

import transformers  # noqa: E402
from transformers.integrations import hub_kernels  # noqa: E402

# Releases without this table send every device to the package.
if devices := getattr(hub_kernels, "_PACKAGE_SUPPORTED_DEVICES", None):
    devices["causal_conv1d"] += ("cpu",)

if how != "plain" and hasattr(hub_kernels, "get_kernel_mapping_transformers"):  # With `kernels` installed.
    defaults = hub_kernels.get_kernel_mapping_transformers()
    assert not any(defaults[name] for name in ("causal_conv1d_fn", "causal_conv1d_update"))

COMMON = {"vocab_size": 50, "hidden_size": 64, "num_hidden_layers": 2, "initializer_range": 0.2}
ATTENTION = {"intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
CONFIGS = {
    "mamba": transformers.MambaConfig(**COMMON),
    "mamba2": transformers.Mamba2Config(**COMMON, num_heads=4, head_dim=32, n_groups=1, state_size=8, chunk_size=8),
    "lfm2": transformers.Lfm2Config(**COMMON, **ATTENTION, layer_types=["conv", "full_attention"]),
    "qwen3-next": transformers.Qwen3NextConfig(
        **COMMON, **ATTENTION, layer_types=["linear_attention", "full_attention"], mlp_only_layers=[0, 1],
        head_dim=32, linear_key_head_dim=8, linear_value_head_dim=8, linear_num_key_heads=2, linear_num_value_heads=2,
    ),
}  # fmt: skip

torch.backends.cudnn.allow_tf32 = False
found = {}
for name, config in CONFIGS.items():
    torch.manual_seed(0)
    model, tokens = (
        transformers.AutoModelForCausalLM.from_config(config).to(device),
        torch.randint(3, 50, (2, 19)).to(device),
    )
    model(tokens, labels=tokens, use_cache=False).loss.backward()
    options = {
        "max_new_tokens": 6,
        "min_new_tokens": 6,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    decoded = model.eval().generate(tokens, do_sample=False, **options)
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    found[name] = (
        [decoded.sequences, *decoded.logits, *gradients],
        dict(halotile.torch.call_counts(reset=True)),
    )
torch.save(found, path)
