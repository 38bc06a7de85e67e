"""Compiling CUDA source with NVRTC, which needs no driver and no GPU."""

import ctypes
import dataclasses
import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from halotile.errors import DeviceError, UnavailableError
from halotile.runtime import cache, shelter
from halotile.runtime.sources import KernelSource

INSTALL_HINT = "install halotile with its extra [cu13], or [cu12] for a driver older than 580"

_TOOLKIT_HEADERS = ("cuda_fp16.h", "cuda_fp16.hpp", "cuda_bf16.h", "cuda_bf16.hpp")


class CompileError(DeviceError):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(f"{message}\n{log}".rstrip())
        self.log = log


@dataclass(frozen=True)
class Compiler:
    api: Any
    version: tuple[int, int]
    library: str
    include_dir: str
    fingerprint: tuple[object, ...]


class Binary(NamedTuple):
    symbol: str
    code: bytes


@functools.cache
def compiler() -> Compiler:
    return shelter.run_alone(_find_compiler)


def _find_compiler() -> Compiler:
    if sys.platform == "darwin":
        raise UnavailableError("macOS has no CUDA compiler, so only halotile's CPU paths work there")
    try:
        from cuda import bindings, pathfinder
        from cuda.bindings import nvrtc

        if bindings.__version__.startswith("12."):
            _load_cuda_12_wheel()
        _, major, minor = nvrtc.nvrtcVersion()
        library = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except (ImportError, OSError, RuntimeError) as error:
        raise UnavailableError(f"the CUDA compiler NVRTC is missing: {INSTALL_HINT}") from error
    include_dir = matching_headers(Path(library), (major, minor))
    # NVRTC doesn't tell its patch level; the size of the library stands in for it.
    headers = b"".join(Path(include_dir, name).read_bytes() for name in _TOOLKIT_HEADERS)
    fingerprint = (major, minor, os.path.getsize(library), hashlib.sha256(headers).hexdigest())
    return Compiler(nvrtc, (major, minor), library, include_dir, fingerprint)


def _load_cuda_12_wheel() -> None:
    """The extra [check] adds CUDA 13's NVRTC, which would be found first and needs a newer driver."""
    for folder in sys.path:
        if (library := Path(folder, "nvidia/cuda_nvrtc/lib/libnvrtc.so.12")).is_file():
            ctypes.CDLL(str(library.absolute()))
            return


def matching_headers(library: Path, version: tuple[int, int]) -> str:
    """The folder of CUDA headers with this NVRTC's version. torch may have loaded any of several NVRTCs."""
    for folder in _header_folders(library):
        if _header_version(folder) == version:
            return str(folder)
    major, minor = version
    wheel = "nvidia-cuda-runtime-cu12" if major == 12 else "nvidia-cuda-runtime"
    raise UnavailableError(
        f"the CUDA headers for NVRTC {major}.{minor} ({library}) are missing: "
        f'pip install "{wheel}=={major}.{minor}.*"'
    )


def _header_folders(library: Path) -> Iterator[Path]:
    from cuda import pathfinder

    root = library.resolve().parent.parent
    yield root / "include"  # A toolkit, or CUDA 13's wheels.
    yield root.parent / "cuda_runtime" / "include"  # CUDA 12's wheels.
    if elsewhere := pathfinder.find_nvidia_header_directory("cudart"):
        yield Path(elsewhere)


def _header_version(folder: Path) -> tuple[int, int] | None:
    header = folder / "cuda_runtime_api.h"
    found = header.is_file() and re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header.read_bytes())
    return (int(found[1]) // 1000, int(found[1]) % 1000 // 10) if found else None  # 12080 is 12.8.


def shipped_options(source: KernelSource, arch: str) -> tuple[str, ...]:
    # With older compilers, a generic lambda needs -default-device.
    return (
        f"--gpu-architecture={arch}",
        "--std=c++17",
        "--generate-line-info",
        "-default-device",
        *source.options,
    )


def compile_cached(source: KernelSource, arch: str, output: Literal["CUBIN", "PTX"] = "CUBIN") -> Binary:
    """Optimised code for one exact architecture, through the disk cache."""
    options = shipped_options(source, arch)
    entries = source.unit or (source.entry,)
    whole = dataclasses.replace(source, entry=entries[0])

    def build() -> bytes:
        symbols, code, _ = shelter.run(lambda: _compile(whole, options, output))
        return " ".join(symbols).encode() + b"\0" + code

    symbols, _, code = cache.fetch((whole, options, output, compiler().fingerprint), build).partition(b"\0")
    return Binary(symbols.decode().split()[entries.index(source.entry)], code)


def compile_source(
    source: KernelSource, options: Sequence[str], output: Literal["CUBIN", "PTX"]
) -> tuple[Binary, str]:
    """The compiled code and the compiler's log."""
    symbols, code, log = _compile(source, options, output)
    return Binary(symbols[source.unit.index(source.entry) if source.unit else 0], code), log


def _compile(source: KernelSource, options: Sequence[str], output: str) -> tuple[list[str], bytes, str]:
    api, entries = compiler().api, [entry.encode() for entry in source.unit or [source.entry]]
    names = [name.encode() for name, _ in source.headers]
    texts = [text.encode() for _, text in source.headers]
    program = _result(
        api.nvrtcCreateProgram(source.text.encode(), source.file.encode(), len(names), texts, names)
    )
    try:
        for entry in entries:
            _result(api.nvrtcAddNameExpression(program, entry))
        flags = [os.fsencode(flag) for flag in (*options, f"--include-path={compiler().include_dir}")]
        (status,) = api.nvrtcCompileProgram(program, len(flags), flags)
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            _check_architecture(options)
            raise CompileError(f"NVRTC could not compile {source.entry} in {source.file}:", log)
        symbols = [_result(api.nvrtcGetLoweredName(program, entry)).decode() for entry in entries]
        return symbols, _fetch(program, output), log
    finally:
        api.nvrtcDestroyProgram(program)


def _check_architecture(options: Sequence[str]) -> None:
    """Raise advice, in place of the compiler's complaint about an option, for a GPU that it doesn't know."""
    asked = re.search(r"-arch(?:itecture)?=(?:sm|compute)_(\d+)", " ".join(options))
    known = _result(compiler().api.nvrtcGetSupportedArchs())
    if not asked or int(asked[1]) in known:
        return
    major, minor = compiler().version
    advice = (
        "halotile needs a GPU with sm_80 or later"
        if int(asked[1]) < min(known)
        else "install halotile's extra [cu13] with pip's --upgrade --upgrade-strategy eager, "
        "for a newer NVRTC. torch loads its own NVRTC, so it needs a build for that CUDA too"
    )
    raise UnavailableError(f"NVRTC {major}.{minor} can't compile for sm_{asked[1]}: {advice}")


def _fetch(program: object, what: str) -> bytes:
    api = compiler().api
    buffer = bytearray(_result(getattr(api, f"nvrtcGet{what}Size")(program)))
    _result(getattr(api, f"nvrtcGet{what}")(program, buffer))
    return bytes(buffer)


def _result(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise DeviceError(f"NVRTC failed with {returned[0].name}")
    return returned[-1]
