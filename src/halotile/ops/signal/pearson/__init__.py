"""``normalize=True`` on the GPU, at any rank. See kernels/coefficients.cuh."""
