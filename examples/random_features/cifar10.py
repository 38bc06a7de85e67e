"""CIFAR-10 from its binary files to a ridge classifier on random convolutional features.

Usage: python cifar10.py data_batch_1.bin [MORE.bin ...] [--test N] [--widths 16 64 256] [--device cuda]
The last N images are held out. The data set is by Krizhevsky, Nair and Hinton.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from halotile.sklearn import RandomConvFeatures

RECORD = 1 + 3 * 32 * 32  # A label, then the red, green and blue planes.


def read(path: Path) -> np.ndarray:
    data = np.fromfile(path, np.uint8)
    if not data.size or data.size % RECORD:
        raise ValueError(
            f"{path} has {data.size:,} bytes, not whole records of {RECORD:,}: it is truncated, "
            "or not CIFAR-10's binary version"
        )
    records = data.reshape(-1, RECORD)
    if records[:, 0].max() > 9:
        raise ValueError(
            f"{path} has a label of {records[:, 0].max()}, so it is not CIFAR-10's binary version"
        )
    return records


def centred(images: np.ndarray) -> np.ndarray:
    """So that filters see edges and colours more than brightness."""
    pixels = images.astype(np.float32) / 255
    return (pixels - pixels.mean(axis=(1, 2, 3), keepdims=True)) / (
        pixels.std(axis=(1, 2, 3), keepdims=True) + 0.05
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--test", type=int, default=1000)
    parser.add_argument("--widths", type=int, nargs="+", default=[16, 64, 256, 1024])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--plot", type=Path, default=Path("cifar10.png"))
    options = parser.parse_args()
    try:
        records = np.concatenate([read(path) for path in options.files])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not 0 < options.test < len(records):
        parser.error(f"--test must leave some of the {len(records):,} images on each side")
    images, labels, split = records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0], -options.test

    def accuracy(*steps: object) -> float:
        model = make_pipeline(*steps, StandardScaler(), RidgeClassifierCV(np.logspace(0, 5, 11)))
        return 100 * model.fit(images[:split], labels[:split]).score(images[split:], labels[split:])

    baseline = accuracy(FunctionTransformer(lambda batch: batch.reshape(len(batch), -1)))
    print(f"raw pixels: {baseline:.1f}%", flush=True)
    scores = []
    for width in options.widths:
        features = RandomConvFeatures(width, 4, scale=0.2, bias=0.25, pool=(15, 7), device=options.device)
        scores.append(accuracy(FunctionTransformer(centred), features))
        print(f"width {width}: {scores[-1]:.1f}%", flush=True)

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.semilogx(options.widths, scores, "o-", base=2, label="random features")
    axes.axhline(baseline, color="grey", label="raw pixels")
    axes.set(xlabel="filters", ylabel="test accuracy, %")
    axes.legend()
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
