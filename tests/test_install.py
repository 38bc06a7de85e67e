"""The package runs from a wheel and from a git URL, away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

PROGRAM = """
import sys
sys.path.insert(0, sys.argv[1])
import halotile as ht
from halotile.runtime import nvrtc, sources
assert ht.__file__.startswith(sys.argv[1])
assert ht.depthwise_conv1d([[1.0, 2.0]], [[3.0, 4.0]]).item() == 11
conv = "halotile::Conv<float, float, float, false>"
kernel = sources.packaged_kernel("ops/depthwise/kernels/general.cuh", "general", conv, True, 128)
assert nvrtc.compile_source(kernel, ["-arch=sm_90"], "CUBIN")[0].code
assert ht.check.run_kernel("__global__ void f() { assert(0); }", "f", 1, 1).verdict == "faults"
"""


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def data_files(package):
    return {
        path.relative_to(package)
        for path in package.rglob("*")
        if path.is_file() and path.suffix not in (".pyc", ".so")
    }


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_copy_runs(tmp_path, source):
    pytest.importorskip("hatchling")
    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "hatch_build.py"):
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=project)
        (requirement,) = (project / "dist").glob("*.whl")
    else:
        run("git", "init", cwd=project)
        run("git", "add", ".", cwd=project)
        run(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@invalid",
            "commit",
            "-m",
            "Copy",
            cwd=project,
        )
        requirement = f"git+{project.as_uri()}"
    pip = (sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation")
    run(*pip, "--target", site, requirement, cwd=tmp_path)
    assert data_files(site / "halotile") == data_files(ROOT / "src" / "halotile")
    assert (site / "bin" / "halotile").exists()
    run(sys.executable, "-c", PROGRAM, site, cwd=tmp_path)
