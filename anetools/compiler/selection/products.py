"""Matrix products, as 1x1 convolutions."""

from anetools.coefficients.layout import Layout
from anetools.compiler.selection.convolution import convolve, sum_of_parts
from anetools.compiler.selection.filters import Filter
from anetools.compiler.selection.movement import copied
from anetools.compiler.selection.pointwise import activate
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, cores_for, extents, pieces
from anetools.isa.operation import Kernel, Neural, Window
from anetools.specs.compiler import MOST_CHANNELS, MOST_PIXELS
from anetools.specs.generations import CORES


def linear(schedule: Schedule, x: Region, f: Filter, y: Region) -> None:
    """The MAC sums over channels, so the rows are transposed on the way in and again on the way out."""
    x, y = (region.arranged((None, 1, None, 0)) for region in (copied(schedule, x.rows(), 0), y.rows()))
    window = Window((1, x.shape[3]))
    if f.activation and f.activation._after != 1:  # the PE, which applies that factor, needs plain rows
        sums, plain = Region.fresh(y.shape, column=1), (0, 2, 3, 1)
        convolve(schedule, x, f._replace(activation=None), window, 1, sums)
        activate(schedule, sums.arranged(plain), f.activation, y.arranged(plain))
    else:
        convolve(schedule, x, f, window, 1, y)


def matmul(schedule: Schedule, a: Region, b: Region, y: Region) -> None:
    """Kernel DMA reads the rows of `a` as weights, one row a core, as Apple's compiler has it on H13."""
    terms = a.shape[3]
    if terms > MOST_CHANNELS:

        def part(inputs: slice, result: Region) -> None:
            count = inputs.stop - inputs.start
            matmul(schedule, a.part(3, inputs.start, count), b.part(2, inputs.start, count), result)

        sum_of_parts(schedule, terms, part, None, y)
        return
    a.buffer.needs_dram = True
    for *batch, rows, columns in pieces(y.shape, (1, 1, CORES, MOST_PIXELS)):
        count, width = extents((rows, columns))
        layout = Layout(1, count, terms, cores_for(count), 1, weights="float16")
        engine = Neural("conv", count, terms, False, Window((1, width)), Kernel(layout), cores=layout.cores)
        source = b.tile((*batch, slice(0, terms), columns)).arranged((None, None, 2, None, 3))
        result = y.tile((*batch, rows, columns)).arranged((None, None, 2, None, 3))
        weights = a.tile((*batch, rows)).arranged((None, None, None, 2, 3))
        schedule.add(Draft(engine, source.shape, (source,), result, weights=weights))
