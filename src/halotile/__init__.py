"""Fast CUDA convolutions for Python, with indexing that is checked.

The names in ``__all__`` are the public API. Every other module is internal.
"""

from halotile.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    DeviceError,
    HalotileError,
    UnavailableError,
)
from halotile.ops.depthwise import depthwise_conv1d
from halotile.runtime.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "DeviceError",
    "HalotileError",
    "UnavailableError",
    "depthwise_conv1d",
    "get_num_threads",
    "set_num_threads",
]
