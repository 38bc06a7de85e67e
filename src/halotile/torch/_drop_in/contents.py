"""What each module of the drop-in holds."""

from collections.abc import Callable
from typing import Any

from halotile.torch import _causal
from halotile.torch._drop_in import extension, functions, references

_INTERFACE = (
    _causal.causal_conv1d_fn,
    _causal.causal_conv1d_update,
    references.causal_conv1d_ref,
    references.causal_conv1d_update_ref,
)

FUNCTIONS: dict[str, tuple[Callable[..., Any], ...]] = {
    "causal_conv1d": _INTERFACE,
    "causal_conv1d.causal_conv1d_interface": _INTERFACE,
    "causal_conv1d.causal_conv1d_varlen": (
        functions.causal_conv1d_varlen_states,
        references.causal_conv1d_varlen_states_ref,
    ),
    "causal_conv1d.cpp_functions": (
        functions.causal_conv1d_fwd_function,
        functions.causal_conv1d_bwd_function,
        functions.causal_conv1d_update_function,
    ),
    "causal_conv1d_cuda": (
        extension.causal_conv1d_fwd,
        extension.causal_conv1d_bwd,
        extension.causal_conv1d_update,
    ),
}
