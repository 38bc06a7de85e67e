"""Compiling a kernel as people paste it, unoptimised: the optimiser erases the faults that we look for."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from halotile.check.compiling import caching, host_code, includes, nvcc, shared_types
from halotile.check.compiling.source import HEADERS, Compiled, Options, Source, remarks_in
from halotile.check.limits import Limits
from halotile.errors import ArgumentTypeError, ArgumentValueError, UnavailableError, UnjudgedError
from halotile.runtime import nvrtc, shelter
from halotile.runtime.gpus import Gpu
from halotile.runtime.sources import KernelSource

Result = TypeVar("Result")

_INCLUDE = r"#[ \t]*include[ \t]*"
_TORCH_INCLUDE = re.compile(rf'{_INCLUDE}[<"]((?:torch|ATen|c10|THC|pybind11)/[\w/.]+)[>"]')
_HOST_INCLUDE = re.compile(
    rf'{_INCLUDE}[<"](cublas|cudnn|cufft|cusolver|cusparse|nccl|mpi\b|Python\b)\w*\.h[>"]'
)
_STANDARD_INCLUDE = re.compile(rf"{_INCLUDE}<\w+>")
USES_TORCH = re.compile(rf"\b(torch|at|c10)::|{_TORCH_INCLUDE.pattern}")
_TORCH_DEFINES = tuple(
    f"__CUDA_NO_{what}__"
    for what in ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
)
_FOR_CUPY = re.compile(r'extern\s*"C"|#\s*include\s*[<"]cupy/')
_PRELUDE = "halotile_prelude.h"
_TYPEDEFS = {
    "uint": "unsigned", "ushort": "unsigned short", "ulong": "unsigned long", "uchar": "unsigned char",
    "int8_t": "signed char", "int16_t": "short", "int32_t": "int", "int64_t": "long", "intptr_t": "long",
    "uint8_t": "unsigned char", "uint16_t": "unsigned short", "uint32_t": "unsigned",
    "uint64_t": "unsigned long", "uintptr_t": "unsigned long",
}  # fmt: skip
# Each costs up to seconds, so it is included only where the text asks for it.
_IMPLIED = {
    r"\b(__)?half2?\b|__(\w*2half|half2?2|h2?(add|mul|fma|sub))": "#include <cuda_fp16.h>",
    r"bfloat16": "#include <cuda_bf16.h>",
    r"\bcurand(State|_init|_normal|_uniform)": "#include <curand_kernel.h>",
    r"\bcg::|\bcooperative_groups\b": "#include <cooperative_groups.h>",
    r"\A(?![\s\S]*namespace\s+cg\b)[\s\S]*\bcg::": "namespace cg = cooperative_groups;",
    r"\bcg::reduce\b": "#include <cooperative_groups/reduce.h>",
    nvcc.DOT_PRODUCTS: "#include <halotile/dot_products.h>",
    r"\b(torch|at|c10)::": "#include <torch/extension.h>",
    r"\b__pipeline_": "#include <cuda_pipeline_primitives.h>",
}
# NVRTC has what kernels use of these built in.
_C_HEADERS = ("assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string")
_BUILT_IN = (
    *(form.format(name) for name in _C_HEADERS for form in ("{}.h", "c{}")),
    *("cuda.h", "cuda_runtime.h", "device_launch_parameters.h"),
)


def implied_lines(text: str) -> str:
    """The includes and type names that the text uses without declaring them."""
    code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL)
    code = re.sub(
        r"\b(int|unsigned|float|auto|size_t)\s+half\b[\s\S]*", lambda f: re.sub(r"\bhalf\b", "", f[0]), code
    )
    lines = [
        f"typedef {meaning} {name};"
        for name, meaning in _TYPEDEFS.items()
        if re.search(rf"\b{name}\b", code)
        and not re.search(rf"typedef[^;]*\b{name}\s*;|(using|define)\s+{name}\b", code)
    ]
    return "\n".join([*lines, *(line for pattern, line in _IMPLIED.items() if re.search(pattern, code)), ""])


def check_name(name: object, what: str) -> None:
    """It goes into generated source, so it must be a name and nothing more."""
    if not isinstance(name, str):
        raise ArgumentTypeError(f"name={name!r} must be a string")
    if not re.fullmatch(r"[\w:]+(<[\w :,<>*&+\-()]*>)?", name):
        raise ArgumentValueError(f"name={name!r} must name {what}")


def as_torch_would(
    compile_with: Callable[[Options], Result], options: Options, sources: Sequence[Source]
) -> Result:
    """torch's build turns halves' operators and conversions off. Some code needs that, and some undoes it."""
    try:
        return compile_with(options)
    except UnjudgedError as error:
        is_extension = any(USES_TORCH.search(source.text) for source in sources)
        if is_extension and re.search(r"error: .*(\n.*)?(\n.*)?(__half|__nv_bfloat16)", str(error)):
            with contextlib.suppress(UnjudgedError):
                return compile_with(options._replace(defines=(*_TORCH_DEFINES, *options.defines)))
        raise


def compile_kernel(source: Source, name: str, gpu: Gpu, options: Options, limits: Limits) -> Compiled:
    """NVRTC is quick and needs no toolkit. nvcc also takes the standard library, and host code."""
    check_name(name, "a kernel, such as 'add' or 'add<float, 4>'")

    def with_nvcc(text: str) -> Compiled:
        def compile_with(chosen: Options) -> Compiled:
            return nvcc.compile_kernel(
                source._replace(text=text), implied_lines(text), name, gpu, chosen, limits
            )

        return dataclasses.replace(
            as_torch_would(compile_with, options, [source]), texts={source.name: source.text}
        )

    is_extension = bool(USES_TORCH.search(source.text))
    quick = _STANDARD_INCLUDE.sub("", _kernels_only(source, options)) if is_extension else source.text
    try:
        compiled = _with_nvrtc(source._replace(text=quick), name, gpu, options, limits)
        return dataclasses.replace(compiled, texts={source.name: source.text})
    except nvrtc.CompileError as error:
        log = error.log
    if "__nv_name_map" in log and not re.search(
        r"^(?!__nv_name_map).*\(\d+\): (catastrophic )?error", log, re.MULTILINE
    ):
        kernels = re.findall(r"__global__[^;{]*?\b(?!__launch_bounds__)(\w+)\s*\(", source.text)
        raise ArgumentValueError(
            f"name={name!r} is not one kernel of the source, "
            f"which has {', '.join(dict.fromkeys(kernels)) or 'none'}; "
            "give a template's arguments, as in 'add<float>', and any namespace"
        )
    try:
        return with_nvcc(source.text)
    except UnavailableError:
        raise UnjudgedError(
            f"{source.name} does not compile (host code and the standard library need nvcc: "
            f"{nvcc.INSTALL_HINT}):\n{log}"
        ) from None
    except UnjudgedError:
        kernels_only = _kernels_only(source, options)
        if kernels_only == source.text:
            raise
    return with_nvcc(kernels_only)


def _kernels_only(source: Source, options: Options) -> str:
    headers = includes.reached_from(source, options.include_dirs, "").headers.values()
    text = _HOST_INCLUDE.sub("", host_code.without_host_code(source.text, headers))
    return _TORCH_INCLUDE.sub(lambda found: f"#include <{includes.standin_for(found[1]) or found[1]}>", text)


def toolkit_folders() -> tuple[str, ...]:
    """Only those of NVRTC's own toolkit. Where they lack a header, nvcc takes over with its own."""
    include = Path(nvrtc.compiler().include_dir)
    folders = [include, include / "cccl"]
    if include.parent.name == "cuda_runtime":  # CUDA 12's wheels have a folder each.
        folders += [include.parents[1] / wheel / "include" for wheel in ("cuda_cccl", "curand", "cuda_nvcc")]
    return tuple(str(folder) for folder in folders if folder.is_dir())


def _with_nvrtc(source: Source, name: str, gpu: Gpu, options: Options, limits: Limits) -> Compiled:
    toolkit = toolkit_folders()
    prelude = options.as_header + (HEADERS / "nvrtc_basics.h").read_text() + implied_lines(source.text)
    headers = ((_PRELUDE, prelude), *((header, "") for header in _BUILT_IN))
    folders = (*filter(None, [source.folder]), *options.include_dirs, *toolkit, HEADERS)
    flags = [f"--gpu-architecture={gpu.arch.replace('sm', 'compute')}", "--device-debug"]
    if options.is_optimised:  # A hit in the driver's cache would leave the log empty.
        flags = [f"--gpu-architecture={gpu.arch}", "--ptxas-options=-v", "--generate-line-info"]
        flags += ["--no-cache"] * (nvrtc.compiler().version >= (12, 9))
    flags += [
        "--std=c++17",
        "--diag-warn=175",
        f"--pre-include={_PRELUDE}",
        *(f"--include-path={folder}" for folder in folders),
    ]
    text = source.text.encode(errors="replace").decode()
    shown = os.path.basename(source.name).encode("ascii", "replace").decode().replace("?", "_")
    own_folders = [*filter(None, [source.folder]), os.getcwd(), *options.include_dirs]

    def compile_with(more_flags: list[str]) -> tuple[nvrtc.Binary, str]:
        def build(text: str) -> tuple[nvrtc.Binary, str]:
            kernel = KernelSource(shown, text, name, headers)
            return shelter.run(
                lambda: caching.compile_ptx(kernel, flags + more_flags, own_folders),
                lambda: limits.enforce("while compiling"),
            )

        if not options.is_optimised and (typed := shared_types.with_pointers(text)) != text:
            with contextlib.suppress(nvrtc.CompileError):
                return build(typed)
        return build(text)

    try:
        binary, log = compile_with([])
    except nvrtc.CompileError as error:
        if "-default-device" not in error.log or not _FOR_CUPY.search(text) or "<<<" in text:
            raise
        binary, log = compile_with(["-default-device"])  # CuPy takes a plain function for a __device__ one.
    aliases = dict.fromkeys((shown, os.path.abspath(shown)), source.name)
    compiled = Compiled(
        binary.code.decode(errors="replace"), binary.symbol, {source.name: source.text}, toolkit, aliases
    )
    return dataclasses.replace(compiled, remarks=remarks_in(log, compiled), log=log)
