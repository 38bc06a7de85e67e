"""Checking a host function that launches kernels."""

import subprocess
from collections.abc import Iterable, Sequence
from typing import Any

from halotile.check.compiling import nvcc, pasted
from halotile.check.compiling.source import Defines, Options, PathLike, source_of
from halotile.check.host import build, server
from halotile.check.host.tensors import FunctionCall
from halotile.check.limits import DEFAULT_MEMORY, DEFAULT_TIMEOUT, Limits
from halotile.check.reporting.report import Report
from halotile.check.reporting.unwritten import Part
from halotile.check.session import Machine, Session
from halotile.errors import ArgumentTypeError, ArgumentValueError, UnjudgedError
from halotile.runtime.gpus import find_gpu

_REQUESTS = "arity argument describe assign result_value result_tensor result_group returned"


def run_function(
    source: PathLike,
    name: str,
    args: Sequence[Any] = (),
    *,
    gpu: str = "h100",
    timeout: float | None = DEFAULT_TIMEOUT,
    include_dirs: Iterable[PathLike] = (),
    defines: Defines = (),
    memory_limit: int | None = DEFAULT_MEMORY,
    progress: bool = True,
) -> Report:
    """Call a host function, and run the kernels that it launches on the CPU, with every check on.

    Host code runs natively, in a child process. The other arguments are those of ``run_kernel``.

    Args:
        source: CUDA text, or a ``pathlib.Path`` to it. ``torch/extension.h`` is a stand-in.
        name: The function, with any namespace and template arguments.
        args: Contiguous NumPy arrays or ``Output(array)`` for device pointers and tensors, which are changed
            in place; numbers; strings; lists of integers; ``None`` for a null pointer or an empty optional.

    Returns:
        A report whose ``result`` is what the function returned, with tensors as NumPy arrays.

    Raises:
        UnjudgedError: There is no verdict: a compile error, an exception, no launch, or a limit was passed.
    """
    limits, target = Limits(timeout, memory_limit, progress), find_gpu(gpu)
    pasted.check_name(name, "a function, such as 'solve'")
    if not isinstance(args, list | tuple):
        raise ArgumentTypeError(f"args is a {type(args).__name__}; pass a list")
    text, options = source_of(source, "source.cu"), Options.of(include_dirs, defines)
    if name.partition("<")[0].rpartition(":")[2] not in text.text and '#include "' not in text.text:
        raise ArgumentValueError(f"name={name!r} does not occur in the source")
    session = Session(Machine(target), limits)
    errors = bytearray()

    def keep_errors(data: bytes) -> None:
        errors[:] = (errors + data)[-2000:]

    # The user's own main(), if there is one, steps aside.
    prelude = (
        f"{nvcc.usual_includes(text.text)}{pasted.implied_lines(text.text)}#define main "
        "halotile_unused_main\n"
    )
    suffix = f"#undef main\n#include <halotile/call.h>\nint main() {{ halotile::call({name}); }}"
    try:
        with nvcc.workshop(target, options, limits) as shop:
            built = build.build(shop, [text], prelude, suffix)
            listeners = session.print, keep_errors
            with server.serving(shop, built, session, (), subprocess.DEVNULL, listeners) as running:
                call = FunctionCall(running.context, name, args)
                running.answer(call, _REQUESTS)
                code = running.run()
        if call.failure:
            raise UnjudgedError(f"{name} threw an exception: {call.failure}")
        if not call.has_returned and not session.has_errors:
            said = f", saying: {errors.decode(errors='replace').strip()}" if errors else ""
            raise UnjudgedError(f"{name} ended the process with code {code} and did not return{said}")
        if reason := server.verdict_reason(running, 0):
            raise UnjudgedError(reason)
    except UnjudgedError as error:
        if not session.has_errors:
            raise
        return session.report(str(error))

    if call.has_returned and not running.context.sticky:
        for array, buffer, offset in call.placed.values():
            session.inspect(
                Part(buffer, offset, array.values.nbytes, in_full=array.is_output), session.last_launch
            )
            if buffer.was_written:
                session.draw(buffer)
    return session.report(result=call.results[0] if call.results else None)
