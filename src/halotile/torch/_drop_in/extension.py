"""``causal_conv1d_cuda``, the compiled module of causal-conv1d.

Its arguments go by position and changed between releases. Each release's list has another length, which tells
them apart. After 1.5.0 the caller provides the results' tensors, and nothing is returned.
"""

from typing import Any

import torch
from torch import Tensor

from halotile.errors import ArgumentTypeError
from halotile.torch import _causal_checks
from halotile.torch._drop_in import functions

_FORWARD_LISTS = (
    "x weight bias silu",  # 1.0
    "x weight bias seq_idx silu",  # 1.1
    "x weight bias seq_idx states final_states silu",  # 1.2 to 1.5.0
    "x weight bias seq_idx states out final_states silu",
)
_BACKWARD_LISTS = (
    "x weight bias dout dx silu",  # 1.0
    "x weight bias dout seq_idx dx silu",  # 1.1
    "x weight bias dout seq_idx states dfinal_states dx return_dstates silu",  # 1.2 to 1.5.0
    "x weight bias dout seq_idx states dfinal_states dx dweight dbias dstates silu",
)
_UPDATE_LISTS = (
    "x state weight bias silu",  # 1.0 to 1.3
    "x state weight bias silu cache_seqlens",  # 1.4
    "x state weight bias silu cache_seqlens indices",  # 1.5.0
    "x state weight bias out silu cache_seqlens indices",
)


def causal_conv1d_fwd(*arguments: Any) -> Tensor | None:
    given = _by_name("causal_conv1d_fwd", _FORWARD_LISTS, arguments)
    y = functions.causal_conv1d_fwd_function(
        given["x"],
        given["weight"],
        given["bias"],
        given.get("seq_idx"),
        given.get("states"),
        given.get("final_states"),
        given["silu"],
    )
    return _deliver(y, given)


def causal_conv1d_bwd(*arguments: Any) -> list[Tensor | None] | None:
    given = _by_name("causal_conv1d_bwd", _BACKWARD_LISTS, arguments)
    dx, dweight, dbias, dstates = functions.causal_conv1d_bwd_function(
        given["x"],
        given["weight"],
        given["bias"],
        given["dout"],
        given.get("seq_idx"),
        given.get("states"),
        given.get("dfinal_states"),
        given["dx"],
        given.get("return_dstates", given.get("dstates") is not None),
        given["silu"],
    )
    if "dweight" not in given:
        return [dx, dweight, dbias, dstates] if "states" in given else [dx, dweight, dbias]
    with torch.no_grad():
        # The original's kernels add to these two, which the caller has zeroed.
        _destination("dweight", given, dweight).add_(dweight)
        if dbias is not None:
            _destination("dbias", given, dbias).add_(dbias)
        if dstates is not None:
            _destination("dstates", given, dstates).copy_(dstates)
    return None


def causal_conv1d_update(*arguments: Any) -> Tensor | None:
    given = _by_name("causal_conv1d_update", _UPDATE_LISTS, arguments)
    with torch.no_grad():
        y = functions.causal_conv1d_update_function(
            given["x"],
            given["state"],
            given["weight"],
            given["bias"],
            given["silu"],
            given.get("cache_seqlens"),
            given.get("indices"),
        )
    return _deliver(y, given)


def _by_name(function: str, lists: tuple[str, ...], arguments: tuple[Any, ...]) -> dict[str, Any]:
    for names in lists:
        if len(names.split()) == len(arguments):
            return dict(zip(names.split(), arguments, strict=True))
    counts = " or ".join(str(len(names.split())) for names in lists)
    raise ArgumentTypeError(f"{function} takes {counts} arguments, but got {len(arguments)}")


def _destination(name: str, given: dict[str, Any], result: Tensor) -> Tensor:
    """Checked, since torch would broadcast a result into a tensor of the wrong shape."""
    _causal_checks.check(name, given[name], result, result.shape)
    return given[name]


def _deliver(y: Tensor, given: dict[str, Any]) -> Tensor | None:
    if "out" not in given:
        return y
    with torch.no_grad():
        _destination("out", given, y).copy_(y)
    return None
