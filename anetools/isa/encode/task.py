"""An Operation to the registers of a task, for any generation.

Fields without effect on values follow the patterns of Apple's compiler; docs/placement.md lists where they
differ. No program made this way has run on a device.
"""

from anetools.isa.decode import NEURAL_TRANSPOSE, PLANAR_TRANSPOSE, SHAPE
from anetools.isa.encode.engines import encode_neural, encode_planar
from anetools.isa.encode.order import Order, encode_order
from anetools.isa.encode.ports import encode_ports
from anetools.isa.encode.writes import Writes
from anetools.isa.operation import DEPTH, GROUP, Neural, Operation
from anetools.isa.task import Task
from anetools.isa.tiling import TILE_HEIGHT, Tiling
from anetools.specs.generations import Generation


def encode(chip: Generation, operation: Operation, tiling: Tiling, order: Order) -> Task:
    """Raises AneError, naming the field, for a value that does not fit or a mode that the generation lacks."""
    writes, engine = Writes(chip), operation.engine
    writes.update(SHAPE, operation.shape)
    writes["common.out_depth.depth"] = operation.shape[DEPTH]
    writes[TILE_HEIGHT] = tiling.height
    writes.force("common.cfg.task_type")
    writes.force("common.task_info.nid")
    if isinstance(engine, Neural):
        encode_neural(writes, engine, operation.shape[GROUP], tiling, order)
        writes[NEURAL_TRANSPOSE] = operation.transposed
    else:
        encode_planar(writes, operation, engine, tiling)
        writes[PLANAR_TRANSPOSE] = operation.transposed
    encode_ports(writes, operation, tiling, order)
    encode_order(writes, order, len(operation.sources))
    return writes.task()
