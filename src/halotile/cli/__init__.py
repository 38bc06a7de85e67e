"""The ``halotile`` command."""

import io
import os
import sys
import traceback
from typing import NoReturn

import typer

from halotile.cli import bench, check, demo, info, plan, run
from halotile.errors import HalotileError

app = typer.Typer(
    help="Fast CUDA convolutions, with indexing that is checked.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(cls=check.CheckCommand)(check.check)
app.command(context_settings={"allow_interspersed_args": False})(run.run)  # Later options are the command's.
for command in (plan.plan, bench.bench, info.info, demo.demo):
    app.command()(command)


def main() -> None:
    """Exit code 1 is kept for faults. Where Python, typer or rich would fail with it, the code is 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Reports quote source, which a locale may not hold.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="halotile")
        finally:
            print(end="", flush=True)  # A full disk may show only now.
    except SystemExit as ending:
        if ending.code == 1 and not isinstance(ending, check.FaultsFound):
            _fail("")  # A closed pipe, which by custom goes unremarked.
        raise
    except BrokenPipeError:
        _fail("")
    except (HalotileError, OSError) as error:
        _fail(f"halotile: error: {error}\n")
    except Exception:
        _fail(traceback.format_exc())


def _fail(message: str) -> NoReturn:
    for stream, text in ((sys.__stdout__, ""), (sys.stderr, message)):
        if stream is None:
            continue
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            # On its way out Python would try the write again, and change the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(2)
