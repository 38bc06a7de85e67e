"""Undo camera shake by Richardson-Lucy deconvolution, then find a detail by template matching.

Usage: python restore_and_match.py [IMAGE] [--out OUT.png] [--steps 60] [--gpu]
The photograph is shaken here, by a known path, so that the result can be scored. The default is the
US Navy's public-domain portrait of Grace Hopper, from matplotlib's sample data. --gpu needs CuPy.
"""

import argparse

import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

import halotile as ht

SHAKE = 21  # The side of the blur, in pixels.
PHOTONS = 20_000  # At a white pixel. They set the noise.
DETAIL = 48  # The side of the template.


def shake() -> np.ndarray:
    """The point spread of a camera that swings through a hook while its shutter is open."""
    times = np.linspace(0, 1, 2000)
    path = times, 0.5 + 0.45 * np.sin(4.5 * times) * times
    visits = np.histogram2d(*path[::-1], bins=SHAKE, range=[[0, 1], [0, 1]])[0]
    return (visits / visits.sum()).astype(np.float32)


def photograph(scene: np.ndarray, spread: np.ndarray) -> np.ndarray:
    light = PHOTONS * ht.ndimage.convolve(scene, spread)
    return (np.random.default_rng(0).poisson(light) / PHOTONS).astype(np.float32)


def richardson_lucy(seen, spread, steps: int):
    """For NumPy's, CuPy's, torch's or JAX's arrays alike.

    The estimate has a margin, for the light that fell in from outside the frame. Without it the edges ring.
    """
    coverage = ht.signal.correlate(0 * seen + 1, spread, "full") + 1e-4
    estimate = 0 * coverage + seen.mean()
    for _ in range(steps):
        ratio = seen / ht.signal.convolve(estimate, spread, "valid").clip(1e-6)
        estimate = estimate * (ht.signal.correlate(ratio, spread, "full") + 1e-4) / coverage
    return estimate[SHAKE // 2 : -(SHAKE // 2), SHAKE // 2 : -(SHAKE // 2)]


def busiest_corner(scene: np.ndarray) -> tuple[int, int]:
    """Of the square with the most fine detail."""
    edges = ht.ndimage.sobel(scene, 0) ** 2 + ht.ndimage.sobel(scene, 1) ** 2
    return peak(ht.signal.correlate(edges, np.ones((DETAIL, DETAIL), np.float32), "valid"))


def peak(scores: np.ndarray) -> tuple[int, int]:
    return divmod(int(scores.argmax()), scores.shape[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "image", nargs="?", default=cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    )
    parser.add_argument("--out", default="restored.png")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    scene, spread = np.asarray(Image.open(arguments.image).convert("L"), np.float32) / 255, shake()
    if min(scene.shape) < DETAIL:
        parser.error(f"the image must be at least {DETAIL} pixels on each side")

    seen = photograph(scene, spread)
    if arguments.gpu:
        import cupy

        restored = richardson_lucy(cupy.asarray(seen), cupy.asarray(spread), arguments.steps).get()
    else:
        restored = richardson_lucy(seen, spread, arguments.steps)

    top, left = busiest_corner(scene)
    detail = scene[top : top + DETAIL, left : left + DETAIL]
    print(f"The detail is at {(top, left)}.")
    figure = Figure(figsize=(7.2, 3.1), layout="constrained")
    panels = {"Original": scene, "Shaken": seen, "Restored": restored}
    for axes, (name, image) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        scores = ht.signal.correlate(image, detail, "valid", normalize=True)
        title = f"{name}: match {scores.max():.2f}"
        if image is not scene:
            title += f", PSNR {-10 * np.log10(np.mean((image - scene) ** 2)):.1f} dB"
        print(f"{title}, found at {peak(scores)}.")
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.add_patch(Rectangle(peak(scores)[::-1], DETAIL, DETAIL, fill=False, color="white"))
        axes.set_title(title, fontsize="small")
        axes.set_axis_off()
    figure.savefig(arguments.out, bbox_inches="tight")


if __name__ == "__main__":
    main()
