"""Running the problems on one commit, in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from machine_code.records import Failure, Launched, Outcome, Problem

TOOLS = Path(__file__).resolve().parent.parent
ROOT = TOOLS.parent


def outcomes(revision: str | Path, problems: Sequence[Problem], gpu: str) -> dict[str, Outcome]:
    """``revision`` is a commit, or a folder that holds src/halotile. The result is by problem's name."""
    with tempfile.TemporaryDirectory(prefix="kernel-diff-") as temporary:
        scratch = Path(temporary).resolve()
        source, answer = _source(revision, scratch), scratch / "answer.json"
        request = {"source": str(source), "problems": problems, "gpu": gpu, "answer": str(answer)}
        _run(
            [sys.executable, "-P", "-m", "machine_code.recording"],
            f"the problems could not run on {revision}",
            given=json.dumps(request).encode(),
            PYTHONPATH=os.pathsep.join([str(source), str(TOOLS)]),
        )
        return {
            name: Outcome([Launched(*fields) for fields in launches], error)
            for name, (launches, error) in json.loads(answer.read_text()).items()
        }


def _source(revision: str | Path, scratch: Path) -> Path:
    if Path(revision, "src", "halotile").is_dir():
        return Path(revision, "src").resolve()
    archive = _run(
        ["git", "-C", str(ROOT), "archive", "--format=tar", "--end-of-options", str(revision), "src"],
        f"{str(revision)!r} is neither a commit nor a folder that holds src/halotile",
    )
    _run(["tar", "-x", "-C", str(scratch)], f"{revision} could not be unpacked", given=archive)
    return scratch / "src"


def _run(command: list[str], complaint: str, given: bytes = b"", **environment: str) -> bytes:
    done = subprocess.run(command, input=given, capture_output=True, env=os.environ | environment)
    if done.returncode:
        details = done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
        raise Failure(f"{complaint}:\n{details}")
    return done.stdout
