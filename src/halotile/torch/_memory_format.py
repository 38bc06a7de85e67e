"""The memory format that torch's convolution gives its result, which the code after it may rely on."""

from torch import Tensor


def as_torch_gives_it(y: Tensor, x: Tensor, weight: Tensor, padding_mode: str = "zeros") -> Tensor:
    """Past one axis, channels last if x or the weight is. Otherwise contiguous. Usually y is so already."""
    rank = weight.ndim - 2
    if rank == 1:
        return y.contiguous()
    # For the other modes torch convolves a padded copy of x, which may be contiguous whatever x was.
    x_counts = padding_mode == "zeros" or (padding_mode != "circular" and x.is_cpu)
    is_batched = x.ndim == rank + 2
    if not (_is_channels_last(weight) or (x_counts and _is_channels_last(x if is_batched else x[None]))):
        return y.contiguous()
    if is_batched and _is_channels_last(y):
        return y
    # Through a view, since vmap and unbatched tensors take no memory_format.
    return y.movedim(-1 - rank, -1).contiguous().movedim(-1, -1 - rank)


def _is_channels_last(tensor: Tensor) -> bool:
    """torch's own test. It allows gaps, and goes by the strides even of axes with one element."""
    shape, strides = tensor.shape, tensor.stride()
    if not 0 < strides[1] <= strides[-1]:  # This settles the usual case quickly.
        return False
    least = strides[1] * shape[1]
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    return bool(strides[1] < least <= strides[0])
