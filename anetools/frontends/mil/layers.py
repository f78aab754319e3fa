"""The layers of a MIL function, from the types that it states."""

from collections.abc import Mapping, Sequence

import numpy as np

from anetools.base.errors import AneError, one_of
from anetools.frontends.interface import Feature, Shapes, by_name
from anetools.frontends.mil.modules import modules
from anetools.frontends.mil.syntax import BITS, Argument, Function, Statement, Type
from anetools.frontends.mil.translation import variable_shapes
from anetools.graph.layers import Compression, Extents, Layer, LayerGraph, Variable

_LITERALS = {"f": "fp32", "i": "int32", "u": "int32", "b": "bool"}
_BITS = {**BITS, "int8": 8, "uint8": 8}


def layer_graph(name: str, function: Function, given: Shapes, is_bare_text: bool) -> LayerGraph:
    """An input with open extents has the given shape, or else the model's default, or else 1 for each."""
    flexible = {name: kind for name, kind in function.inputs.items() if None in kind.shape}
    given = by_name({name: shape for name, shape in given.items() if name in ("", *flexible)}, flexible)
    assumed = {
        name: tuple(extent or 1 for extent in kind.shape)
        for name, kind in flexible.items()
        if name not in given and not function.features.get(name, Feature()).default_shape
    }
    shapes = variable_shapes(function, {**given, **assumed}) if flexible else {}

    def variable(name: str, kind: Type) -> Variable:
        return Variable(kind.element, shapes.get(name, kind.shape) if None in kind.shape else kind.shape)

    inputs = {name: variable(name, kind) for name, kind in function.inputs.items()}
    variables, layers = dict(inputs), list[Layer]()

    def add_all(statements: Sequence[Statement], within: str) -> None:
        for statement, module in zip(statements, modules(statements), strict=True):
            add(statement, module, within)

    def add(statement: Statement, module: str, within: str) -> None:
        for block in statement.blocks:
            variables.update({name: variable(name, kind) for name, kind in block.inputs.items()})
            add_all(block.statements, within or statement.op)
        given = {f"block{at}": block.outputs for at, block in enumerate(statement.blocks)}
        operands = {
            key: tuple(_operand(each, variables, statement) for each in arguments)
            for key, arguments in {**statement.arguments, **given}.items()
            if key != "name"
        }
        results = tuple(variable(*each) for each in statement.results.items())
        layer = Layer(
            statement.layer, statement.op, statement.op, operands, results, statement.place, module, within=within
        )
        if _is_folded(layer):
            results = tuple(Variable(x.dtype, x.shape, True, layer["val"].value, _compression(layer)) for x in results)
        elif statement.op != "classify":  # Core ML's own step after the network
            layers.append(layer)
        variables.update(zip(statement.results, results, strict=True))

    add_all(function.statements, "")
    return LayerGraph(name, inputs, tuple(layers), function.flexibility, is_bare_text, assumed)


def _operand(argument: Argument, variables: Mapping[str, Variable], statement: Statement) -> Variable:
    if isinstance(argument, np.ndarray):
        dtype = "fp16" if argument.dtype == np.float16 else _LITERALS.get(argument.dtype.kind, "string")
        return Variable(argument.dtype.name if argument.itemsize == 1 else dtype, argument.shape, True, argument)
    if argument not in variables:
        place = ": ".join(filter(None, (statement.place, statement.layer)))
        raise AneError(f"{place}: variable: {one_of(argument, reversed(list(variables)))}")
    return variables[argument]


def _is_folded(layer: Layer) -> bool:
    if layer.op == "shape":
        return None not in layer["x"].shape
    return not layer.inputs and not layer.op.startswith(("random_", "cond", "while_loop", "make_list"))


def _varying(shape: Extents) -> frozenset[int]:
    return frozenset(axis for axis, extent in enumerate(shape) if extent != 1)


def _compression(layer: Layer) -> Compression:
    """Of a folded layer's result. The ops that decompress may be chained."""
    rank = max(len(layer.result.shape), 1)
    match layer.op.removeprefix("constexpr_"):
        case "affine_dequantize" | "dequantize":
            axis = layer.integers("axis", (0,))[0] % rank
            return Compression(8, frozenset({axis} if layer["scale"].size > 1 else ()))
        case "blockwise_shift_scale" | "sparse_blockwise_shift_scale":
            data = layer["data"].compression
            bits = min(data.bits, _BITS.get(layer["data"].dtype, 8))
            return data._replace(bits=bits, scales=_varying(layer["scale"].shape))
        case "lut_to_dense" | "lut_to_sparse":
            lut = layer["lut"]
            if len(lut.shape) == 1:
                return Compression((lut.size - 1).bit_length())
            vectors = {layer.integers("vector_axis", (0,))[0] % rank} if lut.extent(-1) > 1 else set()
            bits = (lut.extent(-2) - 1).bit_length()
            return Compression(bits, frozenset(), _varying(lut.shape[:-2]), frozenset(vectors))
        case "sparse_to_dense":
            return layer["nonzero_data"].compression
        case "cast":
            return layer["x"].compression
    return Compression()
