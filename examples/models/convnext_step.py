"""One training step of timm's ConvNeXt, before and after ``halotile.torch.convert``.

It needs ``pip install timm``. The weights are random. Without a GPU a tiny batch runs in float32.
"""

import argparse
import copy
import statistics
import time

import timm
import torch
from torch.nn import functional

import halotile.torch

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
WARM_UP_STEPS = 3  # cuDNN tries its kernels, and halotile compiles its own.


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="convnext_tiny", help="any of timm's classifiers")
    parser.add_argument("--batch", type=int, default=256 if HAS_GPU else 2)
    parser.add_argument("--side", type=int, default=224 if HAS_GPU else 32)
    parser.add_argument("--steps", type=int, default=10 if HAS_GPU else 1, help="how many are timed")
    parser.add_argument("--channels-first", action="store_true")
    return parser.parse_args()


def time_training(
    model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor, steps: int
) -> tuple[float, float]:
    """The first step's loss, and the median milliseconds a step."""
    optimizer, losses, times = torch.optim.AdamW(model.parameters(), 1e-5, fused=True), [], []
    torch.manual_seed(0)
    for _ in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=HAS_GPU):
            loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # This waits for the GPU.
        times.append(time.perf_counter() - start)
    return losses[0], statistics.median(times[WARM_UP_STEPS:]) * 1e3


def main() -> None:
    chosen = arguments()
    memory_format = torch.contiguous_format if chosen.channels_first else torch.channels_last
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    with torch.device(DEVICE):
        plain = timm.create_model(chosen.model).to(memory_format=memory_format)
        images = torch.randn(chosen.batch, 3, chosen.side, chosen.side).to(memory_format=memory_format)
        labels = torch.randint(plain.num_classes, (chosen.batch,))
    converted = halotile.torch.convert(copy.deepcopy(plain))
    for name, model in (("before", plain), ("after", converted)):
        loss, milliseconds = time_training(model, images, labels, chosen.steps)
        print(f"{name}: loss {loss:.5f}, {milliseconds:.1f} ms a step", flush=True)
    print(dict(halotile.torch.call_counts()))


if __name__ == "__main__":
    main()
