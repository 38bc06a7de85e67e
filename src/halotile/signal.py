"""Correlation, convolution and resampling, with SciPy's modes and centring."""

from halotile.ops.resample import resample_poly, upfirdn
from halotile.ops.signal import convolve, correlate, correlation_lags, fftconvolve, oaconvolve
from halotile.ops.signal.images import convolve2d, correlate2d

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "correlation_lags",
    "fftconvolve",
    "oaconvolve",
    "resample_poly",
    "upfirdn",
]
