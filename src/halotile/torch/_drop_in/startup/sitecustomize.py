"""Python runs this as it starts. It installs the finder, and then runs the sitecustomize that it hides."""

import os
import sys


def _run_hidden_sitecustomize() -> None:
    folder = os.path.dirname(__file__)
    place = sys.path.index(folder) if folder in sys.path else 0
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)  # The import that is under way needs an entry.
        sys.path.insert(place, folder)  # Some launchers make their workers' PYTHONPATH from sys.path.


if __name__ == "sitecustomize":
    if sys.version_info >= (3, 11):  # noqa: UP036 (halotile can't be in an older Python, but this file can)
        __import__("_halotile_finder").install()
    _run_hidden_sitecustomize()
