"""The `ane` command: arguments and presentation only."""

import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TextIO

import click
from click.exceptions import Exit

from anetools._version import VERSION
from anetools.base.errors import AneError, AneWarning, printable
from anetools.base.files.guard import protecting_inputs
from anetools.base.process import rare_collections, treat_stops_as_ctrl_c

# Each is a module of this package, imported only when it is needed.
_COMMANDS = (
    "disasm",
    "asm",
    "run",
    "plan",
    "audit",
    "diff",
    "check",
    "info",
    "cost",
    "plot",
    "view",
    "extract",
    "device",
    "hwtest",
    "regs",
    "completion",
)
_TROUBLE, _INTERRUPTED, _CLOSED_PIPE = 2, 130, 141


def _discard(stream: TextIO) -> None:
    """So that Python's own flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _complain(kind: str, problem: object) -> None:
    lines = str(problem).split("\n") if isinstance(problem, AneError) and problem.has_lines else [str(problem)]
    try:
        click.echo(f"{kind}: " + "\n".join(map(printable, lines)), err=True)
    except OSError:
        _discard(sys.stderr)


@contextmanager
def _reporting_failures() -> Iterator[None]:
    """Status 1 means a finding, so no failure may leave through click's or Python's own handling."""
    try:
        with warnings.catch_warnings(action="default", category=AneWarning):
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            try:
                yield
            finally:
                sys.stdout.flush()
        return
    except (click.UsageError, Exit):
        raise
    except BrokenPipeError:
        _discard(sys.stdout)
        raise Exit(_CLOSED_PIPE) from None
    except KeyboardInterrupt:
        raise Exit(_INTERRUPTED) from None
    except AneError as error:
        problem: object = error
    except OSError as error:
        problem = f"{error.filename or 'standard output'}: {error.strerror or error}"
        if not error.filename:
            _discard(sys.stdout)
    except MemoryError:
        problem = "out of memory"
    except Exception as error:
        if os.environ.get("ANE_DEBUG"):
            raise
        problem = f"internal error: {error!r}; please report it, with the traceback that ANE_DEBUG=1 prints"
    _complain("error", problem)
    raise Exit(_TROUBLE)


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _reporting_failures():  # --help prints from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_failures(), protecting_inputs():
            return super().invoke(ctx)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, prog_name="anetools", message="%(prog)s %(version)s")
def ane() -> None:
    """Disassemble, assemble, compare and run Apple Neural Engine programs.

    A PROGRAM is an .hwx, a .ane, a raw task stream or YAML, told from its content, or - for standard input.
    It may also be a model: an .onnx, .mlpackage, .mlmodelc or .mil file.
    The status is 0 for done, equal or clean, 1 for a finding and 2 for trouble.

    \b
    Example:
      ane disasm model.hwx -o model.yaml
      ane run model.yaml --input x.npy
    """


def main() -> None:
    treat_stops_as_ctrl_c()
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the shell: it reads as empty, and writing fails
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), mode))
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        with rare_collections():
            ane(prog_name="ane")
    finally:
        gc.freeze()  # spares the last pass, at exit
