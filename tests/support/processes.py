"""Running a script in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


def run_python(*parts):
    """The parts are dedented and joined. Returns what the script printed."""
    folders = [str(Path(__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(map(textwrap.dedent, parts))],
        capture_output=True,
        text=True,
        timeout=200,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(folders)},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
