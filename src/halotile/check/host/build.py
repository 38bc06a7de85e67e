"""Compiling a user's files, and linking them to the stand-in."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from halotile.check.compiling import nvcc
from halotile.check.compiling.source import Source
from halotile.check.machine.native import host_compiler
from halotile.errors import UnavailableError, UnjudgedError
from halotile.runtime import cache

_STANDIN = Path(__file__).parent / "standin"
_LIBRARIES = {
    "cublas": "cuBLAS",
    "cudnn": "cuDNN",
    "cufft": "cuFFT",
    "curand": "cuRAND's host API",
    "cusolver": "cuSOLVER",
    "cusparse": "cuSPARSE",
    "nccl": "NCCL",
    "nvrtc": "NVRTC",
    "cu[A-Z]": "the CUDA driver API",
}
_UNSUPPORTED = """extern "C" long standin_ask(const char*, const char*, long, long, long, long);
#define MISSING(f) extern "C" long f() { return standin_ask("missing", #f, sizeof #f - 1, 0, 0, 0); }
"""


class Built(NamedTuple):
    executable: Path
    log: str


def build(shop: nvcc.Workshop, sources: Sequence[Source], prelude: str = "", suffix: str = "") -> Built:
    extensions = [os.path.splitext(source.name)[1] for source in sources]
    kinds = [{".c": ".c", ".cc": ".cpp", ".cpp": ".cpp", ".cxx": ".cpp"}.get(e, ".cu") for e in extensions]
    openmp = ["-fopenmp"] * any(re.search(r"#\s*pragma\s+omp|<omp\.h>", s.text) for s in sources)
    flags = ["-c", "-g", "--no-compress", *(f"-Xcompiler={flag}" for flag in openmp)]
    flags += ["-rdc=true"] * (kinds.count(".cu") > 1)
    if any(re.search(nvcc.DOT_PRODUCTS, source.text) for source in sources):
        prelude += "#ifdef __CUDACC__\n#include <halotile/dot_products.h>\n#endif\n"
    copies = [shop.add(source, suffix, kind) for source, kind in zip(sources, kinds, strict=True)]
    log = "".join(shop.nvcc(copy, [*flags, "-o", f"{copy}.o"], prelude) for copy in copies)
    (shop.folder / "standin.o").write_bytes(_compile_standin(shop))
    _link(shop, [*(f"{copy}.o" for copy in copies), "standin.o", *openmp])
    return Built(shop.folder / "program", log)


def _compile_standin(shop: nvcc.Workshop) -> bytes:
    toolkit = nvcc.toolkit()

    def compile_it() -> bytes:
        (shop.folder / "standin").mkdir()
        for path in _STANDIN.iterdir():  # Copies, since nvcc would follow a link to a source's real path.
            shutil.copyfile(path, shop.folder / "standin" / path.name)
        command = [shop.compiler, "-c", "-O1", "-std=c++17", "standin/runtime.cpp", "-o", "fresh.o"]
        code, log = shop.run(command)
        if code:
            raise UnavailableError(f"nvcc can't compile host code here; it needs a g++ that it knows:\n{log}")
        return (shop.folder / "fresh.o").read_bytes()

    texts = [path.read_bytes() for path in sorted(_STANDIN.iterdir())]
    return cache.fetch((texts, toolkit, toolkit.nvcc.stat().st_size, host_compiler()), compile_it)


def _link(shop: nvcc.Workshop, inputs: list[str]) -> None:
    # With fixed addresses, a frame is an address in the file.
    command = [*host_compiler(), *inputs, "-o", "program", "-no-pie", "-pthread", "-ldl"]
    code, log = shop.run(command, "while linking")
    undefined = _undefined(log)
    relocatable = [name for name in undefined if name.startswith("__cudaRegisterLinkedBinary")]
    # Headers mention far more of the runtime than programs use, so a gap matters only once it is called.
    missing = [name for name in undefined if re.fullmatch(r"cuda[A-Z]\w*", name)]
    if code and (relocatable or missing):
        (shop.folder / "missing.cpp").write_text(_UNSUPPORTED + "".join(f"MISSING({n})\n" for n in missing))
        aliases = [f"-Wl,--defsym={name}=standin_register_relocatable" for name in relocatable]
        code, log = shop.run([*command, "missing.cpp", *aliases], "while linking")
    if code:
        raise UnjudgedError(_link_failure(shop, log))


def _undefined(log: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"undefined reference to [`']([^']+)'", log)))


def _link_failure(shop: nvcc.Workshop, log: str) -> str:
    undefined = _undefined(log)
    if "main" in undefined:
        return (
            "there is no main(); add one, or call the code from Python with ht.check.run_function "
            "(a host function) or ht.check.run_kernel"
        )
    for prefix, library in _LIBRARIES.items():
        if used := [name for name in undefined if re.match(prefix, name)]:
            return (
                f"the program uses {library} ({used[0]}), which the checker lacks; replace those calls, "
                "or check the kernels alone with ht.check.run_kernel"
            )
    if undefined:
        return f"{', '.join(undefined[:5])} is used but not defined; name every source file of the program"
    return shop.explain("the program does not link", log)
