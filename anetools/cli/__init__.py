"""The `ane` command: arguments and presentation only."""

import gc
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from anetools._version import VERSION
from anetools.errors import AneError, AneWarning, printable

# Each is a module of this package, imported only when it is needed.
_COMMANDS = ("disasm", "asm", "run", "diff", "check", "info", "cost", "plot", "extract", "regs", "completion")
_TROUBLE, _INTERRUPTED, _CLOSED_PIPE = 2, 130, 141


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"warning: {printable(str(message))}", err=True)


def _discard_output() -> None:
    """So that Python's own flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        """Status 1 means a finding, so no failure may leave through click's or Python's own handling."""
        try:
            with warnings.catch_warnings(action="default", category=AneWarning):
                warnings.showwarning = _show_warning
                try:
                    return super().invoke(ctx)
                finally:
                    sys.stdout.flush()
        except (click.UsageError, click.exceptions.Exit):
            raise
        except BrokenPipeError:
            _discard_output()
            ctx.exit(_CLOSED_PIPE)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except AneError as error:
            problem = str(error)
        except OSError as error:
            problem = f"{error.filename or 'standard output'}: {error.strerror or error}"
            if not error.filename:
                _discard_output()
        except MemoryError:
            problem = "out of memory"
        except Exception as error:
            if os.environ.get("ANE_DEBUG"):
                raise
            problem = f"internal error: {error!r}; please report it, with the traceback that ANE_DEBUG=1 prints"
        click.echo(f"error: {printable(problem)}", err=True)
        ctx.exit(_TROUBLE)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, prog_name="anetools", message="%(prog)s %(version)s")
def ane() -> None:
    """Disassemble, assemble, compare and run Apple Neural Engine programs.

    A PROGRAM is an .hwx, a .ane, a raw task stream or YAML, told from its content, or - for standard input.
    The status is 0 for done, equal or clean, 1 for a finding and 2 for trouble.

    \b
    Example:
      ane disasm model.hwx -o model.yaml
      ane run model.yaml --input x.npy
    """


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    # A command makes many objects and few cycles. The collector's passes, the last one at exit above all, would
    # take a tenth of its time.
    gc.set_threshold(200_000)
    try:
        ane(prog_name="ane")
    finally:
        gc.freeze()
