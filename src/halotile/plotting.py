"""Figures through matplotlib, which is optional, without touching pyplot's global state."""

import os
from pathlib import Path
from typing import Any

from halotile.errors import ArgumentValueError, UnavailableError


def figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise UnavailableError("drawing needs matplotlib: install halotile with its extra [plot]") from error
    return Figure(figsize=(width, height), layout="constrained")


def check_target(path: Path) -> None:
    """Fail now, and not after the work, if a plot could not be saved there."""
    formats = figure(1, 1).canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise ArgumentValueError(
            f"can't tell an image format from {str(path)!r}; end it in .png, .svg or .pdf"
        )
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ArgumentValueError(
            f"can't write {str(path)!r}; name a file in a folder that exists and is writable"
        )


def save(drawn: Any, path: Path) -> None:
    check_target(path)
    try:
        drawn.savefig(path, dpi=120)
    except OSError as error:
        raise ArgumentValueError(f"can't write {str(path)!r}: {error.strerror}") from error
