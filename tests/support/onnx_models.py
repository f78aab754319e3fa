"""Small ONNX models, written in the package's text syntax, and what onnxruntime makes of them."""

import numpy as np
import onnx
from onnx import numpy_helper

import anetools


def model(text, opset=20, **weights):
    """`text` is a graph's signature and body, as in `(float[2] x) => (y) { y = Relu(x) }`; functions may follow.

    A weight that is given as a tuple is seeded noise of that shape.
    """
    built = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]> small {text}')
    rng = np.random.default_rng(1)
    for name, value in weights.items():
        array = rng.normal(0, 0.5, value).astype(np.float32) if isinstance(value, tuple) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        built.graph.initializer.append(numpy_helper.from_array(array, name))
    return built


def saved(built, folder):
    onnx.save(built, folder / "model.onnx")
    return folder / "model.onnx"


def sample_inputs(built):
    """Seeded noise that fp16 holds exactly, and 0 and 1 for other types."""
    rng, inputs = np.random.default_rng(2), {}
    for declared in built.graph.input:
        tensor = declared.type.tensor_type
        shape, dtype = (
            [each.dim_value for each in tensor.shape.dim],
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type),
        )
        values = rng.normal(size=shape).astype(np.float16) if dtype.kind == "f" else rng.integers(0, 2, shape)
        inputs[declared.name] = values.astype(dtype)
    return inputs


def by_onnxruntime(built, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(built.SerializeToString(), options)
    return dict(zip((each.name for each in built.graph.output), session.run(None, inputs), strict=True))


def relative_error(found, expected):
    assert found.shape == expected.shape
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    return np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1)


def checked(built, folder, inputs=None, tolerance=1e-2):
    """The loaded model, once its reference and its run on the emulator both agree with onnxruntime."""
    inputs = sample_inputs(built) if inputs is None else inputs
    loaded = anetools.load(saved(built, folder), shapes={name: x.shape for name, x in inputs.items()})
    reference, chip = anetools.run(loaded, inputs, arithmetic="reference"), anetools.run(loaded, inputs)
    for name, expected in by_onnxruntime(built, inputs).items():
        assert relative_error(reference[name], expected) < 1e-5, name
        assert relative_error(chip[name], expected) < tolerance, name
    return loaded


def keywords(graph):
    """The graph's ops, less those that cost nothing."""
    return [
        node.op.keyword for node in graph.nodes if node.op.keyword not in ("input", "output", "constant", "reshape")
    ]
