"""Small Core ML models and MIL texts, made for tests."""

import contextlib
import io
import struct

import numpy as np
import pytest

import anetools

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


_BLOB_CODES = {"fp16": 1, "uint8": 3, "int8": 4, "int4": 8, "uint1": 9, "uint2": 10, "uint4": 11}


class Mil:
    """A MIL text with its file of weights."""

    def __init__(self, folder):
        self.folder, self.blobs, self.lines = folder, [], []

    def blob(self, kind, array):
        data = array.astype(np.float16 if kind == "fp16" else np.uint8)
        if kind[-1] in "124":
            bits = np.unpackbits(data.reshape(-1, 1), axis=1, count=int(kind[-1]), bitorder="little")
            data = np.packbits(bits, bitorder="little")
        self.blobs.append((_BLOB_CODES[kind], data.tobytes()))
        place = f'path = string("@model_path/w.bin"), offset = uint64({weight_file(*self.blobs)[1][-1]})'
        return f"tensor<{kind}, {list(array.shape)}>(BLOBFILE({place}))"

    def add(self, shape, text, kind="fp16"):
        self.lines.append(f"tensor<{kind}, {list(shape)}> t{len(self.lines)} = {text}")
        return f"t{len(self.lines) - 1}"

    def load(self, shape, generation, kind="fp16"):
        (self.folder / "w.bin").write_bytes(weight_file(*self.blobs)[0])
        text = mil_text(f"tensor<{kind}, {list(shape)}> x", *self.lines, outputs=f"t{len(self.lines) - 1}")
        (self.folder / "m.mil").write_text(text)
        return anetools.load(self.folder / "m.mil", generation=generation, partition="engine")

    def compressed(self, rng, shape, group=0, codes="", scaled=False, pruned=False):
        """Random weights in one of coremltools' forms: their name, and their values."""
        ones, mask = (1,) * (len(shape) - 1), rng.random(shape) < (0.3 if pruned else 1)
        kept, pair = (int(mask.sum()),), f"tensor<uint1, {list(shape)}> mask{len(self.lines)}, "

        def stored(kind, values):
            return self.blob(kind, values[mask] if pruned else values)

        def masked(text):
            name = self.add(kept, text)
            self.lines[-1] = pair.replace("mask", f"mask{name}") + self.lines[-1]
            return name

        bits = self.blob("uint1", mask) if pruned else None
        if group:
            lut = rng.normal(0, 0.3, (shape[0] // group, 16)).astype(np.float16)
            indexes = rng.integers(0, 16, shape)
            values = lut[np.arange(shape[0]).reshape(-1, *ones) // group, indexes]
            lut, indexes = self.blob("fp16", lut.reshape(-1, *ones, 16, 1)), stored("uint4", indexes)
            if pruned:
                name = masked(
                    f"constexpr_lut_to_sparse(indices_mask = {bits}, indices_nonzero_data = {indexes}, lut = {lut})"
                )
            else:
                name = self.add(shape, f"constexpr_lut_to_dense(indices = {indexes}, lut = {lut})")
        else:
            half = 1 << int(codes[-1]) - 1 if codes else 0
            values = rng.integers(-half, half, shape) if codes else rng.normal(0, 0.3, shape).astype(np.float16)
            name = stored(codes or "fp16", values + half * codes.startswith("u"))
        if codes or scaled:
            scale = (rng.uniform(0.2, 0.6, (shape[0], *ones)) / (half if codes else 1)).astype(np.float16)
            values, more = values * scale.astype(float), f"scale = {self.blob('fp16', scale)}"
            if codes.startswith("u"):
                more += f", offset = {self.blob(codes, np.full(scale.shape, half))}"
            if pruned:
                name = masked(
                    f"constexpr_sparse_blockwise_shift_scale(data_mask = {bits}, nonzero_data = {name}, {more})"
                )
            else:
                name = self.add(shape, f"constexpr_blockwise_shift_scale(data = {name}, {more})")
        if pruned:
            name = self.add(shape, f"constexpr_sparse_to_dense(nonzero_data = {name}, mask = {bits})")
        return name, values * mask.astype(float)
