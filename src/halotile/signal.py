"""Correlation and convolution, with SciPy's modes and centring."""

from halotile.ops.signal import convolve, correlate, correlation_lags, fftconvolve, oaconvolve

__all__ = ["convolve", "correlate", "correlation_lags", "fftconvolve", "oaconvolve"]
