"""Other libraries' best forms of a job, by name. Each library takes its own arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from halotile.bench.filters import reference
from halotile.bench.filters.job import Form, Job

_HAVE_METHODS = ("signal.correlate", "signal.convolve", "signal.fftconvolve", "signal.oaconvolve")
# With more taps than these a direct sum is far behind the same library's FFT, and only takes up time.
_MOST_CUPY_TAPS, _MOST_TORCH_TAPS, _MOST_SCIPY_TAPS, _MOST_SCIPY_ND_TAPS = 512, 101, 255, 9
_OPENCV_BORDERS = {"reflect": "REFLECT", "mirror": "REFLECT_101", "nearest": "REPLICATE"}


def of_cupy(job: Job) -> dict[str, Form]:
    import cupy

    return _like_scipy(job, "cupyx.scipy", "CuPy", cupy.asarray, _MOST_CUPY_TAPS)


def of_scipy(job: Job) -> dict[str, Form]:
    most_taps = _MOST_SCIPY_TAPS if len(job.shape) == 1 else _MOST_SCIPY_ND_TAPS
    forms = _like_scipy(job, "scipy", "SciPy", np.asarray, most_taps)
    is_plain_sum = job.function == "signal.correlate" and job.options["mode"] == "same" and not job.is_integer
    if is_plain_sum and _has_one_filter(job) and job.filter_size <= _MOST_SCIPY_TAPS:
        as_image = job._replace(function="ndimage.correlate", options={"mode": "constant"})
        forms["SciPy ndimage"] = as_image.form("scipy")
    return forms


def _like_scipy(
    job: Job, package: str, title: str, to_array: Callable[[Any], Any], most_taps: int
) -> dict[str, Form]:
    if job.name == "resample_poly":  # The filter is designed beforehand.
        window = reference.lowpass(job).astype("float64" if job.dtype == "float64" else "float32")
        return {title: job.form(package, window=to_array(window))}
    if job.function not in _HAVE_METHODS:
        return {title: job.form(package)}

    bare = job.without("axis", "axes")
    backwards = tuple(slice(None, None, -1 if axis in job.axes else 1) for axis in range(len(job.shape)))

    def by_fft(name: str) -> Form:
        convolve = bare._replace(function=f"signal.{name}").form(package, axes=job.axes)
        return (lambda x, h: convolve(x, h[backwards].conj())) if job.name == "correlate" else convolve

    forms = {f"{title} {name}": by_fft(name) for name in ("fftconvolve", "oaconvolve")}
    if _has_one_filter(job) and job.filter_size <= most_taps:
        function = job.function if job.name == "correlate" else "signal.convolve"
        forms[f"{title} direct"] = bare._replace(function=function).form(package, method="direct")
    return forms


def _has_one_filter(job: Job) -> bool:
    return job.taps is not None and math.prod(job.taps) == job.filter_size


def of_torch(job: Job) -> dict[str, Form]:
    """For real correlations."""
    if job.function != "signal.correlate":
        return {}
    forms = {"torch.fft": _torch_fft(job)}
    rank = len(job.axes)
    is_last = job.axes == tuple(range(len(job.shape)))[-rank:]
    if _has_one_filter(job) and is_last and job.filter_size <= _MOST_TORCH_TAPS:
        forms[f"F.conv{rank}d"] = _torch_conv(job)
    return forms


def _torch_fft(job: Job) -> Form:
    from scipy.fft import next_fast_len
    from torch import fft

    assert job.taps
    sizes, kept = [], [slice(None)] * len(job.shape)
    for axis in job.axes:
        reach = job.taps[axis] - 1
        dropped = {"full": 0, "same": reach, "valid": 2 * reach}[job.options["mode"]]
        full = job.shape[axis] + reach
        kept[axis] = slice(dropped // 2, full - dropped + dropped // 2)
        sizes.append(next_fast_len(full - dropped // 2, real=True))  # What wraps round is dropped.

    def correlate(x: Any, h: Any) -> Any:
        product = fft.rfftn(x, sizes, job.axes) * fft.rfftn(h.flip(job.axes), sizes, job.axes)
        return fft.irfftn(product, sizes, job.axes)[tuple(kept)]

    return correlate


def _torch_conv(job: Job) -> Form:
    """For odd sides."""
    from torch.nn import functional

    assert job.taps
    rank = len(job.axes)
    convolve, sides, taps = getattr(functional, f"conv{rank}d"), job.shape[-rank:], job.taps[-rank:]
    padding = [{"full": side - 1, "same": side // 2, "valid": 0}[job.options["mode"]] for side in taps]

    def correlate(x: Any, h: Any) -> Any:
        y = convolve(x.view(-1, 1, *sides), h.view(1, 1, *taps), padding=padding)
        return y.view(*job.shape[:-rank], *y.shape[2:])

    return correlate


def of_torchaudio(job: Job, device: str = "cuda") -> dict[str, Form]:
    """For the last axis. These options give it SciPy's filter."""
    if job.name != "resample_poly":
        return {}
    from torchaudio.transforms import Resample

    rates = job.options["down"], job.options["up"]
    resample = Resample(*rates, "sinc_interp_kaiser", lowpass_filter_width=10, rolloff=1, beta=5).to(device)
    return {"torchaudio": lambda x, h: resample(x)}


def of_opencv(job: Job) -> dict[str, Form]:
    """For images, with any channels last."""
    import cv2

    options = job.options
    mode = "same" if job.module == "signal" else options.get("mode", "reflect")
    border = {"borderType": getattr(cv2, f"BORDER_{_OPENCV_BORDERS.get(mode, 'CONSTANT')}")}

    def blur(x: Any, h: Any) -> Any:
        side = 2 * int(4 * options["sigma"] + 0.5) + 1
        return cv2.GaussianBlur(x, (side, side), options["sigma"], **border)

    forms: dict[str, Form] = {
        "correlate": lambda x, h: cv2.filter2D(x, -1, h, **border),
        "gaussian_filter": blur,
        "uniform_filter": lambda x, h: cv2.blur(x, (options["size"],) * 2, **border),
        "sobel": lambda x, h: cv2.Sobel(x, -1, options["axis"], 1 - options["axis"], **border),
        "laplace": lambda x, h: cv2.Laplacian(x, -1, **border),
    }
    return {"OpenCV": forms[job.name]}
