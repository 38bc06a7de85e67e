"""Taking depthwise calls of torch's convolution functions, for models that have no layer to convert."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halotile.errors import ArgumentTypeError
from halotile.ops.depthwise import sides_of, single
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.primitives import CONVOLVE, TRANSPOSE
from halotile.torch._standing_in import attempt, by_torch, is_for_halotile

_CALLER = "intercept"


class _NotDepthwise(Exception):
    pass


def _check(x: Any, weight: Any, groups: Any) -> bool:
    """Whether halotile may take a depthwise call. Raises for any other."""
    is_tensor = isinstance(x, Tensor) and isinstance(weight, Tensor) and not x.is_nested
    if not (is_tensor and x.ndim in (2, 3) and weight.ndim == 3 and 1 < groups == x.shape[-2]):
        raise _NotDepthwise
    return is_for_halotile(x, weight)


def _conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Tensor | None:
    if not _check(input, weight, groups):
        return None
    options = Options(single("stride", stride), sides_of(padding), single("dilation", dilation))
    return attempt(CONVOLVE, options, (input, weight, bias, None, None, None), _CALLER)


def _conv_transpose1d(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0,
    groups: Any = 1, dilation: Any = 1,
) -> Tensor | None:  # fmt: skip
    if not _check(input, weight, groups):
        return None
    options = Options(single("stride", stride), sides_of(padding), single("dilation", dilation))
    options = options._replace(output_padding=single("output_padding", output_padding))
    return attempt(TRANSPOSE, options, (input, None, weight, bias, None, None, None), _CALLER)


class _Interception(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is not torch.conv1d and function is not torch.conv_transpose1d:
            return function(*args, **kwargs)
        try:
            y = (_conv1d if function is torch.conv1d else _conv_transpose1d)(*args, **kwargs)
        except (_NotDepthwise, ArgumentTypeError):
            return function(*args, **kwargs)
        # The calling code was written for torch, whose result is contiguous.
        return by_torch(function, *args, **kwargs) if y is None else y.contiguous()


def intercept() -> Any:
    """A context manager. Inside, depthwise calls of ``F.conv1d`` and ``F.conv_transpose1d`` run on halotile.

    It holds for the thread that enters it, and adds some microseconds to every other torch function there.
    """
    return _Interception()
