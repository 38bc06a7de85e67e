"""Standing in for causal-conv1d: its modules, `halotile run`, and transformers."""

import os
import signal
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest
import torch
from support.processes import run_python

import halotile as ht
from halotile.torch import call_counts, causal_conv1d_fn, causal_conv1d_update
from halotile.torch._drop_in import contents, extension, functions, hub_kernels, references
from halotile.torch._drop_in.startup import _halotile_finder as finder

RUN = [sys.executable, "-m", "halotile", "run", "--"]


def run(*command, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    return subprocess.run([*RUN, *command], capture_output=True, text=True, timeout=200, env=environment)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def random(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape) for shape in shapes]


def test_the_finder_offers_every_module():
    assert set(finder.PROVIDED) == set(contents.FUNCTIONS)


@pytest.mark.parametrize("release", ["1.0", "1.1", "1.2", "1.6"])
def test_each_releases_forward_and_backward(release):
    x, weight, bias, states, dout, dlast = random((2, 4, 6), (4, 4), (4,), (2, 4, 3), (2, 4, 6), (2, 4, 3))
    ids = torch.tensor([[0, 0, 1, 1, 1, 2]] * 2, dtype=torch.int32) if release == "1.1" else None
    has_states = release in ("1.2", "1.6")
    inputs = [t.requires_grad_() for t in (x, weight, bias, states)][: 3 + has_states]
    y, last = causal_conv1d_fn(x, weight, bias, ids, states if has_states else None, True, None, "silu")
    gradients = torch.autograd.grad((y, last), inputs, (dout, dlast * has_states))
    out, own_last, dx = torch.empty_like(y), torch.empty_like(last), torch.empty_like(x)
    forward, backward = extension.causal_conv1d_fwd, extension.causal_conv1d_bwd
    if release == "1.0":
        out, found = forward(x, weight, bias, True), backward(x, weight, bias, dout, dx, True)
    elif release == "1.1":
        out, found = forward(x, weight, bias, ids, True), backward(x, weight, bias, dout, ids, dx, True)
    elif release == "1.2":
        out = forward(x, weight, bias, None, states, own_last, True)
        found = backward(x, weight, bias, dout, None, states, dlast, dx, True, True)
    else:
        found = [dx, *map(torch.zeros_like, inputs[1:])]
        forward(x, weight, bias, None, states, out, own_last, True)
        backward(x, weight, bias, dout, None, states, dlast, *found, True)
    torch.testing.assert_close([out, *found], [y, *gradients])
    assert found[0] is dx
    assert not has_states or torch.equal(own_last, last)


@pytest.mark.parametrize("count", [5, 6, 7, 8])
def test_each_releases_update(count):
    x, state, weight, bias = random((2, 4, 1), (2, 4, 4), (4, 4), (4,))
    later = [torch.tensor([1, 6], dtype=torch.int32), torch.tensor([1, 0], dtype=torch.int32)][: count - 5]
    own, out = state.clone(), torch.empty_like(x)
    if count == 8:
        extension.causal_conv1d_update(x, own, weight, bias, out, True, *later)
    else:
        out = extension.causal_conv1d_update(x, own, weight, bias, True, *later)
    torch.testing.assert_close(
        (out, own), (causal_conv1d_update(x, state, weight, bias, "silu", *later), state)
    )


def test_the_extension_refuses_bad_arguments():
    x, weight = random((1, 4, 6), (4, 4))
    with pytest.raises(ht.ArgumentTypeError, match="takes 4 or 5 or 7 or 8 arguments, but got 2"):
        extension.causal_conv1d_fwd(x, weight)
    with pytest.raises(ht.ArgumentValueError, match="out has shape"):
        extension.causal_conv1d_fwd(x, weight, None, None, None, torch.empty(2, 4, 6), None, True)


@pytest.mark.parametrize(("length", "has_states"), [(6, True), (2, True), (2, False)])
def test_references_agree_and_run_no_kernel(length, has_states):
    x, weight, bias, states, pool = random((2, 4, length), (4, 4), (4,), (2, 4, 3), (2, 4, 7))
    states, counts = (states, torch.tensor([1, 9], dtype=torch.int32)) if has_states else (None, None)
    own, starts, before = pool.clone(), torch.tensor([0, 1, 1, length]), call_counts()
    found = [
        references.causal_conv1d_ref(x, weight, bias, states, True, None, "silu"),
        references.causal_conv1d_update_ref(x, own, weight, bias, "silu", counts),
        references.causal_conv1d_varlen_states_ref(x[0].T, starts, 3),
    ]
    assert call_counts() == before
    wanted = [
        causal_conv1d_fn(x, weight, bias, None, states, True, None, "silu"),
        causal_conv1d_update(x, pool, weight, bias, "silu", counts),
        functions.causal_conv1d_varlen_states(x[0].T, starts, 3),
    ]
    torch.testing.assert_close([*found, own], [*wanted, pool])


# The tables through which transformers 4.57 and 5.0 reach the Hub.
OLD_TRANSFORMERS = {
    "transformers/__init__.py": "",
    "transformers/integrations/hub_kernels.py": "_HUB_KERNEL_MAPPING, _KERNEL_MODULE_MAPPING = {'causal-conv1d': {}}, {}",
    "transformers/models/mamba/modeling_mamba.py": "_causal_conv1d_cache = None",
}
REAL_PACKAGE = {
    "causal_conv1d/__init__.py": "__version__ = '1.4.0'",
    "causal_conv1d-1.4.0.dist-info/METADATA": "Name: causal_conv1d\nVersion: 1.4.0",
    "causal_conv1d_cuda.py": "",
}


def test_install_as_causal_conv1d(tmp_path):
    write(tmp_path, OLD_TRANSFORMERS | REAL_PACKAGE)
    printed = run_python(f"""
        import importlib.metadata, importlib.util, sys, types
        sys.path.insert(0, {str(tmp_path)!r})
        import halotile as ht, halotile.torch
        from transformers.integrations import hub_kernels
        assert "causal_conv1d" not in sys.modules
        sys.modules["mamba_ssm.ops"] = client = types.ModuleType("mamba_ssm.ops")
        client.causal_conv1d_fn = None
        try:
            halotile.torch.install_as_causal_conv1d()
        except ht.UnavailableError as error:
            print(error)
        del sys.modules["mamba_ssm.ops"]
        halotile.torch.install_as_causal_conv1d()
        from transformers.models.mamba import modeling_mamba
        from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
        assert modeling_mamba._causal_conv1d_cache == (causal_conv1d_update, causal_conv1d_fn)
        assert hub_kernels._KERNEL_MODULE_MAPPING["causal-conv1d"] is sys.modules["causal_conv1d"]
        halotile.torch.install_as_causal_conv1d()
        from causal_conv1d.causal_conv1d_interface import causal_conv1d_ref, causal_conv1d_update_ref
        from causal_conv1d.causal_conv1d_varlen import causal_conv1d_varlen_states, causal_conv1d_varlen_states_ref
        from causal_conv1d.cpp_functions import causal_conv1d_bwd_function
        from causal_conv1d_cuda import causal_conv1d_fwd
        assert causal_conv1d_fn is halotile.torch.causal_conv1d_fn and importlib.util.find_spec("causal_conv1d")
        print(importlib.metadata.version("causal-conv1d"))
    """)
    assert printed.startswith("mamba_ssm.ops is already")
    assert printed.endswith("1.7.0+halotile")


JOB = """
    import importlib.metadata, importlib.util, multiprocessing, sys

    def work():
        import causal_conv1d_cuda, causal_conv1d
        print(causal_conv1d.causal_conv1d_fn.__module__, causal_conv1d_cuda.causal_conv1d_fwd.__name__)

    if __name__ == "__main__":
        import sitecustomize
        print(sitecustomize.OWNER, importlib.util.find_spec("causal_conv1d").origin)
        print(importlib.metadata.version("causal-conv1d"), {"halotile", "numpy", "torch"} & set(sys.modules), flush=True)
        multiprocessing.get_context("spawn").Process(target=work).start()
"""


def test_run_reaches_workers_and_costs_others_nothing(tmp_path):
    write(tmp_path, {**REAL_PACKAGE, "sitecustomize.py": "OWNER = 'user'", "job.py": JOB})
    done = run("sh", "-c", '"$0" "$1"; exit 1', sys.executable, tmp_path / "job.py", PYTHONPATH=tmp_path)
    lines = ["user halotile", "1.7.0+halotile set()", "halotile.torch._causal causal_conv1d_fwd"]
    assert (done.stdout.splitlines(), done.stderr, done.returncode) == (lines, "", 1)


def test_run_leaves_a_python_without_halotile_alone(tmp_path):
    write(tmp_path / "packages", {**REAL_PACKAGE, "torch/__init__.py": ""})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    script = "import causal_conv1d as c, importlib.metadata as m; print(c.__version__, m.version(c.__name__))"
    done = run(tmp_path / "bare/bin/python", "-c", script, PYTHONPATH=tmp_path / "packages")
    assert done.stdout == "1.4.0 1.4.0\n"
    assert done.stderr.count("lacks halotile") == 1


def test_run_passes_arguments_and_signals_through():
    arguments = ["--help", "--", "", "a b", "$HOME", "*", "007"]
    done = run("sh", "-c", 'printf "%s\\n" "$@"; kill -PIPE $$', "sh", *arguments)
    assert (done.stdout.splitlines(), done.returncode) == (arguments, -signal.SIGPIPE)


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ([], 2, "Missing argument"),
        (["no-such"], 127, "'no-such': command not found"),
        ([__file__], 126, "denied"),
    ],
)
def test_run_explains_a_bad_command(command, status, words):
    done = run(*command)
    assert done.returncode == status
    assert words in done.stderr


def test_hub_kernels_that_an_earlier_model_registered_are_dropped(monkeypatch):
    defaults = {"causal_conv1d_fn": {"cuda": "hub"}, "RMSNorm": {"cuda": "hub"}}
    registered, module = dict(defaults), types.ModuleType("hub_kernels")
    kernels = types.SimpleNamespace(_KERNEL_MAPPING=types.SimpleNamespace(get=lambda: registered))
    monkeypatch.setitem(sys.modules, "mock_kernels", kernels)
    module.register_kernel_mapping = types.SimpleNamespace(__module__="mock_kernels")
    module.get_kernel_mapping_transformers, module._KERNEL_MAPPING_CACHE = lambda: defaults, defaults
    hub_kernels.prefer_halotile(module)
    for mapping in (registered, module.get_kernel_mapping_transformers()):
        assert [name for name, devices in mapping.items() if devices] == ["RMSNorm"]


@pytest.mark.parametrize(
    ("how", "place"),
    [("run", "cpu"), *(pytest.param(how, "cuda", marks=pytest.mark.gpu) for how in ("install", "run"))],
)
def test_transformers_models_train_and_decode_the_same(how, place, tmp_path):
    pytest.importorskip("transformers")
    script = [sys.executable, Path(__file__).with_name("run_clients.py")]
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [*(RUN if name == "run" else []), *script, name, place, tmp_path / name], env=environment
        )
        for name in (how, "plain")
    ]
    assert [process.wait(300) for process in processes] == [0, 0]
    ours, plain = (torch.load(tmp_path / name) for name in (how, "plain"))
    for name, (results, counts) in ours.items():
        torch.testing.assert_close(results, plain[name][0], rtol=1e-3, atol=1e-3)
        assert counts.keys() == {"causal_conv1d_fn", "causal_conv1d_update", "backward"}
        assert not plain[name][1]
