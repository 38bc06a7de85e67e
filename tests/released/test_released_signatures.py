"""The public names and parameters of the latest release keep working."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from released import compatibility, signatures

HERE = Path(__file__).parent
RELEASED = compatibility.parse((HERE / "signatures.json").read_text())


def test_released_signatures_hold():
    paths = [str(HERE.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-m", "released.signatures", "--everything"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    current = compatibility.parse(done.stdout)
    assert compatibility.breaks(RELEASED, current) == []
    # The listing itself must keep seeing every kind of name, or a new record would promise less.
    assert current.keys() >= {
        "halotile.signal.correlate",
        "halotile.RandomConv2d.from_weights",
        "halotile.RandomConv2d.seed",
        "halotile.check.Report.findings",
        "halotile.emulate().launches",
        "halotile.te.Tensor.op.axis",
        "halotile.ArgumentValueError is a ValueError",
        "causal_conv1d.cpp_functions.causal_conv1d_bwd_function",
        "halotile check",
    }


def breaks(old, new):
    """Between two lists of parameters, written as in Python."""
    surfaces = [{"f": signatures.parameters(eval(f"lambda {text}: 0"))} for text in (old, new)]
    return [fault.removeprefix("f: ") for fault in compatibility.breaks(*surfaces)]


@pytest.mark.parametrize(
    ("old", "new", "faults"),
    [
        ("a, b=1", "a", ["b is lost or renamed"]),
        ("a, *, b=1", "a, **rest", ["b is lost or renamed"]),
        ("a, b=1", "a, c=1", ["b is lost or renamed"]),
        ("a, b", "b, a", ["a has moved", "b has moved"]),
        ("a, b=1", "a, c=2, b=1", ["b has moved"]),
        ("a, *rest", "a, b=1, *rest", ["rest has moved"]),
        ("a, b=1", "a, *, b=1", ["b is now keyword-only"]),
        ("a, b=1", "a, /, b=1", ["a is now positional-only"]),
        ("*, a=1", "a=1, /", ["a is now positional-only"]),
        ("a, b=None", "a, b", ["b is now required"]),
        ("a, b=1", "a, b=2", ["the default of b was 1 and is 2"]),
        ("a, *, b=0", "a, *, b=False", ["the default of b was 0 and is False"]),
        ("a", "a, *, b", ["b is new and required"]),
        ("a, *rest", "a", ["rest is lost or renamed"]),
        ("a, **rest", "a", ["rest is lost or renamed"]),
        ("a, b, /", "a, /", ["b is lost or renamed"]),
        ("a, b=1", "a, b=1, c=2, *more, d=3, **rest", []),
        ("a, b", "a, b=1", []),
        ("a, *, b=1, c=2", "a, *, new=0, c=2, b=1", []),
        ("a, *, b=1", "a, b=1", []),
        ("a, /, *rest", "b, *others", []),
    ],
)
def test_planted_changes(old, new, faults):
    assert breaks(old, new) == faults


def test_planted_loss_of_a_name_or_a_flag():
    current = dict(RELEASED)
    del current["halotile.add"]
    current["halotile.te.build"] = None
    current["halotile check"] = [own for own in RELEASED["halotile check"] if own.name != "--json"]
    current["halotile.something_new"] = []
    assert compatibility.breaks(RELEASED, current) == [
        "halotile check: --json is lost or renamed",
        "halotile.add: is gone",
        "halotile.te.build: can no longer be called",
    ]
