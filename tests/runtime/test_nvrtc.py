"""NVRTC is paired with its own headers, and says what to do about a GPU that it doesn't know."""

import pytest
from cuda import pathfinder

import halotile as ht
from halotile.runtime import nvrtc
from halotile.runtime.sources import KernelSource

SOURCE = KernelSource("nothing.cu", "__global__ void nothing() {}", "nothing")


def headers(folder, version):
    folder.mkdir(parents=True)
    (folder / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
    return str(folder)


def test_headers_have_the_version_of_the_loaded_library(tmp_path, monkeypatch):
    """Both CUDA 12's wheels and CUDA 13's are installed, as beside torch 2.10, and a toolkit too."""
    wheels = tmp_path / "nvidia"
    of_12, of_13 = headers(wheels / "cuda_runtime/include", 12080), headers(wheels / "cu13/include", 13010)
    of_toolkit = headers(tmp_path / "toolkit/include", 12090)
    monkeypatch.setattr(pathfinder, "find_nvidia_header_directory", lambda name: of_toolkit)
    library_12, library_13 = wheels / "cuda_nvrtc/lib/libnvrtc.so.12", wheels / "cu13/lib/libnvrtc.so.13"

    assert nvrtc.matching_headers(library_12, (12, 8)) == of_12
    assert nvrtc.matching_headers(library_13, (13, 1)) == of_13
    assert nvrtc.matching_headers(library_12, (12, 9)) == of_toolkit
    with pytest.raises(ht.UnavailableError, match=r"nvidia-cuda-runtime==13\.0\.\*"):
        nvrtc.matching_headers(library_13, (13, 0))
    with pytest.raises(ht.UnavailableError, match=r"nvidia-cuda-runtime-cu12==12\.6\.\*"):
        nvrtc.matching_headers(library_12, (12, 6))


@pytest.mark.parametrize(
    ("arch", "advice"),
    [("sm_990", "newer NVRTC"), ("compute_990", "newer NVRTC"), ("sm_30", "sm_80 or later")],
)
def test_an_unknown_architecture_gets_advice(arch, advice):
    with pytest.raises(ht.UnavailableError, match=advice):
        nvrtc.compile_cached(SOURCE, arch)
