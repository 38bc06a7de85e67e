"""Made the samples in more/, with commit 1b5e5c3's src first on PYTHONPATH. It takes a folder to create.

Stored samples are never made again: newer code would store other things, and hide what it broke.
"""

import functools
import importlib
import json
import operator
import pickle
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import halotile as ht
import halotile.torch as htt

CHANNELS, TAPS, LENGTH = 6, 4, 12


class Filter(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(CHANNELS, TAPS))
        self.bias = nn.Parameter(torch.randn(CHANNELS))


class Seams(Filter):
    def forward(self, x: Tensor, ids: Tensor, states: Tensor) -> Any:
        return htt.causal_conv1d_fn(x, self.weight, self.bias, ids, states, True, activation="silu")


class Packed(Filter):
    def forward(self, x: Tensor, starts: Tensor, states: Tensor) -> Any:
        return htt.packed_causal_conv1d(x, self.weight, self.bias, starts, states)


class Decoding(Filter):
    def forward(self, x: Tensor, state: Tensor, counts: Tensor, indices: Tensor) -> Tensor:
        return htt.causal_conv1d_update(x, state, self.weight, self.bias, "silu", counts, indices)


def save_traced(model: nn.Module, inputs: tuple[Tensor, ...], path: Path) -> None:
    torch.jit.trace(model, inputs, check_trace=False).save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            if not name.endswith(".debug_pkl"):  # Those hold the paths of source files.
                archive.writestr(name, data)


def save_exported(model: nn.Module, inputs: tuple[Tensor, ...], path: Path) -> None:
    program = torch.export.export(model, inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of source files.
    torch.export.save(program, path)


def pickle_paths() -> dict[str, list[str]]:
    """For each public function and class: the module and the name that a pickle refers to it by."""
    paths = {}
    for part in ("", ".check", ".plan", ".signal", ".sklearn", ".te", ".torch"):
        module = importlib.import_module(f"halotile{part}")
        for name in module.__all__:
            member = getattr(module, name)
            try:
                pickle.dumps(member)
            except (TypeError, AttributeError, pickle.PicklingError):
                continue  # A module or a closure, which no user could have stored.
            if hasattr(member, "__qualname__"):
                paths[f"{module.__name__}.{name}"] = [member.__module__, member.__qualname__]
    return paths


def main(folder: Path) -> None:
    folder.mkdir()
    torch.manual_seed(0)
    x, states = torch.randn(2, CHANNELS, LENGTH), torch.randn(3, CHANNELS, TAPS - 1)
    ids, ring = torch.zeros(2, LENGTH, dtype=torch.int32), torch.randn(3, CHANNELS, 5)
    for name, (model, inputs) in {
        "seams": (Seams(), (x, ids, states[:2].clone())),
        "packed": (Packed(), (x[:1].clone(), torch.tensor([0, 4, 8, LENGTH]), states)),
        "decoding": (Decoding(), (x[..., :2].clone(), ring, torch.tensor([0, 0]), torch.tensor([0, 1]))),
    }.items():
        with torch.no_grad():
            save_traced(model, inputs, folder / f"{name}.pt")
            save_exported(model, inputs, folder / f"{name}.pt2")

    layers = {
        "causal": htt.DepthwiseConv1d(CHANNELS, TAPS, padding="causal", dilation=2),
        "same": htt.DepthwiseConv1d(CHANNELS, TAPS, padding="same", bias=False),
        "strided": htt.DepthwiseConv1d(CHANNELS, 2 * CHANNELS, TAPS, stride=2, padding=3),
    }
    torch.save(layers, folder / "layers.pt")
    objects = {
        "add": ht.add,
        "partial": functools.partial(ht.depthwise_conv1d, padding="causal"),
        "elementwise": ht.elementwise(operator.mul),
        "mapping": ht.plan.launch((40, 50)),
        "error": ht.ArgumentValueError("stored"),
    }
    (folder / "objects.pkl").write_bytes(pickle.dumps(objects))
    lines = [f" {json.dumps(name)}: {json.dumps(path)}" for name, path in pickle_paths().items()]
    (folder / "pickle_paths.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
