"""Decoding: new tokens are filtered against a state of earlier ones, which is then moved on in place."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.depthwise.gated.primitives import check_gates
from halotile.ops.depthwise.options import Options, check_float, convolved, problem_of
from halotile.ops.depthwise.planning import located
from halotile.ops.depthwise.problem import Gates
from halotile.ops.depthwise.serving import cpu_decoding, gpu_decoding
from halotile.ops.depthwise.serving.job import DECODING_ARRAYS, Decoding
from halotile.primitives.primitive import Forms, Primitive, Specs
from halotile.runtime.dtypes import INT32, INT64
from halotile.runtime.plans import NULL, Plan, Pointer


class _Arrays(NamedTuple):
    """The inputs, or their specs or forms."""

    x: Any  # (B, D) or (B, D, T)
    weight: Any
    bias: Any
    cache_seqlens: Any  # (B,). It makes each state a ring.
    conv_state_indices: Any  # (B,) rows of the pool.
    conv_state: Any  # (rows, D, S)
    num_accepted_tokens: Any = None  # (B,). It makes the step speculative.
    input_gate: Any = None
    output_gate: Any = None
    residual: Any = None

    @property
    def gates(self) -> Gates:
        return Gates(self.input_gate, self.output_gate, self.residual)


class Update(Primitive[Options]):
    """The usual step. It leaves out the last inputs, since each costs a tiny call some time."""

    name = "update"
    inputs: Sequence[str] = _Arrays._fields[:6]
    optional = ("bias", "cache_seqlens", "conv_state_indices", "num_accepted_tokens", *Gates._fields)
    updated = ("conv_state",)
    plain_options = Options
    standard_module = "halotile.ops.depthwise.standard"

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        given = _Arrays(*inputs)
        x, state = given.x, given.conv_state
        tokens = x._replace(shape=(*x.shape, 1)) if len(x.shape) == 2 else x
        convolved(options, tokens, given.weight, given.bias)
        if len(given.weight.shape) != 2:
            raise ArgumentValueError(f"weight has shape {given.weight.shape}; it must be ({x.shape[1]}, K)")
        check_float("conv_state", state)
        rows = "rows" if given.conv_state_indices else x.shape[0]
        if len(state.shape) != 3 or state.shape[1] != x.shape[1] or rows not in ("rows", state.shape[0]):
            raise ArgumentValueError(
                f"conv_state has shape {state.shape}; it must be ({rows}, {x.shape[1]}, S)"
            )
        if state.shape[2] < (reach := options.window(given.weight.shape[1]).left):
            raise ArgumentValueError(f"conv_state holds {state.shape[2]} tokens; the filter needs {reach}")
        for name in ("cache_seqlens", "conv_state_indices", "num_accepted_tokens"):
            if (index := getattr(given, name)) and index.dtype not in (INT32, INT64):
                raise ArgumentTypeError(f"{name} has dtype {index.dtype}; convert it to int32")
            if index and index.shape != x.shape[:1]:
                raise ArgumentValueError(f"{name} has shape {index.shape}; it must be ({x.shape[0]},)")
        if given.num_accepted_tokens and given.cache_seqlens:
            raise ArgumentValueError("num_accepted_tokens can't be used with a ring; leave cache_seqlens out")
        if given.num_accepted_tokens and state.shape[2] < (needed := reach + tokens.shape[2] - 1):
            raise ArgumentValueError(
                f"conv_state holds {state.shape[2]} tokens; with num_accepted_tokens, the filter and "
                f"{tokens.shape[2]} new tokens need {needed}"
            )
        check_gates(given.gates, x, x)
        return [x]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        return [_Arrays(*inputs).x.memory_order]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        given, at = _Arrays(*inputs), {name: Pointer(n) for n, name in enumerate((*self.inputs, "y"))}
        x, y = map(_with_tokens, (given.x, *results))
        counts = "num_accepted_tokens" if given.num_accepted_tokens else "cache_seqlens"
        at |= {"counts": at[counts], "indices": at["conv_state_indices"], "state": at["conv_state"]}
        job = Decoding(
            problem_of(options, located(("x", "weight", "bias", "y"), (x, given.weight, given.bias, y))),
            Gates(*(form and _with_tokens(form) for form in given.gates)),
            counts=getattr(given, counts),
            indices=given.conv_state_indices,
            state=given.conv_state,
            is_speculative=bool(given.num_accepted_tokens),
            pointers=tuple(at.get(name, NULL) for name in DECODING_ARRAYS),
        )
        (gpu_decoding if plan.gpu else cpu_decoding).add_update(plan, job)


class FullUpdate(Update):
    """With gates, or speculative."""

    name, inputs = "full_update", _Arrays._fields
    standard_module = "halotile.ops.depthwise.serving.standard"


UPDATE, FULL_UPDATE = Update(), FullUpdate()


def _with_tokens(form: Any) -> Any:
    return form if len(form.shape) == 3 else form._replace(shape=(*form.shape, 1), strides=(*form.strides, 1))
