"""A line on the terminal while a model compiles."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from anetools.base.process import listener


@contextmanager
def compile_progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("compiling: {task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        line = progress.add_task("", total=None)
        token = listener.set(lambda stage: progress.update(line, description=stage))
        try:
            yield
        finally:
            listener.reset(token)
