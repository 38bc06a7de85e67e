"""A primitive as a custom call, which XLA makes on its own stream or thread, with its own scratch memory."""

import atexit
import contextlib
import contextvars
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from halotile.primitives import calls, xla_ffi
from halotile.primitives.binding import Bound, bind
from halotile.primitives.calls import Request
from halotile.runtime import threads
from halotile.runtime.view import CPU, VECTOR_BYTES, Spec

_TARGET = "halotile"


class _Site:
    """One custom call. Its arrays are row-major, and it is planned for each device and alignment."""

    def __init__(self, request: Request, specs: Sequence[Spec | None]) -> None:
        self.request, self.specs = request, specs
        self.is_read = [
            name not in request.primitive.templates
            for name, spec in zip(request.primitive.inputs, specs, strict=True)
            if spec
        ]
        self.bound = functools.cache(self._bind)

    def _bind(self, ordinal: int, phases: tuple[int, ...]) -> Bound:
        own = iter(phases)
        forms = [spec and spec.dense(ordinal)._replace(misalignment=next(own, 0)) for spec in self.specs]
        # In an empty context, since the compiled code may run long after any ht.emulate() has ended.
        return contextvars.Context().run(
            bind, self.request.primitive, self.request.options, (*forms, None), True
        )

    def run(self, invocation: xla_ffi.Invocation, scratch: int) -> None:
        given = iter(invocation.arguments)
        addresses = [next(given) if is_read else 0 for is_read in self.is_read]
        phases = tuple([address % VECTOR_BYTES for address in addresses])
        bound = self.bound(
            CPU if invocation.ordinal is None else invocation.ordinal, phases if any(phases) else ()
        )
        if bound.plan.scratch > scratch:
            raise RuntimeError(
                "this GPU or alignment needs more scratch memory than the call was compiled with"
            )
        addresses += invocation.results[: len(bound.new_results) + bool(bound.plan.scratch)]
        for observe in calls.OBSERVERS:
            observe(bound)
        if invocation.ordinal is None:
            threads.run_holding(self, bound.start, addresses)
        else:
            bound.start(addresses, invocation.stream)


_SITES: list[tuple[_Site, int]] = []  # With the bytes of scratch memory. A custom call holds its number here.
_NUMBERS: dict[Any, int] = {}


def _run(invocation: xla_ffi.Invocation) -> None:
    site, scratch = _SITES[invocation.number]
    site.run(invocation, scratch)


@functools.cache
def _register(platform: str) -> Any:
    function = xla_ffi.handler(_run, is_gpu=platform != "cpu")
    jax.ffi.register_ffi_target(
        _TARGET, jax.ffi.pycapsule(function), platform={"cuda": "CUDA"}.get(platform, platform)
    )
    return function


def custom_call(
    platform: str,
    request: Request,
    specs: Sequence[Spec | None],
    arrays: Sequence[Any],
    results: Sequence[Any],
) -> Any:
    """``arrays`` are the inputs that are present. It plans and compiles now, so that errors come now."""
    _register(platform)
    key = platform, request, tuple(specs)
    if key not in _NUMBERS:
        site = _Site(request, specs)
        ordinal = CPU if platform == "cpu" else jax.local_devices(backend="gpu")[0].local_hardware_id
        _SITES.append(entry := (site, site.bound(ordinal, ()).plan.scratch))
        _NUMBERS[key] = _SITES.index(entry)
    site, scratch = _SITES[_NUMBERS[key]]
    # In rows, since with 64-bit types off no axis may reach 2^31.
    room = [jax.ShapeDtypeStruct((-(-scratch // 256), 256), np.uint8)] if scratch else []
    read = itertools.compress(arrays, site.is_read)
    return jax.ffi.ffi_call(_TARGET, [*results, *room])(*read, number=np.int64(_NUMBERS[key]))[: len(results)]


@atexit.register
def _wait_for_calls() -> None:
    """One that is still queued would call into a Python that has shut down."""
    for array in jax.live_arrays() if _SITES else ():
        with contextlib.suppress(RuntimeError):
            array.block_until_ready()
