"""Where a graph meets what is outside it. Front ends make these nodes; they are no ops of YAML or the Builder."""

from collections.abc import Callable

from anetools.base.arrays import Array
from anetools.graph.node import Node, Op, Shape
from anetools.program.blocks import Entry
from anetools.program.declared import Declared


class Input(Op, keyword="input"):
    """A tensor that the caller supplies. In a model its type may be any of NumPy's; real numbers are float16."""

    operands = ()
    has_effect = True
    tensor: Declared
    colours: str = ""  # for an image, the order of its channels: rgb or bgr

    def result_shape(self, *inputs: Node) -> Shape:
        return self.tensor.shape or ()

    def result_dtype(self, *inputs: Node) -> str:
        return self.tensor.dtype or "float16"


class Output(Op, keyword="output"):
    """Gives its operand a name and, where the tensor states one, a type."""

    has_effect = True
    tensor: Declared

    def result_dtype(self, *inputs: Node) -> str:
        return self.tensor.dtype or inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0]


class Host(Op, keyword="host"):
    """A function that runs in NumPy, outside the engine. It must be one that pickle can store.

    Real operands come as float32, or for the reference as float64. Truth values that the engine made come as 0 and 1.
    """

    operands = ("values",)
    label: str  # the op's name in the user's model
    reason: str  # why it is not on the engine
    function: Callable[..., Array]
    shape: Shape
    dtype: str

    def result_shape(self, *inputs: Node) -> Shape:
        return self.shape

    def evaluate(self, *arrays: Array) -> Array:
        return self.function(*arrays)

    def beyond_the_engine(self, *inputs: Node) -> str:
        return self.reason


class RegisterTask(Op, keyword="task"):
    """A task that is given at register level. Nothing may move across it."""

    operands = ()
    has_effect = True
    entry: Entry

    def result_shape(self, *inputs: Node) -> Shape:
        return ()
