"""A task as a user of the library sees it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

from anetools.isa.summary import summarise
from anetools.program.buffers import names_of
from anetools.program.model import Program


class _Fields(dict[str, Any]):
    """A dict, so that JSON and pickle take it. An assignment could not reach the program, so it is refused."""

    def __setitem__(self, path: str, value: Any) -> NoReturn:
        raise TypeError("a task's fields are read-only; `program.set` gives an edited program")

    def __reduce__(self) -> tuple[Any, ...]:
        return _Fields, (dict(self),)


class TaskView:
    """One task of a program. Each attribute is worked out when it is first read."""

    def __init__(self, program: Program, position: int, first_task: int = 0) -> None:
        self._program, self._position, self.index = program, position, first_task + position

    @property
    def layer(self) -> str:
        """The node of the model, or the op, that it serves. Empty where the file does not say."""
        return self._program.descriptors[self._position].layer

    @property
    def module(self) -> str:
        """The layer's path among the source model's modules, where the exporter kept it."""
        return self._program.descriptors[self._position].module

    @property
    def origin(self) -> str:
        return self._program.descriptors[self._position].origin

    @cached_property
    def summary(self) -> str:
        """What it does, in one line."""
        return summarise(self._program.decoded[self._position], names_of(self._program))

    @property
    def fields(self) -> Mapping[str, Any]:
        """Every field of the registers that it writes, by a path such as `ne.mac_cfg.op_mode`."""
        return _Fields(self._fields)

    @cached_property
    def _fields(self) -> Mapping[str, Any]:
        from anetools.formats.yaml.lookup import task_fields  # which listing the tasks does not need

        return task_fields(self._program, self._position)

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskView, (self._program, self._position, self.index - self._position)

    def __repr__(self) -> str:
        return f"<Task {self.index}: {self.summary}>"
