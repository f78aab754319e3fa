"""Small Core ML models and MIL texts, made for tests."""

import contextlib
import io
import struct

import numpy as np
import pytest

HEADER = 'program(1.3)\n[buildInfo = dict<string, string>({{"a", "b]"}})]\n{\n'


def mil_text(inputs, *statements, outputs="y"):
    """The first statement is on line 5."""
    body = "".join(f"    {each};\n" for each in statements)
    return f"{HEADER}  func main<ios18>({inputs}) {{\n{body}  }} -> ({outputs});\n}}\n"


def weight_file(*blobs):
    """The bytes of a file with these (type code, data), and the offset of each one's record."""
    data, offsets = struct.pack("<II56x", len(blobs), 2), []
    for code, blob in blobs:
        offsets.append(len(data))
        data += struct.pack("<IIQQ", 0xDEADBEEF, code, len(blob), len(data) + 64).ljust(64, b"\xaa")
        data += blob.ljust(-(-len(blob) // 64) * 64, b"\0")
    return data, offsets


def coremltools():
    with contextlib.redirect_stderr(io.StringIO()):
        return pytest.importorskip("coremltools")


def mil_builder():
    return coremltools().converters.mil.Builder


def save_package(path, build, target="iOS18", convert=None, **inputs):
    """`build` takes coremltools' builder and a variable for each input array. No pass rewrites what it makes."""
    ct = coremltools()
    mil, opset = ct.converters.mil.mil, getattr(ct.target, target)
    specs = {
        name: mil.Builder.placeholder(x.shape, mil.types.numpy_type_to_builtin_type(x.dtype))
        for name, x in inputs.items()
    }
    with mil.Function(specs, opset_version=opset) as function:
        results = build(mil.Builder, *function.inputs.values())
        function.set_outputs(list(results) if isinstance(results, list | tuple) else [results])
    program = mil.Program()
    program.add_function("main", function)
    with contextlib.redirect_stderr(io.StringIO()):
        options = {"pass_pipeline": ct.PassPipeline.EMPTY, "skip_model_load": True, **(convert or {})}
        ct.convert(program, minimum_deployment_target=opset, **options).save(str(path))
    return [each.name for each in function.outputs]


def inferred_by_coremltools(build, target="iOS18", **inputs):
    """What coremltools computes for the same ops on constants."""
    ct = coremltools()
    mil = ct.converters.mil.mil
    with mil.Function({}, opset_version=getattr(ct.target, target)):
        results = build(mil.Builder, *(mil.Builder.const(val=each) for each in inputs.values()))
    results = results if isinstance(results, list | tuple) else [results]
    values = [each.op.materialized_val_inference() if each.val is None else each.val for each in results]
    return [np.asarray(each) for each in values]


def converted(build, shapes, target="iOS18", **options):
    """An MLModel by coremltools' usual passes, from float32 inputs of these shapes. None is an open extent."""
    ct = coremltools()
    mil, opset = ct.converters.mil.mil, getattr(ct.target, target)
    specs = {
        name: mil.Builder.placeholder([n or mil.get_new_symbol() for n in shape]) for name, shape in shapes.items()
    }
    with mil.Function(specs, opset_version=opset) as function:
        results = build(mil.Builder, *function.inputs.values())
        function.set_outputs(list(results) if isinstance(results, list | tuple) else [results])
    if "outputs" in options:
        function.set_output_types(options["outputs"])
    program = mil.Program()
    program.add_function("main", function)
    with contextlib.redirect_stderr(io.StringIO()):
        return ct.convert(program, minimum_deployment_target=opset, **options)
