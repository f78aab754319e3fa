"""A chained result goes straight to the next task, which must take it, as either source, in the same shape."""

from collections.abc import Iterator, Sequence

from anetools.base.faults import Fault
from anetools.isa.operation import CHAIN, Operation
from anetools.specs.generations import Generation
from anetools.specs.ports import RESULT_TYPE, SOURCE2_TYPE, SOURCE_TYPE


def chain_faults(
    chip: Generation, decoded: Sequence[Operation | Fault], index: int, is_cut_off: bool = False
) -> Iterator[Fault]:
    """A neighbour that does not decode has a fault of its own, and is taken to fit. So is one that is cut off."""
    operation = decoded[index]
    assert isinstance(operation, Operation)
    before = decoded[index - 1] if index else None
    after = decoded[index + 1] if index + 1 < len(decoded) else None
    for field, source in zip((SOURCE_TYPE, SOURCE2_TYPE), operation.sources, strict=False):
        if source.view.space != CHAIN or isinstance(before, Fault):
            continue
        if before is None or before.result.space != CHAIN:
            yield Fault("broken-chain", chip.path(field), "chained (3)", "a task just before it with a chained result")
        elif before.result != source.view:
            found, expected = (f"{view.dtype} {list(view.shape)}" for view in (source.view, before.result))
            yield Fault("broken-chain", chip.path(field), f"a chained source of {found}", expected)
    if operation.result.space != CHAIN or isinstance(after, Fault) or is_cut_off:
        return
    if after is None or all(source.view.space != CHAIN for source in after.sources):
        yield Fault("broken-chain", RESULT_TYPE, "chained (3)", "a task just after it with a chained source")
