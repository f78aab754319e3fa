"""A task whose smallest tile would not fit in L2 is cut by channel, where each output has inputs of its own."""

from collections.abc import Iterator
from dataclasses import replace

from anetools.base.errors import AneError
from anetools.base.tensors import align
from anetools.compiler.placement.operations import staged_throughout
from anetools.compiler.placement.tiles import wanted_room
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, cores_for
from anetools.isa.operation import CHANNEL, Neural
from anetools.specs.compiler import LINE_COLUMNS
from anetools.specs.generations import L2_SIZE, Generation

_CUT_UNIT = 2 * LINE_COLUMNS  # channels: a transposed piece then starts on a line of DMA, whatever its type


def fitting_pieces(chip: Generation, draft: Draft) -> Iterator[tuple[Draft, int]]:
    """Each piece, with the L2 that it needs for staging."""
    operation = staged_throughout(chip, draft)
    room = wanted_room(chip, operation)
    if room <= L2_SIZE:
        yield draft, room
        return
    engine, outputs = draft.engine, draft.result.shape[CHANNEL]
    is_separable = not isinstance(engine, Neural) or (
        engine.unicast and not (engine.kernel and engine.kernel.layout.has_blocks)
    )
    half = align(outputs // 2, _CUT_UNIT * max(view.interleave for _, view in operation.ports))
    if not is_separable or not 0 < half < outputs:
        raise AneError(f"{draft.origin}: found a tile of {room} bytes, expected one that fits the {L2_SIZE} of L2")
    yield from fitting_pieces(chip, output_channels(draft, 0, half))
    yield from fitting_pieces(chip, output_channels(draft, half, outputs - half))


def output_channels(draft: Draft, first: int, count: int) -> Draft:
    """The task for some of the output channels."""
    engine, fan_in = draft.engine, 1
    if isinstance(engine, Neural):
        fan_in, kernel, cores = engine.fan_in, engine.kernel, cores_for(count)
        if kernel:
            kernel = kernel._replace(layout=kernel.layout._replace(outputs=count, cores=cores))
        engine = engine._replace(outputs=count, cores=cores, kernel=kernel)
        if not engine.unicast:  # every output reads all the input
            return replace(draft, engine=engine, result=_part(draft.result, first, count))
    sources = tuple(_part(region, first * fan_in, count * fan_in) for region in draft.sources)
    shape = (*draft.shape[:CHANNEL], count * fan_in, *draft.shape[CHANNEL + 1 :])
    result = _part(draft.result, first, count)
    return replace(draft, engine=engine, shape=shape, sources=sources, result=result)


def _part(region: Region, first: int, count: int) -> Region:
    if region.shape[CHANNEL] == 1:
        return region  # it is broadcast
    tensor = region.buffer.tensor
    # The channel step of an interleaved tensor spans several channels.
    return region.part(CHANNEL, first // tensor.interleave if tensor else first, count)
