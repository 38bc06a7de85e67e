"""Depthwise 1-D convolution by FFT, for filters as long as the sequence."""
