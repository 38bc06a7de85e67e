"""The disk cache of compiled code. Any entry may be lost or damaged at the cost of a compile."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = 32
_SUFFIX = ".bin"


def directory() -> Path:
    # A ~ arrives unexpanded from quotes, .env files, Dockerfiles and os.environ.
    if chosen := os.environ.get("HALOTILE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "halotile")


def usage() -> tuple[int, int]:
    """The number of entries and their bytes."""
    sizes = []
    with contextlib.suppress(OSError):
        sizes = [path.stat().st_size for path in directory().glob(f"*{_SUFFIX}")]
    return len(sizes), sum(sizes)


def is_writable() -> bool:
    try:
        directory().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory()).close()
    except OSError:
        return False
    return True


def fetch(key: object, build: Callable[[], bytes]) -> bytes:
    """The bytes stored for ``repr(key)``, built and stored first if they are missing or damaged."""
    name = hashlib.sha256(repr(key).encode()).hexdigest()
    path = directory() / (name + _SUFFIX)
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        payload = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] == _digest(name, payload):
            return payload
    payload = build()
    with contextlib.suppress(OSError):
        _write_atomically(path, _digest(name, payload) + payload)
    return payload


def _digest(name: str, payload: bytes) -> bytes:
    # With the name inside it, a whole entry under the wrong name also counts as damaged.
    return hashlib.sha256(name.encode() + payload).digest()


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
