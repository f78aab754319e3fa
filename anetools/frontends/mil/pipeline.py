"""A pipeline's models as one function. They pass values to each other by name."""

from collections.abc import Callable, Mapping

import numpy as np

from anetools.base.errors import AneError, one_of
from anetools.frontends.interface import Feature
from anetools.frontends.mil.syntax import Argument, Block, Function, Statement, Type


def chained(stages: Mapping[str, Function], inputs: Mapping[str, Feature], outputs: Mapping[str, Feature]) -> Function:
    """A layer's name, and that of a variable which is no input or output of the pipeline, is STAGE/NAME."""
    last = {name: stage for stage, function in stages.items() for name in function.outputs if name in outputs}
    parameters: dict[str, Type] = {}
    features: dict[str, Feature] = {}
    latest: dict[str, tuple[str, Type, Feature]] = {}  # the variable that holds each value so far
    statements: list[Statement] = []
    for stage, function in stages.items():
        names = {name: name for name in last if last[name] == stage}
        bound: dict[str, str] = {}
        for name, kind in function.inputs.items():
            wanted = function.features.get(name, Feature())
            if name not in latest and (name in inputs or kind.held or wanted.fill is not None):
                given = inputs.get(name, wanted)
                features[name] = given._replace(fill=wanted.fill) if wanted.fill is not None else given
                parameters[name], latest[name] = kind, (name, kind, wanted)
            if name not in latest:
                raise AneError(f"{stage}: input: {one_of(name, dict.fromkeys([*inputs, *latest]))}")
            variable, held, feature = latest[name]
            if feature.colours != wanted.colours:
                found, expected = (each.colours or "an array" for each in (feature, wanted))
                raise AneError(f"{stage}: input {name!r}: found {found}, expected {expected}")
            if variable not in parameters and feature.colours in ("rgb", "bgr", "gray"):
                statements += _as_bytes(variable, held, f"{stage}/{name}/pixels")
                variable = f"{stage}/{name}/pixels"
            bound[name] = variable
            if held.element != kind.element:
                bound[name] = f"{stage}/{name}/cast"
                statements.append(
                    Statement("cast", {bound[name]: held._replace(element=kind.element)}, {"x": (variable,)})
                )
        statements += _in_stage(function, stage, bound, names)
        types = {**function.inputs, **{name: x for each in function.statements for name, x in each.results.items()}}
        for name in (each for each in function.outputs if each in types):
            feature = function.features.get(name, Feature())
            latest[name] = bound.get(name) or names.get(name, f"{stage}/{name}"), types[name], feature
            if name in names:
                features[name] = feature
    return Function(parameters, tuple(statements), tuple(outputs), features)


def _as_bytes(variable: str, kind: Type, result: str) -> list[Statement]:
    """An image between two models has 8 bits."""
    clip: dict[str, tuple[Argument, ...]] = {"x": (variable,), "alpha": (np.array(0.0),), "beta": (np.array(255.0),)}
    return [
        Statement("clip", {f"{result}/clip": kind}, clip),
        Statement("round", {result: kind}, {"x": (f"{result}/clip",)}),
    ]


def _in_stage(function: Function, stage: str, bound: Mapping[str, str], names: Mapping[str, str]) -> list[Statement]:
    def variable(name: str) -> str:
        return bound.get(name) or names.get(name, f"{stage}/{name}")

    return [_renamed(each, stage, variable) for each in function.statements]


def _renamed(statement: Statement, stage: str, variable: Callable[[str], str]) -> Statement:
    def variables(types: Mapping[str, Type]) -> dict[str, Type]:
        return {variable(name): kind for name, kind in types.items()}

    arguments = {
        key: tuple(variable(each) if isinstance(each, str) else each for each in given)
        for key, given in statement.arguments.items()
    }
    arguments["name"] = (np.array(f"{stage}/{statement.layer}"),)
    blocks = tuple(
        Block(
            variables(block.inputs),
            tuple(_renamed(each, stage, variable) for each in block.statements),
            tuple(map(variable, block.outputs)),
        )
        for block in statement.blocks
    )
    return Statement(statement.op, variables(statement.results), arguments, statement.place, blocks)
