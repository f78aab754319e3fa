"""A task as its register writes."""

from collections.abc import Mapping
from typing import NamedTuple

from anetools.specs.generations import Generation


class Task(NamedTuple):
    """The register writes of one task descriptor."""

    words: Mapping[int, int]  # by address, header included; derived fields hold their defaults
    pinned: Mapping[int, int] = {}  # masks of the derived fields that are stated instead
    bars: Mapping[int, int] = {}  # the BAR of each register that a relative record writes
    records: tuple[int, ...] | None = None  # the record words, where they differ from the rule
    overwritten: tuple[int, ...] = ()  # values of repeated writes, where they differ from the last
    offset: int | None = None  # in the task stream, where it differs from the rule
    symbol: str | None = None  # the name of its coefficient symbols; {core} stands for the core's number
    origin: str = ""  # the op that it came from, for messages
    layer: str = ""  # the node of the user's model that it serves
    module: str = ""  # the layer's path among the modules of the source model, where the exporter kept it

    def get(self, generation: Generation, path: str) -> int:
        register, field = generation.fields[path]
        return field.get(self.words.get(register.address, generation.defaults[register.address]))
