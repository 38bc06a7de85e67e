"""What torch keeps private, and halotile does without where a version lacks it.

With any of the states missing, every call takes the road that torch can see, which is slower but right.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch


def _find(path: str) -> Any:
    """None if it is not there."""
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), torch)


def _variable(module: str, name: str) -> Callable[[], Any] | None:
    return None if _find(f"{module}.{name}") is None else functools.partial(vars(_find(module)).get, name)


def _stream_by_public_call(device: int) -> int:
    """It builds a Stream object, which costs as much as the launch."""
    return int(torch.cuda.current_stream(device).cuda_stream)


current_stream: Callable[[int], int] = _find("_C._cuda_getCurrentRawStream") or _stream_by_public_call
# They compare type, dtype, device, shape, strides, requires_grad and dispatch keys. The keys cover autocast,
# inference mode, torch.jit's tracer, torch.func, and lazily negated or conjugated views.
TensorGuards = _find("_C._dynamo.guards.TensorGuards")

_modes = _find("utils._python_dispatch._get_current_dispatch_mode_stack")
_mode_count = _find("_C._len_torch_dispatch_stack")
_early_mode_count = _find("_ops._len_torch_dispatch_stack_pre_dispatch")
_transforms = _find("_C._functorch.get_interpreter_stack")
_dual_level = _variable("autograd.forward_ad", "_current_level")
_profiling = _variable("autograd.profiler", "_is_profiler_enabled")
_KNOWS_STATES = all((_modes, _mode_count, _early_mode_count, _transforms, _dual_level, _profiling))


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation may be at work."""
    return not _KNOWS_STATES or bool(_transforms()) or _dual_level() >= 0  # type: ignore[misc]


def is_observed() -> bool:
    """Whether a dispatch mode or the profiler may want to see an operator."""
    return not _KNOWS_STATES or bool(_mode_count() or _early_mode_count() or _profiling())  # type: ignore[misc]


def is_intercepted() -> bool:
    """Whether a transformation or a dispatch mode may be at work. The profiler only watches."""
    return is_transformed() or bool(_mode_count() or _early_mode_count())


def has_state_beyond_guards() -> bool:
    return not _KNOWS_STATES or _dual_level() >= 0 or _profiling() or _mode_count() > 0  # type: ignore[misc]


def knows_only_standard_operators() -> bool:
    """Whether FLOPs are being counted, or the code is being functionalised."""
    if not _KNOWS_STATES:
        return False
    counts_flops = any(type(mode).__module__ == "torch.utils.flop_counter" for mode in _modes())
    return counts_flops or any("Functionalize" in str(level.key()) for level in _transforms() or ())
