"""Standing in for the causal-conv1d package."""

import importlib
import re
import sys

from halotile.errors import UnavailableError
from halotile.torch._drop_in import hub_kernels
from halotile.torch._drop_in.functions import (
    causal_conv1d_bwd_function,
    causal_conv1d_fwd_function,
    causal_conv1d_update_function,
    causal_conv1d_varlen_states,
)
from halotile.torch._drop_in.startup import _halotile_finder as finder

# Pickles name the functions by this module.
__all__ = [
    "causal_conv1d_bwd_function",
    "causal_conv1d_fwd_function",
    "causal_conv1d_update_function",
    "causal_conv1d_varlen_states",
    "install_as_causal_conv1d",
]

_CLIENTS = re.compile(r"causal_conv1d(_cuda|\..*)?|mamba_ssm\..*|transformers\.models\..*\.modeling_.*")


def install_as_causal_conv1d() -> None:
    """Make ``import causal_conv1d`` give halotile's functions, in this process.

    ``halotile run -- COMMAND`` does the same for a command and all its workers.

    Raises:
        UnavailableError: A client is already imported. It chose its functions then, and would not see these.
    """
    if not finder.is_installed():
        _refuse_imported_clients()
        finder.install()
    for name in finder.PROVIDED:
        if sys.modules.get(name) is None:
            sys.modules.pop(name, None)  # An entry of None would block the import.
            importlib.import_module(name)
    for name in finder.HUB_USERS:
        if module := sys.modules.get(name):
            hub_kernels.prefer_halotile(module)
    _refresh_transformers()


def _refuse_imported_clients() -> None:
    for name, module in list(sys.modules.items()):
        if _CLIENTS.fullmatch(name) and module and any(finder.NAME in word for word in (name, *vars(module))):
            raise UnavailableError(
                f"{name} is already imported; call install_as_causal_conv1d() before importing it"
            )


def _refresh_transformers() -> None:
    """transformers lists the installed packages when it loads, and remembers each answer."""
    if asked := sys.modules.get("transformers.utils.import_utils"):
        getattr(asked, "PACKAGE_DISTRIBUTION_MAPPING", {})[finder.NAME] = [finder.NAME]
        getattr(getattr(asked, "is_causal_conv1d_available", None), "cache_clear", lambda: None)()
