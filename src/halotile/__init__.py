"""Fast CUDA convolutions for Python, with indexing that is checked.

The names in ``__all__`` are the public API. Every other module is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from halotile.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    DeviceError,
    HalotileError,
    KernelFault,
    ScheduleError,
    UnavailableError,
    UnjudgedError,
)
from halotile.runtime import shelter as _shelter

if TYPE_CHECKING:
    from halotile import check, ndimage, plan, signal, te
    from halotile.check.emulation import emulate
    from halotile.ops.depthwise import depthwise_conv1d, depthwise_conv_transpose1d
    from halotile.ops.depthwise.spatial import (
        depthwise_conv2d,
        depthwise_conv3d,
        depthwise_conv_transpose2d,
        depthwise_conv_transpose3d,
    )
    from halotile.ops.elementwise import add, divide, elementwise, multiply, subtract
    from halotile.ops.random_conv import RandomConv2d
    from halotile.primitives.explaining import explain
    from halotile.runtime.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "DeviceError",
    "HalotileError",
    "KernelFault",
    "RandomConv2d",
    "ScheduleError",
    "UnavailableError",
    "UnjudgedError",
    "add",
    "check",
    "depthwise_conv1d",
    "depthwise_conv2d",
    "depthwise_conv3d",
    "depthwise_conv_transpose1d",
    "depthwise_conv_transpose2d",
    "depthwise_conv_transpose3d",
    "divide",
    "elementwise",
    "emulate",
    "explain",
    "get_num_threads",
    "multiply",
    "ndimage",
    "plan",
    "set_num_threads",
    "signal",
    "subtract",
    "te",
]

_HOMES = {
    **dict.fromkeys(("depthwise_conv1d", "depthwise_conv_transpose1d"), "ops.depthwise"),
    **dict.fromkeys(("depthwise_conv2d", "depthwise_conv_transpose2d"), "ops.depthwise.spatial"),
    **dict.fromkeys(("depthwise_conv3d", "depthwise_conv_transpose3d"), "ops.depthwise.spatial"),
    **dict.fromkeys(("add", "divide", "elementwise", "multiply", "subtract"), "ops.elementwise"),
    **dict.fromkeys(("get_num_threads", "set_num_threads"), "runtime.threads"),
    "RandomConv2d": "ops.random_conv",
    "emulate": "check.emulation",
    "explain": "primitives.explaining",
}


def __getattr__(name: str) -> Any:
    """Each part loads on first use, to keep ``import halotile`` and the command quick."""
    if name in _HOMES:
        globals()[name] = getattr(_shelter.load(f"halotile.{_HOMES[name]}"), name)
        return globals()[name]
    if name in __all__:
        return _shelter.load(f"halotile.{name}")
    if name in ("sklearn", "torch"):  # These need their framework, so a star import skips them.
        return importlib.import_module(f"halotile.{name}")
    raise AttributeError(f"module 'halotile' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
