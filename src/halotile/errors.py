"""The exceptions that halotile raises."""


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
