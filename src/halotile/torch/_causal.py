"""causal-conv1d's functions, and packed sequences."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from halotile.errors import ArgumentTypeError
from halotile.ops.depthwise.decoding import FULL_UPDATE, UPDATE
from halotile.ops.depthwise.gated.primitives import GATED_CONVOLVE
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.prefill import PREFILL, Arrays, PrefillOptions
from halotile.ops.depthwise.primitives import CONVOLVE
from halotile.primitives.binding import OverlapError
from halotile.primitives.primitive import Primitive
from halotile.primitives.torch_bridge import is_being_exported, needs_standard_operators
from halotile.runtime.frameworks.torch import has_memory
from halotile.runtime.frameworks.torch_private import is_transformed
from halotile.torch import _causal_composed
from halotile.torch._causal_checks import (
    causal_options,
    check,
    check_gates,
    check_packed,
    checked_ids,
    checked_reach,
    not_rising,
)
from halotile.torch._released import NoGradient


def causal_conv1d_fn(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None, return_final_states: bool = False,
    final_states_out: Tensor | None = None, activation: str | None = None, *, dilation: int = 1,
    input_gate: Tensor | None = None, output_gate: Tensor | None = None, residual: Tensor | None = None,
) -> Any:  # fmt: skip
    """A causal depthwise convolution whose last tap meets the current token.

    Args:
        x: (B, D, L), with any strides. The result keeps its memory order.
        weight: (D, K).
        bias: (D,).
        seq_idx: (B, L). A tap counts only where its token has the current one's id. A negative id gives 0.
        initial_states: (B, D, R), oldest first, where R = (K - 1) * dilation. They have the first token's id.
        return_final_states: Also return the last R of [initial states or zeros, x].
        final_states_out: Where to write those.
        activation: As for ``ht.depthwise_conv1d``.
        dilation: The distance between taps.
        input_gate: Multiplies x, and has its shape. States hold the product.
        output_gate: Multiplies the result, after the activation.
        residual: Is added last.
    """
    caller, options = "causal_conv1d_fn", causal_options(activation, dilation)
    inputs: tuple[Any, ...] = x, weight, bias, seq_idx, initial_states, None
    convolve: Primitive[Options] = CONVOLVE
    if not (input_gate is None and output_gate is None and residual is None):
        convolve, inputs = GATED_CONVOLVE, (*inputs, input_gate, output_gate, residual)
    if not return_final_states and final_states_out is None:
        has_plain_ids = seq_idx is None or (isinstance(seq_idx, Tensor) and seq_idx.dtype is torch.int32)
        are_tensors = isinstance(x, Tensor) and isinstance(weight, Tensor)
        # The primitive's own checks cover these calls, and a repeated one skips them.
        if initial_states is None and has_plain_ids and are_tensors and x.ndim == 3 and weight.ndim == 2:
            return convolve.call(options, inputs, None, caller)[0]
        if results := _repeated(convolve, options, inputs, caller):
            return results[0]
    given = Arrays(
        x, weight, bias, seq_idx, None, initial_states, final_states_out, None, None,
        input_gate, output_gate, residual,
    )  # fmt: skip
    if return_final_states:
        return _with_final_states(given, activation, dilation, caller)
    operands = x, weight, bias, _checked_rows(given, activation, dilation).seq_idx, initial_states, None
    return _causal_composed.convolve(options, operands, given.gates, caller)


def _checked_rows(given: Arrays, activation: str | None, dilation: int) -> Arrays:
    """With the ids as the kernels take them."""
    x, reach = given.x, checked_reach(given.x, given.weight, given.bias, activation, dilation)
    for name, states in (("initial_states", given.initial_states), ("final_states_out", given.state_pool)):
        if states is not None:
            check(name, states, x, (*x.shape[:2], reach))
    check_gates(given)
    return given._replace(seq_idx=checked_ids(given.seq_idx, x))


def _with_final_states(given: Arrays, activation: str | None, dilation: int, caller: str) -> Any:
    """``final_states_out`` is given as a pool with a slot for each row."""
    out = given.state_pool
    is_in_place = out is not None and out is given.initial_states
    options = PrefillOptions(activation, dilation, "BDL", out is None, is_in_place)
    try:
        results = _repeated(
            PREFILL, options, given._replace(initial_states=None) if is_in_place else given, caller
        )
        if not results:
            given = _checked_rows(given, activation, dilation)
            if _is_plain_inference(given):
                own = given._replace(initial_states=None) if is_in_place else given
                results = PREFILL.call(options, own, None, caller)
    except OverlapError:  # The composition reads everything before it writes.
        results, given = None, _checked_rows(given, activation, dilation)
    if results:
        return results[0], results[1] if out is None else out
    return _causal_composed.rows(causal_options(activation, dilation), given, out, caller)


def causal_conv1d_update(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None,
    cache_seqlens: Tensor | None = None, conv_state_indices: Tensor | None = None, *, dilation: int = 1,
    num_accepted_tokens: Tensor | None = None, input_gate: Tensor | None = None,
    output_gate: Tensor | None = None, residual: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Filter new tokens against a state, and move the state on in place. For inference: there is no gradient.

    Args:
        x: (B, D) or (B, D, T).
        conv_state: (B, D, S) with S >= (K - 1) * dilation. It becomes the last S of [state, x].
        weight: (D, K).
        bias: (D,).
        activation: As for ``ht.depthwise_conv1d``.
        cache_seqlens: (B,). Makes the state a ring, where token i goes to (n + i) mod S. It is not advanced.
        conv_state_indices: (B,) rows of a pool of states. One outside it gives zeros, and writes nothing.
        dilation: The distance between taps.
        num_accepted_tokens: (B,), for speculative decoding: how many of the last step's tokens stand, or 1
            after a prefill. With a of them and R = (K - 1) * dilation, the history is the R entries from
            a - 1 on. The state's first entries become that history without its oldest token, and then x.
            A count whose history is not in the state gives zeros, and writes nothing.
        input_gate: Multiplies x, and has its shape. States hold the product.
        output_gate: Multiplies the result, after the activation.
        residual: Is added last.
    """
    if not isinstance(x, Tensor):
        raise ArgumentTypeError(f"x is a {type(x).__name__}; pass a tensor")
    options = causal_options(activation, dilation)
    inputs: tuple[Any, ...] = x, weight, bias, cache_seqlens, conv_state_indices, conv_state
    update, floats = UPDATE, [x, weight, bias, conv_state]
    if not (num_accepted_tokens is None and input_gate is None and output_gate is None and residual is None):
        update, inputs = FULL_UPDATE, (*inputs, num_accepted_tokens, input_gate, output_gate, residual)
        floats += input_gate, output_gate, residual
    wanting = []
    if torch.is_grad_enabled():
        for tensor in floats:
            if tensor is not None and getattr(tensor, "requires_grad", False):
                wanting.append(tensor)
    if not wanting:
        return update.call(options, inputs, None, "causal_conv1d_update")[0]
    with torch.no_grad():
        (y,) = update.call(options, inputs, None, "causal_conv1d_update")
    return y if is_being_exported() else NoGradient.apply(y, *wanting)


def packed_causal_conv1d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, cu_seqlens: Tensor | None = None,
    initial_states: Tensor | None = None, return_final_states: bool = False, activation: str | None = None,
    *, dilation: int = 1, layout: Literal["BDL", "BLD"] = "BDL", state_pool: Tensor | None = None,
    state_indices: Tensor | None = None, has_initial_state: Tensor | None = None,
    input_gate: Tensor | None = None, output_gate: Tensor | None = None, residual: Tensor | None = None,
) -> Any:  # fmt: skip
    """``causal_conv1d_fn`` over sequences that lie end to end, each with its own states.

    Args:
        x: (D, T) or (1, D, T); with ``layout="BLD"``, (T, D) or (1, T, D).
        weight: (D, K).
        bias: (D,).
        cu_seqlens: (S + 1,), rising: where each sequence starts, then where the last ends. Sequences may be
            empty. Tokens of no sequence give 0. On a GPU its values are not checked, since that would wait.
        initial_states: (S, D, (K - 1) * dilation), oldest first.
        return_final_states: Also return each sequence's final state, of that shape.
        activation: As for ``ht.depthwise_conv1d``.
        dilation: The distance between taps.
        layout: Names the axes of x and of the result.
        state_pool: (slots, D, R or more) with R = (K - 1) * dilation, in place of the two arguments on
            states. The first R entries of each sequence's slot become its final state.
        state_indices: (S,) distinct slots; by default 0, 1 and so on. A sequence whose slot is outside the
            pool, such as -1, gives 0 and writes nothing.
        has_initial_state: (S,) bool: whether a sequence goes on from its slot. By default, none does.
        input_gate: Multiplies x, and has its shape. States hold the product.
        output_gate: Multiplies the result, after the activation.
        residual: Is added last.
    """
    caller = "packed_causal_conv1d"
    options = PrefillOptions(activation, dilation, layout, return_final_states, has_initial_state is not None)
    given = Arrays(
        x, weight, bias, None, cu_seqlens, initial_states, state_pool, state_indices, has_initial_state,
        input_gate, output_gate, residual,
    )  # fmt: skip
    is_on_gpu = isinstance(cu_seqlens, Tensor) and cu_seqlens.is_cuda  # Or else its values are checked.
    if not (results := is_on_gpu and _repeated(PREFILL, options, given, caller)):
        check_packed(given, activation, dilation, layout, return_final_states)
        starts, length = given.cu_seqlens, x.shape[-1 if layout == "BDL" else -2]
        if _can_look_at(starts) and (
            starts[0] < 0 or starts[-1] > length or (starts[1:] < starts[:-1]).any()
        ):
            raise not_rising(length)
        options = options._replace(returns_states=bool(return_final_states))
        if _is_plain_inference(given, even_if_compiled=state_pool is not None):
            results = PREFILL.call(options, given, None, caller)
        else:
            results = _causal_composed.packed(options, given, caller)
    return (results[0], results[1]) if return_final_states else results[0]


def _repeated(primitive: Primitive[Any], options: Any, arrays: Sequence[Any], caller: str) -> Any:
    """The results of a call that is like an earlier one, which has passed the checks. Or else None."""
    if torch.compiler.is_dynamo_compiling() or type(options.dilation) is not int:  # 1.0 would pass for 1.
        return None
    return primitive.repeat(options, arrays, None, caller, False)


def _can_look_at(tensor: Tensor) -> bool:
    return bool(tensor.is_cpu and not torch.compiler.is_compiling() and has_memory(tensor))


def _is_plain_inference(given: Arrays, even_if_compiled: bool = False) -> bool:
    """Whether ``PREFILL`` can take the call. It has no derivatives, and is not run where x is empty."""
    tensors = [tensor for tensor in given if tensor is not None]
    wants_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if wants_gradient or is_being_exported() or not given.x.numel():
        return False
    if torch.compiler.is_compiling():
        return even_if_compiled
    return all(map(has_memory, tensors)) and not (is_transformed() or needs_standard_operators(tensors))
