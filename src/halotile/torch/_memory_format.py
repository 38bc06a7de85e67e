"""The memory format that torch's convolution gives its result, which the code after it may rely on."""

from torch import Tensor


def as_torch_gives_it(y: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Past one axis, channels last if x or the weight is. Otherwise contiguous. Usually y is so already."""
    rank = weight.ndim - 2
    if rank == 1:
        return y.contiguous()
    if not (_is_channels_last(weight) or _is_channels_last(x if x.ndim == weight.ndim else x.unsqueeze(0))):
        return y.contiguous()
    # Through a view, since vmap and unbatched tensors take no memory_format.
    moved = y.movedim(-1 - rank, -1)
    return y if moved.is_contiguous() else moved.contiguous().movedim(-1, -1 - rank)


def _is_channels_last(tensor: Tensor) -> bool:
    """torch's own test. It allows gaps, and goes by the strides even of axes with one element."""
    shape, strides = tensor.shape, tensor.stride()
    least = strides[1]
    for axis in (1, *range(len(shape) - 1, 1, -1), 0):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return bool(strides[1] > 0)
