"""Standing in for the causal-conv1d package."""

import importlib.machinery
import importlib.metadata
import re
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from halotile.errors import UnavailableError
from halotile.ops.depthwise.primitives import BACKWARD, BACKWARD_CALLER
from halotile.torch import _causal

_NAME = "causal_conv1d"
_VERSION = "1.7.0+halotile"  # The release whose interface this matches.
_CLIENTS = re.compile(r"causal_conv1d(\..*)?|mamba_ssm\..*|transformers\.models\..*\.modeling_.*")


def causal_conv1d_fwd_function(
    x: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None, initial_states: Tensor | None,
    final_states_out: Tensor | None, silu_activation: bool,
) -> Tensor:  # fmt: skip
    wanted, activation = final_states_out is not None, "silu" if silu_activation else None
    with torch.no_grad():
        result = _causal.causal_conv1d_fn(
            x, weight, bias, seq_idx, initial_states, wanted, final_states_out, activation
        )
    return result[0] if wanted else result


def causal_conv1d_bwd_function(
    x: Tensor, weight: Tensor, bias: Tensor | None, dout: Tensor, seq_idx: Tensor | None,
    initial_states: Tensor | None, dfinal_states: Tensor | None, dx: Tensor | None,
    return_dinitial_states: bool, silu_activation: bool,
) -> tuple[Tensor | None, ...]:  # fmt: skip
    ids, reach = _causal.checked_ids(seq_idx, x), _causal.checked_reach(x, weight, bias, None, 1)
    _causal.check("dout", dout, x, x.shape)
    with torch.no_grad():
        states = (
            x.new_zeros(*x.shape[:2], reach)
            if return_dinitial_states and initial_states is None
            else initial_states
        )
        own, dweight, dbias, dstates = BACKWARD.call(
            _causal.causal_options("silu" if silu_activation else None, 1),
            (dout.to(x.dtype), x, weight, bias, ids, states, None),
            caller=BACKWARD_CALLER,
        )
        if dfinal_states is not None:
            kept = min(x.shape[2], reach)
            own[..., x.shape[2] - kept :] += dfinal_states[..., reach - kept :]
            if states is not None:
                dstates[..., kept:] += dfinal_states[..., : reach - kept]
        own = own if dx is None else dx.copy_(own)
    return own, dweight, dbias, dstates if return_dinitial_states else None


def causal_conv1d_update_function(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None, silu_activation: bool,
    cache_seqlens: Tensor | None, conv_state_indices: Tensor | None,
) -> Tensor:  # fmt: skip
    activation = "silu" if silu_activation else None
    return _causal.causal_conv1d_update(
        x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices
    )


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    return _causal.last_tokens(x.T, cu_seqlens, state_len)


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return {
            "METADATA": f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {_VERSION}\n",
            "top_level.txt": _NAME,
        }.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Finder:
    """Clients ask importlib.metadata whether the package is there."""

    def find_spec(self, *arguments: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if (getattr(context, "name", None) or _NAME).lower().replace("-", "_") == _NAME:
            yield _Distribution()


def _module(name: str, *members: Any) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name, "Provided by halotile.")
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=name == _NAME)
    vars(module).update({member.__name__: member for member in members})
    return module


def install_as_causal_conv1d() -> None:
    """Make ``import causal_conv1d`` give halotile's functions, in this process.

    Raises:
        UnavailableError: A client is already imported. It chose its functions then, and would not see these.
    """
    if getattr(sys.modules.get(_NAME), "__version__", None) == _VERSION:
        return
    for name, module in list(sys.modules.items()):
        if _CLIENTS.fullmatch(name) and module and any(_NAME in word for word in (name, *vars(module))):
            raise UnavailableError(
                f"{name} is already imported; call install_as_causal_conv1d() before importing it"
            )
    public = _causal.causal_conv1d_fn, _causal.causal_conv1d_update
    package = _module(_NAME, *public)
    vars(package).update(__version__=_VERSION, __path__=[])
    for name, members in {
        "causal_conv1d_interface": public,
        "cpp_functions": (
            causal_conv1d_fwd_function,
            causal_conv1d_bwd_function,
            causal_conv1d_update_function,
        ),
        "causal_conv1d_varlen": (causal_conv1d_varlen_states,),
    }.items():
        setattr(package, name, _module(f"{_NAME}.{name}", *members))
    sys.meta_path.insert(0, _Finder())
    # transformers lists the installed packages when it loads, and remembers each answer.
    if asked := sys.modules.get("transformers.utils.import_utils"):
        getattr(asked, "PACKAGE_DISTRIBUTION_MAPPING", {})[_NAME] = [_NAME]
        getattr(getattr(asked, "is_causal_conv1d_available", None), "cache_clear", lambda: None)()
