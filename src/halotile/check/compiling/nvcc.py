"""Running nvcc. It hands its arguments to a shell, so it only ever sees names that are made up here."""

import contextlib
import dataclasses
import functools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from halotile.check.compiling import processes
from halotile.check.compiling.source import HEADERS, Compiled, Options, Source, remarks_in
from halotile.check.limits import Limits
from halotile.errors import UnavailableError, UnjudgedError
from halotile.runtime.gpus import Gpu

INSTALL_HINT = "install halotile with its extra [check], or put nvcc on PATH"
DOT_PRODUCTS = r"\b__dp[24]a"
_ENTRY = "halotile_entry"
_MAX_LOG_LINES = 30
# What pasted code takes for granted.
_USUAL_HEADERS = ("cassert", "cfloat", "climits", "cmath", "cstdint", "cstdio")
# The stand-in for torch/extension.h serves for all of these.
_TORCH_HEADERS = (
    *(f"torch/{name}.h" for name in ("all", "library", "python", "script", "torch", "types")),
    *(
        f"ATen/{name}.h"
        for name in ("ATen", "AccumulateType", "Dispatch", "OpMathType", "Tensor", "ceil_div")
    ),
    *(f"ATen/cuda/{name}.h" for name in ("CUDAContext", "Exceptions")),
    *(f"c10/cuda/{name}.h" for name in ("CUDAException", "CUDAGuard", "CUDAStream")),
    *(f"c10/util/{name}.h" for name in ("BFloat16", "Exception", "Half", "Optional")),
    *("ATen/cuda/Atomic.cuh", "THC/THCAtomics.cuh", "pybind11/pybind11.h"),
)


class Toolkit(NamedTuple):
    nvcc: Path
    root: Path


@functools.cache
def toolkit() -> Toolkit:
    """The wheel's, which matches the wheel's headers, or else the one on PATH."""
    in_wheels = (Path(folder or ".", "nvidia/cu13/bin/nvcc") for folder in sys.path)
    found = next((path for path in in_wheels if path.is_file()), None) or shutil.which("nvcc")
    if not found:
        raise UnavailableError(f"nvcc is missing: {INSTALL_HINT}")
    return Toolkit(Path(found).absolute(), Path(found).resolve().parent.parent)


class Workshop:
    """A temporary folder with copies of the sources, and links to the folders that they include from."""

    def __init__(self, folder: Path, gpu: Gpu, options: Options, limits: Limits) -> None:
        self.folder, self.limits = folder, limits
        self._target = ["-G", f"-arch={gpu.arch.replace('sm', 'compute')}"]
        if options.is_optimised:
            self._target = [f"-arch={gpu.arch}", "-Xptxas=-v"]
        self._texts: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        self._includes = [self._link(path) for path in options.include_dirs]
        self._local_includes: dict[str, list[str]] = {}
        (folder / "defines.h").write_text(options.as_header, "utf-8", "surrogateescape")
        (folder / "ours").symlink_to(HEADERS)
        # nvcc spells its tools and headers from the path that it was started by.
        installed = toolkit().nvcc.parent.parent
        (folder / "toolkit").symlink_to(installed)
        self.compiler = str(folder / "toolkit" / toolkit().nvcc.relative_to(installed))
        for header in _TORCH_HEADERS:
            (folder / "forwards" / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / "forwards" / header).write_text("#include <torch/extension.h>\n")

    def _alias(self, name: str, real: str) -> str:
        self._aliases |= dict.fromkeys((name, str(self.folder / name)), real)
        return name

    def _link(self, real: str) -> str:
        name = f"folder{len(self._aliases)}"
        (self.folder / name).symlink_to(real)
        return self._alias(name, real)

    def add(self, source: Source, suffix: str = "", extension: str = ".cu") -> str:
        """Returns the copy's name. ``suffix`` is code of ours that follows the user's."""
        name = self._alias(f"source{len(self._texts)}{extension}", source.name)
        self._texts[source.name] = source.text
        self._local_includes[name] = [self._link(source.folder)] if source.folder else []
        ours = f'\n#line 1 "ours/generated.h"\n{suffix}\n' if suffix else "\n"
        (self.folder / name).write_text(source.text + ours, "utf-8", "surrogateescape")
        return name

    def compiled(self, ptx: str = "", log: str = "") -> Compiled:
        libraries = (str(toolkit().root), str(self.folder))
        plain = Compiled(ptx, "", self._texts, libraries, self._aliases)
        return dataclasses.replace(plain, remarks=remarks_in(log, plain))

    def run(self, command: Sequence[str | Path], doing: str = "while compiling") -> tuple[int, str]:
        environment = {**os.environ, "TMPDIR": str(self.folder), "LC_ALL": "C"}
        return processes.run(command, self.limits, doing, cwd=self.folder, env=environment)

    def nvcc(self, name: str, arguments: Sequence[str], prelude: str = "") -> str:
        """Compile one copy. Returns the log."""
        (self.folder / "prelude.h").write_text(prelude)
        folders = [*self._local_includes[name], "ours", "forwards", *self._includes]
        command = [self.compiler, name, *self._target]
        command += ["-std=c++17"] * (not name.endswith(".c"))
        command += ["--expt-relaxed-constexpr", "--extended-lambda", "-diag-warn=175"]
        command += [*(f"-I{folder}" for folder in folders), "-include", "defines.h", "-include", "prelude.h"]
        command += arguments
        code, log = self.run(command)
        if code and re.search(
            r"\b(concept|requires|consteval|constinit)\b|<(span|ranges|concepts|bit)>", log
        ):
            code, log = self.run([part.replace("c++17", "c++20") for part in command])
        if code:
            raise UnjudgedError(self.explain(f"{self._aliases[name]} does not compile", log))
        return log

    def explain(self, summary: str, log: str) -> str:
        """With the user's own file names."""
        known = sorted(self._aliases, key=len, reverse=True)
        log = re.sub(
            "|".join(rf"{re.escape(name)}\b" for name in known), lambda found: self._aliases[found[0]], log
        )
        if missing := re.search(r"fatal error: (\S+): No such file", log):
            return (
                f"{summary}: the header {missing[1]} is missing. If it is yours, name its folder with -I or "
                "include_dirs. The checker has CUB, Thrust and cuRAND's device header, but no cuBLAS, cuDNN "
                "or cuFFT; replace such calls, or check the kernels alone with ht.check.run_kernel"
            )
        if unknown := re.search(
            r'generated\.h\(\d+\): error: (identifier|no instance of function template) "([\w:]+)"', log
        ):
            if unknown[1] == "identifier":
                return f"the source has no function {unknown[2]}; check the name and its namespace"
            return "the name is not one function; give a template's arguments, or rename an overload"
        if re.search(
            r'error: (namespace "(torch|at|c10)\S*"|class "(at|c10)::.*") has no member|are: .*at::Tensor',
            log,
        ):
            summary += " with the stand-in for torch, which has no arithmetic and only part of the API"
        lines = [line for line in log.splitlines() if line.strip()]
        first = next((n for n, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
        return f"{summary}; fix the first error and check again:\n" + "\n".join(
            lines[first : first + _MAX_LOG_LINES]
        )


def _plain_temporary_folder() -> str:
    """nvcc puts its sources' real paths on command lines, where $(...) would run and a comma would split."""
    for folder in map(os.path.realpath, (tempfile.gettempdir(), "/tmp", "/var/tmp")):
        if re.fullmatch(r"[\w/.+-]+", folder, re.ASCII) and os.access(folder, os.W_OK | os.X_OK):
            return folder
    raise UnavailableError(
        "nvcc needs a temporary folder whose path has only letters, digits and / . _ + -; name one in TMPDIR"
    )


@contextlib.contextmanager
def workshop(gpu: Gpu, options: Options, limits: Limits) -> Iterator[Workshop]:
    toolkit()
    with tempfile.TemporaryDirectory(prefix="halotile-", dir=_plain_temporary_folder()) as folder:
        yield Workshop(Path(folder), gpu, options, limits)


def usual_includes(text: str) -> str:
    headers = [*_USUAL_HEADERS, *["torch/extension.h"] * bool(re.search(r"\b(torch|at)::", text))]
    return "".join(f"#include <{header}>\n" for header in headers)


def compile_kernel(
    source: Source, prelude: str, name: str, gpu: Gpu, options: Options, limits: Limits
) -> Compiled:
    with workshop(gpu, options, limits) as shop:
        # The variable instantiates the kernel, and its initialiser spells the kernel's symbol.
        copy = shop.add(source, f"__device__ auto {_ENTRY} = {name};")
        log = shop.nvcc(copy, ["-ptx", "-o", "kernel.ptx"], usual_includes(source.text) + prelude)
        ptx = (shop.folder / "kernel.ptx").read_text("utf-8", "replace")
        if options.is_optimised:
            log = shop.nvcc(copy, ["-cubin", "-o", "kernel.cubin"], usual_includes(source.text) + prelude)
        entry = re.search(rf"\b{_ENTRY} = ([\w$]+)", ptx)
        return dataclasses.replace(shop.compiled(ptx, log), entry=entry[1] if entry else name, log=log)
