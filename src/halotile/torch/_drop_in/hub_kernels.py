"""Keeping transformers from taking the Hub's causal convolution when ``kernels`` is installed.

It has no switch for one kernel, so this changes its private tables. Each change is made only where the
release has that table, and the Hub's other kernels stay in use.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

from halotile.torch._causal import causal_conv1d_fn, causal_conv1d_update

_LAYERS = ("causal_conv1d_fn", "causal_conv1d_update")


def prefer_halotile(module: ModuleType) -> None:
    """Takes one of the finder's ``HUB_USERS``, once it has loaded."""
    names = vars(module)
    if "_causal_conv1d_cache" in names:  # 4.57: Mamba's files ask the Hub unless this is filled.
        names["_causal_conv1d_cache"] = (causal_conv1d_update, causal_conv1d_fn)
    if "causal-conv1d" in names.get("_HUB_KERNEL_MAPPING", {}):  # 5.0 to 5.14: so does lazy_load_kernel.
        names.get("_KERNEL_MODULE_MAPPING", {})["causal-conv1d"] = importlib.import_module("causal_conv1d")
    if "get_kernel_mapping_transformers" in names:  # From 5.14: kernelize swaps the functions in a model.
        _drop_default_layers(names)
        _drop_registered_layers(names)


def _drop_default_layers(names: dict[str, Any]) -> None:
    defaults = names["get_kernel_mapping_transformers"]

    def without_causal_conv1d() -> dict[str, Any]:
        # An entry with no devices falls back quietly, where a missing one warns.
        return {**defaults(), **{layer: {} for layer in _LAYERS}}

    if defaults.__module__ != __name__:
        names["get_kernel_mapping_transformers"] = without_causal_conv1d


def _drop_registered_layers(names: dict[str, Any]) -> None:
    """Loading any model hands all the defaults to ``kernels``, which keeps them."""
    if not names.get("_KERNEL_MAPPING_CACHE"):
        return
    kernels = sys.modules[names["register_kernel_mapping"].__module__]
    if registered := getattr(kernels, "_KERNEL_MAPPING", None):
        registered.get().update({layer: {} for layer in _LAYERS})
