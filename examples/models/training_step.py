"""One training step of a Conformer encoder, before and after ``halotile.torch.convert``.

The model is transformers' Parakeet encoder with random weights. Without a GPU a tiny one runs.
"""

import copy
import statistics
import time

import torch
import transformers

import halotile.torch

HAS_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.bfloat16) if HAS_GPU else ("cpu", torch.float32)
TINY = {"hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 32, "subsampling_conv_channels": 8}
BATCH, FRAMES = (32, 3000) if HAS_GPU else (2, 200)


def time_training(model: torch.nn.Module, features: torch.Tensor) -> tuple[float, float]:
    """The first step's loss, and the median milliseconds a step."""
    optimizer, losses, times = torch.optim.AdamW(model.parameters(), 1e-5, fused=True), [], []
    torch.manual_seed(0)
    for _ in range(9):
        start = time.perf_counter()
        loss = model(features).last_hidden_state.float().abs().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # This waits for the GPU.
        times.append(time.perf_counter() - start)
    return losses[0], statistics.median(times[2:]) * 1e3


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    config = transformers.ParakeetEncoderConfig(layerdrop=0.0, **({} if HAS_GPU else TINY))
    with torch.device(DEVICE):
        plain = transformers.ParakeetEncoder(config).to(DTYPE)
        features = torch.randn(BATCH, FRAMES, config.num_mel_bins, dtype=DTYPE)
    converted = halotile.torch.convert(copy.deepcopy(plain))
    for name, model in (("before", plain), ("after", converted)):
        print("{}: loss {:.5f}, {:.1f} ms a step".format(name, *time_training(model, features)))
    print(dict(halotile.torch.call_counts()))
