"""Taking depthwise calls of torch's convolution functions, for models that have no layer to convert."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.depthwise.primitives import CONVOLVE, TRANSPOSE
from halotile.torch._kinds import KINDS
from halotile.torch._memory_format import as_torch_gives_it
from halotile.torch._standing_in import attempt, by_torch, is_for_halotile, options_for

_CALLER = "intercept"
_BY_FUNCTION = {kind.function: kind for kind in KINDS}


class _NotDepthwise(Exception):
    pass


def _check(rank: int, x: Any, weight: Any, groups: Any) -> bool:
    """Whether halotile may take a depthwise call. Raises for any other."""
    is_tensor = isinstance(x, Tensor) and isinstance(weight, Tensor) and not x.is_nested
    has_rank = is_tensor and x.ndim - rank in (1, 2) and weight.ndim == rank + 2
    if not (has_rank and 1 < groups == x.shape[-1 - rank]):
        raise _NotDepthwise
    return is_for_halotile(x, weight)


def _convolve(
    rank: int, input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: Any = 1,
) -> Tensor | None:  # fmt: skip
    if not _check(rank, input, weight, groups):
        return None
    options = options_for(rank, stride, padding, dilation)
    y = attempt(CONVOLVE, options, (input, weight, bias, None, None, None), _CALLER)
    return None if y is None else as_torch_gives_it(y, input, weight)


def _transpose(
    rank: int, input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0,
    output_padding: Any = 0, groups: Any = 1, dilation: Any = 1,
) -> Tensor | None:  # fmt: skip
    if not _check(rank, input, weight, groups):
        return None
    options = options_for(rank, stride, padding, dilation, output_padding=output_padding)
    y = attempt(TRANSPOSE, options, (input, None, weight, bias, None, None, None), _CALLER)
    return None if y is None else as_torch_gives_it(y, input, weight)


class _Interception(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, kind = kwargs or {}, _BY_FUNCTION.get(function)
        if kind is None:
            return function(*args, **kwargs)
        try:
            y = (_transpose if kind.is_transposed else _convolve)(kind.rank, *args, **kwargs)
        except (_NotDepthwise, ArgumentTypeError, ArgumentValueError):
            return function(*args, **kwargs)
        return by_torch(function, *args, **kwargs) if y is None else y


def intercept() -> Any:
    """A context manager. Inside, depthwise calls of ``F.conv*`` and ``F.conv_transpose*`` run on halotile.

    It holds for the thread that enters it, and adds some microseconds to every other torch function there.
    """
    return _Interception()
