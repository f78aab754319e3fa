"""An .mlpackage for editing. All but its functions' ops, and the weights that change, stay as they are."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.mil import package, program_file, read_functions
from anetools.frontends.mil.syntax import Function, Statement, flattened
from anetools.frontends.mil.weights import member
from anetools.specs.mil import BlobRecord
from anetools.tools.audit.repair.editor import ModelEditor, ScalingRule, SourceLayer

_EPSILONS = {"layer_norm": 1e-5, "instance_norm": 1e-5, "l2_norm": 1e-6, "rsqrt": 1e-12, "inverse": 1e-4, "log": 1e-45}
_OP_NAMES = {"div": "real_div", "min": "minimum", "max": "maximum"}
_ELEMENTS = {"float16": "FLOAT16", "float32": "FLOAT32", "int32": "INT32", "bool": "BOOL"}
_FIELDS = {"f": "floats", "i": "ints", "b": "bools", "U": "strings"}


def _key(parameter: str, position: int) -> str:
    return f"{parameter}.{position}" if position else parameter


def _value(values: Array) -> Any:
    value = package.schema("MIL").Value()
    kind = value.type.tensorType
    kind.dataType = package.schema("MIL").DataType.Value(_ELEMENTS.get(values.dtype.name, "STRING"))
    kind.rank = values.ndim
    for extent in values.shape:
        kind.dimensions.add().constant.size = extent
    if values.dtype == np.float16:
        value.immediateValue.tensor.bytes.values = values.astype("<f2").tobytes()
    else:
        getattr(value.immediateValue.tensor, _FIELDS[values.dtype.kind]).values.extend(values.ravel().tolist())
    return value


def _operations(blocks: Iterable[Any]) -> Iterator[Any]:
    """Those in branches and loops too."""
    for operation in (each for block in blocks for each in block.operations):
        yield operation
        yield from _operations(operation.blocks)


def _rename_captured(operation: Any, names: Mapping[str, str]) -> None:
    inner = list(_operations(operation.blocks))
    for argument in (each for x in inner for bound in x.inputs.values() for each in bound.arguments if each.name):
        argument.name = names.get(argument.name, argument.name)
    for block in (each for x in (operation, *inner) for each in x.blocks):
        block.outputs[:] = [names.get(name, name) for name in block.outputs]


def _blobs(program: Any) -> Iterator[tuple[str, int]]:
    for function in program.functions.values():
        for operation in _operations(function.block_specializations.values()):
            inline = (each.value for bound in operation.inputs.values() for each in bound.arguments)
            yield from map(_place, (*operation.attributes.values(), *inline))


def _place(value: Any) -> tuple[str, int]:
    return value.blobFileValue.fileName, value.blobFileValue.offset


class PackageEditor:
    def __init__(self, path: Path) -> None:
        self._path, self._file = path, program_file(path)
        self._model, read = package.parse_specification(self._file.read_bytes()), read_functions(path)
        messages = self._model.mlProgram.functions
        if not messages:
            raise AneError("--fix: found a pipeline, expected one ML program; repair its models one at a time")
        self.functions = {name * (len(read) > 1): _FunctionEditor(messages[name], each) for name, each in read.items()}

    def save(self, path: Path) -> None:
        """New weights take the place of those that nothing reads any more, and are shared as those were."""
        added = [each for editor in self.functions.values() for each in editor.write()]
        shutil.copytree(self._path, path, copy_function=shutil.copyfile, ignore=_links_out_of(self._path))
        file, read = path / self._file.relative_to(self._path), set(_blobs(self._model.mlProgram))
        written: dict[tuple[str, int], Array] = {}
        for operation, values, former in added:
            is_free = former and _place(former) not in read and _can_overwrite(former, values)
            if is_free and np.array_equal(written.setdefault(_place(former), values), values):
                value = former
            else:
                value = _value(values)
            operation.attributes["val"].CopyFrom(value)
            operation.outputs[0].type.CopyFrom(value.type)
        for (name, offset), values in written.items():
            _overwrite(file.parent / name.removeprefix("@model_path/"), offset, values)
        file.write_bytes(self._model.SerializeToString())


class _FunctionEditor(ModelEditor):
    def __init__(self, function: Any, read: Function) -> None:
        self._block = function.block_specializations[function.opset]
        variables = (*function.inputs, *(each for operation in self._block.operations for each in operation.outputs))
        self._types = {each.name: each.type for each in variables}
        super().__init__((*self._types, *(name for x in flattened(read.statements) for name in (x.layer, *x.results))))
        self._literals: dict[str, Array] = {}
        self._unnamed: set[str] = set()  # literals that stand inside an op, or are its defaults
        self._added: dict[str, tuple[Array, str]] = {}  # each with the literal that it replaces
        self.inputs, self.outputs = set(read.inputs), set(read.outputs)
        self.steps = [self._read(*each) for each in zip(self._block.operations, read.statements, strict=True)]

    def _read(self, operation: Any, statement: Statement) -> SourceLayer:
        outputs, operands = list(statement.results), {f".{name}": name for name in statement.captured}
        if statement.op == "const" and np.asarray(values := statement.arguments["val"][0]).dtype.kind == "f":
            self._literals[outputs[0]] = np.asarray(values)
        arguments = {parameter: statement.arguments[parameter] for parameter in operation.inputs}
        if statement.op in _EPSILONS:
            dtype = statement.results[outputs[0]].numpy
            arguments.setdefault("epsilon", (np.array(_EPSILONS[statement.op], dtype),))
        for parameter, given in arguments.items():
            for at, argument in enumerate(given):
                if isinstance(argument, str):
                    operands[_key(parameter, at)] = argument
                elif argument.dtype.kind == "f":
                    name = operands[_key(parameter, at)] = self.fresh(
                        outputs[0] if outputs else statement.op, parameter
                    )
                    self._literals[name] = argument
                    self._unnamed.add(name)
        is_plain = not statement.op.startswith(("reduce_log", "scaled_", "softplus_"))
        changes_kind = statement.op == "cast" and not all(map(self._dtype, (operands.get("x", ""), outputs[0])))
        rule = ScalingRule() if changes_kind else self.rule(statement.op, operands)
        return SourceLayer(statement.layer, operands, outputs, rule, operation, is_plain)

    def _dtype(self, name: str) -> str | None:
        """Of a tensor of real numbers."""
        code = self._types[name].tensorType.dataType if name in self._types else None
        codes = package.schema("MIL").DataType
        return next((dtype for dtype in ("float16", "float32") if codes.Value(_ELEMENTS[dtype]) == code), None)

    def is_literal(self, name: str) -> bool:
        return name in self._literals

    def literal(self, name: str) -> Array:
        return self._literals[name]

    def with_values(self, name: str, values: Array) -> str:
        new = self.fresh(name, "scaled")
        self._added[new] = np.asarray(values), name
        return new

    def _made(self, op: str, arguments: dict[str, str | Array], output: str, layer: str, kind: Any) -> SourceLayer:
        operands = {}
        for parameter, argument in arguments.items():
            operands[parameter] = argument if isinstance(argument, str) else self.fresh(output, parameter)
            if not isinstance(argument, str):
                self._added[operands[parameter]] = argument, ""
        self._types[output] = kind
        return SourceLayer(layer, operands, [output], ScalingRule(), _operation(op, output, layer, kind))

    def step(self, op: str, operands: Sequence[str | float], output: str, layer: str, like: str) -> SourceLayer:
        dtype = self._dtype(like)
        values = (each if isinstance(each, str) else np.array(each, dtype) for each in operands)
        arguments: dict[str, str | Array] = dict(zip("xy", values, strict=False))
        if op == "log":
            arguments["epsilon"] = np.array(0, dtype)
        return self._made(_OP_NAMES.get(op, op), arguments, output, layer, self._types[like])

    def reduction(
        self, function: str, x: str, axes: Sequence[int], keeps: bool, output: str, layer: str
    ) -> SourceLayer:
        kind = package.schema("MIL").ValueType()
        kind.CopyFrom(self._types[x])
        for axis in sorted(axes, reverse=True):
            if keeps:
                kind.tensorType.dimensions[axis].constant.size = 1
            else:
                del kind.tensorType.dimensions[axis]
                kind.tensorType.rank -= 1
        arguments: dict[str, str | Array] = {"x": x, "axes": np.array(axes, np.int32), "keep_dims": np.array(keeps)}
        return self._made(f"reduce_{function}", arguments, output, layer, kind)

    def rename(self, step: SourceLayer, position: int) -> str:
        known = self._types[step.outputs[position]]
        self._types[super().rename(step, position)] = known
        return step.outputs[position]

    def _written(self, step: SourceLayer) -> Any:
        operation = package.schema("MIL").Operation()
        operation.CopyFrom(step.message)
        for declared, name in zip(operation.outputs, step.outputs, strict=True):
            declared.name = name
        _rename_captured(operation, {key[1:]: name for key, name in step.operands.items() if key.startswith(".")})
        for key, name in step.operands.items():
            parameter, _, position = key.partition(".")
            if parameter and name not in self._unnamed:
                arguments = operation.inputs[parameter].arguments
                (arguments[int(position or 0)] if arguments else arguments.add()).name = name
        return operation

    def write(self) -> list[tuple[Any, Array, Any]]:
        """Into the function's message. Returns each new constant, still empty, with its values and the former value."""
        stored = {each.outputs[0].name: each for each in self._block.operations if each.type == "const"}
        formers = [
            deepcopy(stored[old].attributes["val"]) if old in stored else None for _, old in self._added.values()
        ]
        constants = [_operation("const", name, name, package.schema("MIL").ValueType()) for name in self._added]
        operations = [*constants, *map(self._written, self.live()[0])]
        del self._block.operations[:]
        self._block.operations.extend(operations)
        return list(zip(self._block.operations, (x for x, _ in self._added.values()), formers, strict=False))


def _can_overwrite(former: Any, values: Array) -> bool:
    """Only in a file of the copy, and in the same format."""
    relative = Path(former.blobFileValue.fileName.removeprefix("@model_path/"))
    is_inside = bool(relative.parts) and not relative.is_absolute() and ".." not in relative.parts
    return is_inside and former.type.tensorType.dataType == _value(np.zeros((), values.dtype)).type.tensorType.dataType


def _operation(op: str, output: str, layer: str, kind: Any) -> Any:
    operation = package.schema("MIL").Operation(type=op)
    operation.outputs.add(name=output).type.CopyFrom(kind)
    operation.attributes["name"].CopyFrom(_value(np.array(layer)))
    return operation


def _links_out_of(folder: Path) -> Any:
    """What a copy leaves out: no link may bring a file from elsewhere into it, or lead round in a circle."""

    def is_member(link: Path) -> bool:
        with suppress(AneError):
            return member(folder, str(link.relative_to(folder))).is_file()
        return False

    def ignored(parent: str, names: list[str]) -> list[str]:
        return [each.name for each in map(Path(parent).joinpath, names) if each.is_symlink() and not is_member(each)]

    return ignored


def _overwrite(path: Path, offset: int, values: Array) -> None:
    with path.open("r+b") as stream:
        stream.seek(offset)
        stream.seek(BlobRecord.parse(stream.read(BlobRecord.sizeof())).offset)
        stream.write(values.astype(values.dtype.newbyteorder("<")).tobytes())
