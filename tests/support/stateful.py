"""A small decoder with a cache, as a package of two functions, and the same in NumPy."""

import numpy as np

LAYERS, HEADS, CONTEXT, SIZE = 2, 2, 16, 32
WIDTH = HEADS * SIZE
CACHE = (2 * LAYERS, HEADS, CONTEXT, SIZE)
TOKENS = {"decode": 1, "prefill": 4}
_rng = np.random.default_rng(0)
WEIGHTS = (_rng.normal(size=(LAYERS, 3, WIDTH, WIDTH)) / 8).astype(np.float16)
TABLE = _rng.uniform(0.5, 1.5, (CONTEXT, WIDTH)).astype(np.float16)


def inputs(position, tokens, seed=0):
    x = np.random.default_rng([seed, position]).normal(size=(tokens, WIDTH)).astype(np.float16)
    mask = np.where(np.arange(CONTEXT) <= position + np.arange(tokens)[:, None], 0, -30000).astype(np.float16)
    return {"x": x, "mask": mask, "at": np.array([position], np.int32)}


def step(cache, x, mask, at, weights=WEIGHTS):
    """Updates `cache`."""
    rows = slice(at[0], at[0] + len(x))
    x = x.astype(float) * TABLE[rows]
    for layer, matrices in enumerate(weights.astype(float)):
        q, k, v = ((x @ w.T).reshape(-1, HEADS, SIZE).transpose(1, 0, 2) for w in matrices)
        cache[layer, :, rows], cache[LAYERS + layer, :, rows] = k, v
        scores = q @ cache[layer].transpose(0, 2, 1) / 8 + mask
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        x = x + (shares / shares.sum(-1, keepdims=True) @ cache[LAYERS + layer]).transpose(1, 0, 2).reshape(x.shape)
    return x


def _function(tokens, weights):
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.mil import Function, types

    ports = {
        "x": mb.placeholder((tokens, WIDTH), types.fp16),
        "mask": mb.placeholder((tokens, CONTEXT), types.fp16),
        "at": mb.placeholder((1,), types.int32),
        "cache": mb.state_tensor_placeholder(CACHE, types.fp16),
    }
    with Function(ports, opset_version=ct.target.iOS18) as function:
        x, mask, at, cache = function.inputs.values()
        end = mb.add(x=at, y=tokens)
        rows = mb.slice_by_index(
            x=TABLE, begin=mb.concat(values=[at, [0]], axis=0), end=mb.concat(values=[end, [WIDTH]], axis=0)
        )
        x = mb.mul(x=x, y=mb.reshape(x=rows, shape=[tokens, WIDTH]))

        def cached(index, new):
            begin = mb.concat(values=[[index, 0], at, [0]], axis=0)
            stop = mb.concat(values=[[index + 1, HEADS], end, [SIZE]], axis=0)
            update = mb.expand_dims(x=new, axes=[0])
            whole = mb.slice_update(x=mb.read_state(input=cache), update=update, begin=begin, end=stop)
            whole = mb.coreml_update_state(state=cache, value=whole)
            part = mb.slice_by_index(x=whole, begin=[index, 0, 0, 0], end=[index + 1, *CACHE[1:]])
            return mb.squeeze(x=part, axes=[0])

        for layer, matrices in enumerate(weights):
            products = [
                mb.linear(x=x, weight=w, name=f"{name}{layer}") for name, w in zip("qkv", matrices, strict=True)
            ]
            q, k, v = (mb.transpose(x=mb.reshape(x=y, shape=[-1, HEADS, SIZE]), perm=[1, 0, 2]) for y in products)
            k, v = cached(layer, k), cached(LAYERS + layer, v)
            scores = mb.add(x=mb.mul(x=mb.matmul(x=q, y=k, transpose_y=True), y=np.float16(1 / 8)), y=mask)
            mixed = mb.transpose(x=mb.matmul(x=mb.softmax(x=scores, axis=-1), y=v), perm=[1, 0, 2])
            x = mb.add(
                x=x, y=mb.reshape(x=mixed, shape=[tokens, WIDTH]), name="y" if layer == LAYERS - 1 else f"h{layer}"
            )
        function.set_outputs([x])
    return function


def package(path, weights=WEIGHTS):
    import coremltools as ct
    from coremltools.converters.mil.mil import Program

    program = Program()
    for name, tokens in TOKENS.items():
        program.add_function(name, _function(tokens, weights))
    program.default_function_name, program.export_as_multifunction = "decode", True
    program.skip_all_passes = True
    ct.convert(program, minimum_deployment_target=ct.target.iOS18, skip_model_load=True).save(str(path))
    return path
