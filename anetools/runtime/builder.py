"""The public Builder: the front end, with a result that can be read, edited and run."""

from anetools.frontends import builder
from anetools.runtime.executable import Program


class Builder(builder.Builder):
    """Declare inputs, call one method for each op, name the outputs, then `build()` a program."""

    def build(self) -> Program:
        """The program so far, for `run` or `save`."""
        return Program.of(super().build())
