"""Imports, threads, forks and missing parts."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import backends
from support.depthwise import assert_matches, operands
from support.processes import run_python

import halotile as ht
from halotile.ops.common.indexing import divisor
from halotile.runtime import cores, cuda, threads


def test_import_loads_no_heavy_package():
    loaded = run_python("import sys, halotile; print(*{name.split('.')[0] for name in sys.modules})").split()
    heavy = {
        "torch",
        "cupy",
        "jax",
        "sklearn",
        "scipy",
        "llvmlite",
        "islpy",
        "ml_dtypes",
        "matplotlib",
        "rich",
    }
    assert not heavy & set(loaded)


def test_without_the_cuda_extra_the_error_names_it():
    output = run_python("""
        import sys
        sys.modules["cuda"] = None
        import halotile as ht
        from halotile.runtime import cuda, nvrtc
        print(ht.depthwise_conv1d([[1.0, 2.0]], [[1.0, 1.0]]))
        for part in (cuda.driver, nvrtc.compiler):
            try:
                part()
            except ht.UnavailableError as error:
                print(error)
    """)
    assert output.startswith("[[3.]]")
    assert output.count("[cu13]") == 2


def test_without_a_driver_the_error_names_it():
    if backends.has_gpu():
        pytest.skip("a driver is present")
    with pytest.raises(ht.UnavailableError, match="install NVIDIA's driver"):
        cuda.get_device(0)


def test_a_forked_child_gets_its_own_threads():
    output = run_python("""
        import os, numpy as np, halotile as ht
        x, w = np.ones((8, 64, 4096), np.float32), np.ones((64, 3), np.float32)
        ht.depthwise_conv1d(x, w)
        if os.fork() == 0:
            os._exit(0 if (ht.depthwise_conv1d(x, w) == 3).all() else 1)
        print(os.wait()[1])
    """)
    assert output == "0"


def test_a_call_after_the_main_thread_has_returned():
    output = run_python("""
        import atexit, numpy as np, halotile as ht
        atexit.register(lambda: print(ht.depthwise_conv1d(np.ones((4, 64, 4096)), np.ones((64, 4))).min()))
    """)
    assert output == "4.0"


def test_threads_respect_the_affinity():
    code = "import os, halotile as ht; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert run_python(code + "; ht.set_num_threads(8); print(ht.get_num_threads())") == "1"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pods/one", {"pods/cpu.max": "50000 100000", "pods/one/cpu.max": "400000 100000"}, 1),
        ("0::/seen/from/the/host", {"cpu.max": "300000 100000"}, 3),
        ("3:memory:/x\n2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)  # fmt: skip
def test_a_containers_cpu_quota_is_read(tmp_path, groups, files, expected):
    for name, text in {"groups": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.quota(tmp_path / "groups", tmp_path) == expected


def test_threads_respect_the_quota(monkeypatch):
    monkeypatch.setattr(cores, "quota", lambda: 1)
    assert ht.get_num_threads() == 1


def test_a_cpu_with_no_extensions():
    """Conversions of float16 and roundings are then library calls, if they are left to LLVM."""
    run_python("""
        import types, numpy as np, halotile as ht
        from llvmlite import binding
        binding.get_host_cpu_name = lambda: "x86-64"
        binding.get_host_cpu_features = lambda: types.SimpleNamespace(flatten=lambda: "+sse2")
        every = np.arange(1 << 16, dtype="u2").view("f2")
        np.testing.assert_array_equal(ht.multiply(every, np.float32(1)), every.astype("f4"))
        wide = np.sort(every.astype("f4"))
        ties = wide[1:] / 2 + wide[:-1] / 2
        wide = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65519.99, 65520, 1e38]], dtype="f4")
        narrowed = ht.elementwise(lambda x: x.astype("float16"))(wide)
        assert ((narrowed.view("u2") == wide.astype("f2").view("u2")) | np.isnan(wide) & np.isnan(narrowed)).all()
        np.testing.assert_array_equal(ht.elementwise(lambda x: ht.te.floor(x) + ht.te.round(x))(wide), np.floor(wide) + np.rint(wide))
        assert (ht.depthwise_conv1d(np.ones((2, 64, 4096), "f2"), np.ones((64, 4), "f2")) == 4).all()
    """)


def test_one_thread_stays_on_the_caller_and_gives_the_same_bits():
    inputs = operands((4, 64, 3000), 5, "float32")
    parallel, seen = ht.depthwise_conv1d(*inputs), set()
    ht.set_num_threads(1)
    try:
        threads.parallel_for(100, lambda _: seen.add(threading.get_ident()))
        assert ht.depthwise_conv1d(*inputs).tobytes() == parallel.tobytes()
    finally:
        ht.set_num_threads(None)
    assert seen == {threading.get_ident()}


@pytest.mark.parametrize(("count", "kind"), [(0, ht.ArgumentValueError), (1.5, ht.ArgumentTypeError)])
def test_bad_thread_counts(count, kind):
    with pytest.raises(kind, match=f"count={count}"):
        ht.set_num_threads(count)


def test_a_failing_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.parallel_for(1000, lambda i: 1 / (i - 500))


def test_calls_from_several_threads():
    inputs = [operands((2, 64, 2000), 4, "float32", seed=seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        for arrays, result in zip(inputs, pool.map(lambda a: ht.depthwise_conv1d(*a), inputs), strict=True):
            assert_matches(result, *arrays)


def test_cpu_scratch_does_not_grow_with_the_input():
    x, weight = np.ones((8, 256, 8192), np.float16)[:, ::2], np.ones((128, 3), np.float32)
    tracemalloc.start()
    result = ht.depthwise_conv1d(x, weight, dilation=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + ht.get_num_threads() * 2_000_000


def test_divisor_constants_are_exact():
    rng = np.random.default_rng(0)
    for value in [1, 2, 3, 7, 641, 2**16, 2**31 - 1, *rng.integers(1, 2**31, 200).tolist()]:
        own, last = divisor(value), (2**31 - 1) // value * value
        for number in (0, value - 1, value, last - 1, last, 2**31 - 1):
            assert ((number * own.magic >> 32) + number) % 2**32 >> own.shift == number // value
