"""Decoding: new tokens are filtered against a state of earlier ones, which is then moved on in place."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.depthwise import cpu_terms
from halotile.ops.depthwise.arguments import FOLDER, conv_type, geometry
from halotile.ops.depthwise.options import Options, check_float, convolved, problem_of
from halotile.ops.depthwise.planning import located
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Places, Problem
from halotile.plan import grids
from halotile.primitives.primitive import Forms, Primitive, Specs
from halotile.runtime.device import Launch
from halotile.runtime.dtypes import INT32, INT64, decode, encode
from halotile.runtime.plans import Candidate, HostWork, Plan, Pointer
from halotile.runtime.sources import packaged_kernel
from halotile.runtime.structs import Struct
from halotile.runtime.view import CPU, VECTOR_BYTES, ArrayView, Form, view_of

_FILE = f"{FOLDER}/update.cuh"
_POOL = Struct(_FILE, "Pool")
_THREADS, _STEP_BYTES, _MAX_STEP_STATE = 128, 8, 8
_BYTES_PER_MICROSECOND, _UNPACKED_COPIES = 3e6, 3


class _Arrays(NamedTuple):
    """The inputs, or their specs or forms."""

    x: Any  # (B, D) or (B, D, T)
    weight: Any
    bias: Any
    cache_seqlens: Any  # (B,). It makes each state a ring.
    conv_state_indices: Any  # (B,) rows of the pool, of the same type.
    conv_state: Any  # (rows, D, S)


class Update(Primitive[Options]):
    name, inputs = "update", _Arrays._fields
    optional, updated = ("bias", "cache_seqlens", "conv_state_indices"), ("conv_state",)
    plain_options = Options
    standard_module = "halotile.ops.depthwise.standard"

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        given = _Arrays(*inputs)
        x, state = given.x, given.conv_state
        convolved(
            options, x._replace(shape=(*x.shape, 1)) if len(x.shape) == 2 else x, given.weight, given.bias
        )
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
        for name in ("cache_seqlens", "conv_state_indices"):
            if (index := getattr(given, name)) and index.dtype not in (INT32, INT64):
                raise ArgumentTypeError(f"{name} has dtype {index.dtype}; convert it to int32")
            if index and index.shape != x.shape[:1]:
                raise ArgumentValueError(f"{name} has shape {index.shape}; it must be ({x.shape[0]},)")
        return [x]

    def orders(self, options: Options, inputs: Forms, results: Specs) -> Sequence[Sequence[int] | None]:
        return [_Arrays(*inputs).x.memory_order]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        given, pointers = _Arrays(*inputs), list(map(Pointer, range(len(inputs) + 1)))
        x, y = (_with_tokens(form) for form in (given.x, *results))
        p = problem_of(options, located(("x", "weight", "bias", "y"), (x, given.weight, given.bias, y)))
        if not plan.gpu:
            plan.add(HostWork("NumPy: update", functools.partial(_update_on_cpu, p, given)), *pointers)
            return
        time = 2 * (x.size + x.shape[BATCH] * given.conv_state.size / max(given.conv_state.shape[BATCH], 1))
        time *= x.dtype.size / _BYTES_PER_MICROSECOND
        candidates = [
            Candidate("update", _UNPACKED_COPIES * time, lambda: plan.add(_launch(p, given, 0), *pointers))
        ]
        if width := 0 if given.cache_seqlens else _step_width(p, given.conv_state):
            candidates.append(Candidate("step", time, lambda: plan.add(_launch(p, given, width), *pointers)))
        plan.choose(candidates)


UPDATE = Update()


def _with_tokens(form: Any) -> Any:
    return form if len(form.shape) == 3 else form._replace(shape=(*form.shape, 1), strides=(*form.strides, 1))


def _step_width(p: Problem, state: Form) -> int:
    """The channels that a thread of the one-token kernel can take, or 0 if it can't serve."""
    width, length = max(_STEP_BYTES // p.x.dtype.size, 2), state.shape[POSITION]
    if (
        not (p.x.shape[POSITION] == p.dilation == 1 and 0 < length <= _MAX_STEP_STATE)
        or p.x.shape[CHANNEL] % width
    ):
        return 0
    # The state has adjacent channels, or else no gaps in a row, which then counts as one axis.
    flat = state._replace(shape=(state.shape[BATCH], 2), strides=(state.strides[BATCH], 1))
    forms = [p.x, p.y, flat if state.strides[1:] == (length, 1) else state]
    is_aligned = all(
        f.widest_access(CHANNEL, VECTOR_BYTES // f.dtype.size) * f.dtype.size == VECTOR_BYTES for f in forms
    )
    return width if is_aligned and p.weight.strides == (p.taps, 1) and not p.weight.misalignment else 0


def _launch(p: Problem, given: _Arrays, width: int) -> Launch:
    counts, indices, state = given.cache_seqlens, given.conv_state_indices, given.conv_state
    pool = _POOL(
        rows=state.shape[BATCH],
        length=state.shape[POSITION],
        row_step=state.strides[BATCH],
        channel_step=state.strides[CHANNEL],
        step=state.strides[POSITION],
        counts_step=counts.strides[0] if counts else 0,
        indices_step=indices.strides[0] if indices else 0,
    )
    types = (
        conv_type(p),
        state.dtype.cuda,
        *((form.dtype if form else INT32).cuda for form in (counts, indices)),
    )
    if width:
        tuning = p.taps, state.shape[POSITION], width, state.strides[CHANNEL] == 1
        source = packaged_kernel(_FILE, "step", *types, *tuning)
    else:
        source = packaged_kernel(_FILE, "update", *types)
    grid = grids.covering(p.x.shape[BATCH] * p.x.shape[CHANNEL] // (width or 1), _THREADS)
    return Launch(source, grid, (_THREADS, 1, 1), len(given) + 1, (geometry(p), pool))


def _update_on_cpu(p: Problem, given: _Arrays, addresses: Sequence[int], stream: int) -> None:
    forms = given._replace(x=p.x)
    x, _, _, counts, indices, state = (
        f and ArrayView(at, f).numpy() for f, at in zip(forms, addresses, strict=False)
    )
    rows = np.arange(len(x)) if indices is None else indices
    is_live, length, tokens = (rows >= 0) & (rows < len(state)), state.shape[POSITION], x.shape[POSITION]
    rows = rows[is_live, None]
    # A ring's oldest entry is the one that the next token will take.
    heads = np.zeros_like(rows) if counts is None else counts[is_live, None] % max(length, 1)
    slots = (heads + np.arange(length + tokens)) % max(length, 1)
    earlier = decode(state[rows, :, slots[:, :length]], given.conv_state.dtype)
    # float64 holds both types, so the state's old entries stay as they are.
    joined = np.concatenate([earlier, decode(x[is_live], p.x.dtype).swapaxes(1, 2)], axis=1, dtype=np.float64)
    with np.errstate(all="ignore"):
        reached = joined[:, length - p.left :].astype(p.sum_type.storage).swapaxes(1, 2)
        sums = np.empty((len(rows), x.shape[CHANNEL], tokens), p.x.dtype.storage)
        source, target = (
            view_of(a, a.ctypes.data, a.shape, [stride // a.itemsize for stride in a.strides], dtype, CPU)
            for a, dtype in ((reached, p.sum_type), (sums, p.x.dtype))
        )
        unpadded = Problem(
            source.form, p.weight, p.bias, target.form, p.window._replace(left=0), Places(), p.activation
        )
        cpu_terms.convolve(unpadded, Places(source.pointer, addresses[1], addresses[2], y=target.pointer))
        y = ArrayView(addresses[-1], p.y).numpy()
        y[~is_live], y[is_live] = 0, sums
        kept = slots[:, :length] if counts is None else slots[:, tokens:]
        state[rows, :, kept] = encode(joined[:, tokens:], given.conv_state.dtype)
