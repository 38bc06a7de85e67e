"""Compare the checker's counts of sectors and of shared-memory passes with Nsight Compute's.

The kernels of nsight_kernels.cu are compiled once, optimised, and both sides get that PTX.
Without --record, Nsight Compute's side is read from the last record, and no GPU is needed.
"""

import argparse
import csv
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import halotile as ht
from halotile.check.compiling import nvcc

SOURCE = Path(__file__).with_name("nsight_kernels.cu")
RECORD = Path(__file__).with_name("nsight_h100.json")
BLOCKS, THREADS, FLOATS = 2, 256, 1 << 16
# The Source page's columns. The total of the hardware's counters also has barriers and shuffles.
METRICS = ("memory_l2_theoretical_sectors_global", "memory_l1_wavefronts_shared")


class Counts(NamedTuple):
    sectors: int
    passes: int


def kernel_names() -> list[str]:
    return re.findall(r"^KERNEL\((\w+)\)", SOURCE.read_text(), re.MULTILINE)


def compile_kernels(folder: Path, compiler: str) -> Path:
    ptx = folder / "kernels.ptx"
    subprocess.run([compiler, "-O3", "-std=c++17", "-arch=sm_90", "-ptx", SOURCE, "-o", ptx], check=True)
    return ptx


def count_on_cpu(ptx: Path, name: str) -> Counts:
    x, y = np.zeros((2, FLOATS), np.float32)
    (profile,) = ht.check.run_kernel(ptx, name, BLOCKS, THREADS, [x, y], costs=True).profiles
    return Counts(profile.sectors, profile.passes)


def launch_all(cubin: Path) -> None:
    """This is the process that Nsight Compute watches."""
    import cupy

    module = cupy.RawModule(path=str(cubin))
    x, y = (cupy.asarray(np.zeros(FLOATS, np.float32)) for _ in "xy")
    for name in kernel_names():
        module.get_function(name)((BLOCKS,), (THREADS,), (x, y))
    cupy.cuda.Device().synchronize()


def count_on_gpu(ptx: Path, compiler: str) -> dict[str, Counts]:
    cubin, log = ptx.with_suffix(".cubin"), ptx.with_suffix(".csv")
    subprocess.run([compiler, "-arch=sm_90", "-cubin", ptx, "-o", cubin], check=True)
    options = ["--clock-control", "none", "--cache-control", "none", "--print-units", "base"]
    options += ["--csv", "--page", "raw", "--log-file", str(log), "--metrics", ",".join(METRICS)]
    subprocess.run(["ncu", *options, sys.executable, __file__, "--launch", cubin], check=True)
    return counts_in(log.read_text())


def counts_in(log: str) -> dict[str, Counts]:
    rows = csv.DictReader(line for line in log.splitlines() if line.startswith('"'))
    # The first row holds the units, and names no kernel.
    return {
        row["Kernel Name"]: Counts(*(int(row[metric].replace(",", "")) for metric in METRICS))
        for row in rows
        if row["Kernel Name"]
    }


def read_record() -> dict[str, Counts]:
    return {name: Counts(*counts) for name, counts in json.loads(RECORD.read_text()).items()}


def compare(ptx: Path) -> None:
    recorded = read_record()
    print(f"{'':32}{'sectors':>16}{'passes':>16}\n{'kernel':32}" + f"{'ours':>8}{'ncu':>8}" * 2)
    agreeing = 0
    for name, theirs in recorded.items():
        ours = count_on_cpu(ptx, name)
        agreeing += ours == theirs
        columns = f"{ours.sectors:8}{theirs.sectors:8}{ours.passes:8}{theirs.passes:8}"
        print(f"{name:32}{columns}{'' if ours == theirs else '  differs'}")
    print(f"{agreeing} of {len(recorded)} kernels agree exactly.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="only run ncu, on an H100; needs CuPy")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the PTX and ncu's table here")
    parser.add_argument("--launch", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.launch:
        launch_all(arguments.launch)
        return
    # The one on PATH comes with ncu, and suits the driver.
    compiler = shutil.which("nvcc") or str(nvcc.toolkit().nvcc)
    with tempfile.TemporaryDirectory() as scratch:
        ptx = compile_kernels(arguments.keep or Path(scratch), compiler)
        if arguments.record:
            lines = [f' "{name}": {list(counts)}' for name, counts in count_on_gpu(ptx, compiler).items()]
            RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        else:
            compare(ptx)


if __name__ == "__main__":
    main()
