"""The import hook that answers for causal-conv1d. It imports halotile only when a module has to load."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False  # Importing typing would slow the start of every process.
if TYPE_CHECKING:
    from importlib.metadata import Distribution
    from types import ModuleType
    from typing import Any

NAME = "causal_conv1d"
VERSION = "1.7.0+halotile"  # The release whose interface this matches.
_SUBMODULES = (f"{NAME}.causal_conv1d_interface", f"{NAME}.causal_conv1d_varlen", f"{NAME}.cpp_functions")
PROVIDED = (NAME, *_SUBMODULES, "causal_conv1d_cuda")
# The modules of transformers that would take the Hub's kernel instead.
HUB_USERS = (
    "transformers.integrations.hub_kernels",
    "transformers.models.falcon_mamba.modeling_falcon_mamba",
    "transformers.models.mamba.modeling_mamba",
)


def is_installed() -> bool:
    """Goes by a mark and not by class, since this file loads under two names."""
    return any(hasattr(finder, "is_halotiles_finder") for finder in sys.meta_path)


def install() -> None:
    if not is_installed():
        sys.meta_path.insert(0, _Finder())  # First, to win over the real package.


class _Finder:
    is_halotiles_finder = True

    def __init__(self) -> None:
        self._has_warned = False

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in PROVIDED and name not in HUB_USERS:
            return None
        if not _can_provide():
            if name == NAME and _folder_of("torch"):
                self._warn_once()
            return None
        if name in PROVIDED:
            return ModuleSpec(name, _DropInLoader(), origin="halotile", is_package=name == NAME)  # type: ignore[arg-type]
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    spec.loader = _HubUserLoader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None

    def find_distributions(self, context: Any = None) -> list[Distribution]:
        """Clients ask importlib.metadata whether the package is there."""
        name = (getattr(context, "name", None) or NAME).lower().replace("-", "_")
        # Installers search one folder at a time, and must see only what is really in it.
        is_everywhere = getattr(context, "path", sys.path) == sys.path
        return [_distribution()] if name == NAME and is_everywhere and _can_provide() else []

    def _warn_once(self) -> None:
        """Printed, because a filter could turn a real warning into an error."""
        if not self._has_warned and sys.stderr:
            print(f"halotile run: {sys.executable} lacks halotile, so {NAME} is left as is", file=sys.stderr)
        self._has_warned = True


class _DropInLoader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from halotile.torch._drop_in.contents import FUNCTIONS

        module.__doc__ = "Provided by halotile."
        vars(module).update({function.__name__: function for function in FUNCTIONS[module.__name__]})
        if module.__name__ == NAME:
            vars(module)["__version__"] = VERSION
            for name in _SUBMODULES:
                __import__(name)


class _HubUserLoader:
    """Loads a module as its own loader would, and then turns it away from the Hub's kernel."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        from halotile.torch._drop_in.hub_kernels import prefer_halotile

        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        prefer_halotile(module)


def _can_provide() -> bool:
    """A command may start a Python of another environment, with no torch, or no halotile that has this."""
    halotile = _folder_of("halotile")
    return bool(halotile and os.path.isdir(f"{halotile}/torch/_drop_in") and _folder_of("torch"))


def _folder_of(package: str) -> str | None:
    from importlib.util import find_spec

    try:
        spec = find_spec(package)
    except ValueError:  # A mock stands in its place.
        return None
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def _distribution() -> Distribution:
    from importlib.metadata import Distribution
    from pathlib import Path

    class DropIn(Distribution):
        def read_text(self, filename: str) -> str | None:
            return {
                "METADATA": f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n",
                "top_level.txt": f"{NAME}\ncausal_conv1d_cuda\n",
            }.get(filename)

        def locate_file(self, path: Any) -> Any:
            return Path(__file__).parent / path

    return DropIn()
