"""The exceptions that halotile raises."""

from collections.abc import Sequence
from typing import Any


class HalotileError(Exception):
    """The base of every error that halotile raises on purpose."""


class ArgumentValueError(HalotileError, ValueError):
    """An argument has a wrong value, shape or device. Nothing was written."""


class ArgumentTypeError(HalotileError, TypeError):
    """An argument has a wrong type or dtype. Nothing was written."""


class UnavailableError(HalotileError, RuntimeError):
    """A driver, compiler or optional package is missing. The message says what to install."""


class DeviceError(HalotileError, RuntimeError):
    """The CUDA driver or compiler reported a failure."""


class UnjudgedError(HalotileError, RuntimeError):
    """The checker could not reach a verdict. The message gives the reason and the next step."""


class KernelFault(HalotileError, RuntimeError):
    """The checker found an error in an emulated kernel. ``findings`` lists what it found."""

    def __init__(self, message: str, findings: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)
