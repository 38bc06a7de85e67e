"""Gates and a residual around a 1-D convolution."""
