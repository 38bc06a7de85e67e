"""A handler for XLA's foreign function interface, made with ctypes so that no compiler is needed.

The structures are the leading members of those in jaxlib's ``xla/ffi/api/c_api.h``, which only ever grow.
"""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

_METADATA_EXTENSION, _EXECUTE, _INTERNAL_ERROR = 1, 3, 13
_API_VERSION = 0, 1  # The oldest that has all that is used here.


def _structure(name: str, **members: Any) -> Any:
    """Each starts with its size and a list of extensions."""
    fields = {"struct_size": c_size_t, "extension_start": c_void_p, **members}
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


class _MetadataExtension(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", c_void_p))


_Version = _structure("Version", major=c_int, minor=c_int)


class _Metadata(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("api_version", _Version), ("traits", ctypes.c_uint32))


class _Scalar(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("value", POINTER(c_int64)))


_Function = ctypes.PYFUNCTYPE(c_void_p, c_void_p)  # These are brief, so the GIL is kept.
_Buffer = _structure("Buffer", dtype=c_int, data=c_size_t)
_Buffers = _structure("Buffers", size=c_int64, types=c_void_p, items=POINTER(POINTER(_Buffer)))
_Attributes = _structure(
    "Attributes", size=c_int64, types=c_void_p, names=c_void_p, items=POINTER(POINTER(_Scalar))
)
_Api = _structure(
    "Api", version=_Version, internal=c_void_p, create_error=_Function,
    skipped=c_void_p * 3, get_stream=_Function,
    also_skipped=c_void_p * 12, get_ordinal=_Function,
)  # fmt: skip
_Frame = _structure(
    "Frame", api=POINTER(_Api), context=c_void_p, stage=c_int, arguments=_Buffers, results=_Buffers,
    attributes=_Attributes,
)  # fmt: skip
_ErrorRequest = _structure("ErrorRequest", message=c_char_p, code=c_int)
_StreamRequest = _structure("StreamRequest", context=c_void_p, stream=c_size_t)
_OrdinalRequest = _structure("OrdinalRequest", context=c_void_p, ordinal=c_int32)


class Invocation(NamedTuple):
    number: int  # The call's one attribute.
    arguments: list[int]  # Addresses.
    results: list[int]
    ordinal: int | None  # None on the CPU.
    stream: int


def handler(run: Callable[[Invocation], None], is_gpu: bool) -> Any:
    """A C function for ``jax.ffi.pycapsule``. The caller keeps it alive."""

    def handle(address: int) -> int | None:
        frame = _Frame.from_address(address)
        if frame.extension_start and _describe(_MetadataExtension.from_address(frame.extension_start)):
            return None
        try:
            if frame.stage == _EXECUTE:
                run(_invocation(frame, is_gpu))
        except BaseException as error:  # ctypes would print it, and report success.
            message = f"halotile: {type(error).__name__}: {error}".encode(errors="replace")
            request = _ErrorRequest(ctypes.sizeof(_ErrorRequest), None, message, _INTERNAL_ERROR)
            return frame.api[0].create_error(ctypes.byref(request))  # type: ignore[no-any-return]
        return None

    return ctypes.CFUNCTYPE(c_void_p, c_void_p)(handle)


def _describe(extension: _MetadataExtension) -> bool:
    """XLA's first call only asks which version of the interface the handler has."""
    if extension.type != _METADATA_EXTENSION:
        return False
    metadata = _Metadata.from_address(extension.metadata)
    metadata.api_version.major, metadata.api_version.minor = _API_VERSION
    metadata.traits = 0
    return True


def _invocation(frame: Any, is_gpu: bool) -> Invocation:
    arguments, results = (
        [own.items[n][0].data for n in range(own.size)] for own in (frame.arguments, frame.results)
    )
    number = frame.attributes.items[0][0].value[0]
    if not is_gpu:
        return Invocation(number, arguments, results, None, 0)
    api = frame.api[0]
    stream = _StreamRequest(ctypes.sizeof(_StreamRequest), None, frame.context)
    ordinal = _OrdinalRequest(ctypes.sizeof(_OrdinalRequest), None, frame.context)
    if api.get_stream(ctypes.byref(stream)) or api.get_ordinal(ctypes.byref(ordinal)):
        raise RuntimeError("XLA did not tell its stream and device")
    return Invocation(number, arguments, results, ordinal.ordinal, stream.stream)
