"""1-D correlation and convolution, with SciPy's modes and centring."""

from halotile.ops.signal import convolve, correlate, correlation_lags

__all__ = ["convolve", "correlate", "correlation_lags"]
