"""A Triton kernel as PTX, with no GPU, specialised for its arguments as a real launch would have it."""

import contextlib
import hashlib
import re
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import driver, jit

from halotile.check.compiling.source import Compiled
from halotile.check.elements import BYTE
from halotile.check.ptx.debug_info import Declared
from halotile.check.python import sources, triton_wording
from halotile.errors import ArgumentTypeError, UnjudgedError
from halotile.runtime.gpus import KNOWN_GPUS, Gpu

_LIBRARY_DIRS = (sources.folder_of(triton),)
# What the machine lacks, and Triton uses only from Hopper on.
_TOO_NEW = re.compile(
    r"\b(wgmma|tcgen05|tensormap|cp\.async\.bulk\.tensor|cp\.reduce\.async\.bulk\.tensor|setmaxnreg"
    r"|reqnctapercluster|explicitcluster|block_scale)\b"
)
_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(r"^\s*\.loc\b.*", re.MULTILINE)
_OLDER = (KNOWN_GPUS["a100"], KNOWN_GPUS["rtx4090"])  # The second has 8-bit floats.
_MOST_BUILDS = 64  # To keep in memory, for each kernel. Triton keeps the rest on disk.
_LOCK = threading.Lock()


class Build(NamedTuple):
    compiled: Compiled
    types: dict[str, Any]  # Triton's name for each argument's type. A tuple's is a tuple.
    threads: int
    shared: int  # Bytes.
    scratch: int  # Bytes of global memory for each program.
    note: str = ""  # How this differs from what the GPU that was asked for would run.


class _Source(triton.compiler.ASTSource):  # type: ignore[misc]
    def hash(self) -> str:
        """Triton's own key leaves out the file, so a copy would be reported under the first one's name."""
        return hashlib.sha256(f"{super().hash()} {self.fn.fn.__code__.co_filename!r}".encode()).hexdigest()


def compile_kernel(function: Any, values: dict[str, Any], options: dict[str, Any], gpu: Gpu) -> Build:
    """For an older GPU, if the machine lacks an instruction of the build for this one."""
    build = _compile(function, values, options, gpu)
    lacking = _TOO_NEW.search(build.compiled.ptx)
    if not lacking:
        return build
    failures = []
    for older in _OLDER:
        try:
            substitute = _compile(function, values, {**options, "num_ctas": 1}, older)
        except UnjudgedError as error:
            failures.append(error)
            continue
        note = (
            f"the build for the {gpu.name}, which uses {lacking[1]}; "
            f"{function.__name__} was compiled for an {older.name} instead"
        )
        # A launch that the GPU would refuse is still refused.
        shared = build.shared if build.shared > gpu.shared_per_block else substitute.shared
        return substitute._replace(shared=shared, note=note)
    raise UnjudgedError(
        f"for the {gpu.name}, {function.__name__} uses {lacking[1]}, which the checker lacks; "
        f"and for an {_OLDER[0].name}, {failures[0]}"
    )


def _compile(function: Any, values: dict[str, Any], options: dict[str, Any], gpu: Gpu) -> Build:
    target = GPUTarget("cuda", 10 * gpu.capability[0] + gpu.capability[1], 32)
    backend = triton.compiler.make_backend(target)
    # tl.device_assert is left out of any other build. Wrapping is judged where it reaches an address.
    options = {"debug": True, "sanitize_overflow": False, **options}
    # Triton 3.9 warns of a coming change unless this is given. That is for the user's own launches to hear.
    options.setdefault("enable_fp_fusion", triton.knobs.language.default_fp_fusion)
    bind = jit.create_function_from_signature(function.signature, function.params, backend)
    try:
        bound, specialisation, _ = bind(**values)
        parsed, types, constants, attributes = function._pack_args(
            backend, options, bound, specialisation, {}
        )
    except (TypeError, KeyError, ValueError, AssertionError, OverflowError) as error:
        raise ArgumentTypeError(f"Triton can't take the arguments of {function.__name__}: {error}") from error
    source = _Source(function, types, constants, attributes)
    builds = vars(function).setdefault("_halotile_builds", {})
    try:
        key = (source.hash(), str(types), str(constants), str(parsed), target.arch)
        if key not in builds:
            with _LOCK, _compiling_for(target):
                kernel = triton.compile(source, target, vars(parsed))
            if len(builds) >= _MOST_BUILDS:
                del builds[next(iter(builds))]
            builds[key] = _build_of(kernel, function, types)
    except Exception as error:  # Triton's own failures are of many classes.
        causes = [error.__cause__] if isinstance(error.__cause__, triton.TritonError) else []
        reason = "\n".join(map(str, [error, *causes]))
        raise UnjudgedError(f"Triton can't compile {function.__name__}:\n{reason}") from error
    return builds[key]  # type: ignore[no-any-return]


def _build_of(kernel: Any, function: Any, types: dict[str, Any]) -> Build:
    about = kernel.metadata
    # LLVM counts each line of a piece of inline assembly as a further line of the source.
    ptx = _INLINE_ASSEMBLY.sub(lambda found: _LOCATION.sub("", found[0]), kernel.asm["ptx"])
    texts = sources.texts_of(function.fn, ptx, _LIBRARY_DIRS)
    variables = {"global_smem": Declared(triton_wording.SHARED, BYTE)}
    compiled = Compiled(
        ptx, about.name, texts, _LIBRARY_DIRS, variables=variables, title=function.__name__, owns_shared=True
    )
    return Build(compiled, types, 32 * about.num_warps, about.shared, about.global_scratch_size)


@contextlib.contextmanager
def _compiling_for(target: Any) -> Iterator[None]:
    """A kernel may ask the driver which GPU it is compiled for."""
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.disable_line_info = False
        triton.knobs.compilation.store_binary_only = False
        if driver._active is not None:  # Other threads may be launching through it.
            yield
            return
        driver.set_active(SimpleNamespace(get_current_target=lambda: target))
        try:
            yield
        finally:
            driver.set_active(None)
