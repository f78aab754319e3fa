"""A transformer block written in ops."""

import numpy as np

from support.op_models import Model

TOKENS, WIDTH, HEADS = 19, 48, 3


def test_an_attention_block_matches_numpy_within_table_error():
    rng, model = np.random.default_rng(0), Model()
    op = model.op

    def normal(*shape, scale=1.0):
        return (rng.standard_normal(shape) * scale).astype(np.float16)

    def dense(x, outputs, **options):
        inputs = model.values[x].shape[-1]
        return op(
            "linear", x, weights=normal(outputs, inputs, scale=inputs**-0.5), bias=normal(outputs, scale=0.1), **options
        )

    def norm(x):
        return op("layer_norm", x, weights=1 + normal(WIDTH, scale=0.1), bias=normal(WIDTH, scale=0.1))

    def heads(x, axes):
        return op("transpose", op("reshape", dense(x, WIDTH), shape=[TOKENS, HEADS, -1]), axes=axes)

    x = model.input(normal(TOKENS, WIDTH))
    normed = norm(x)
    queries, keys, values = heads(normed, [1, 0, 2]), heads(normed, [1, 2, 0]), heads(normed, [1, 0, 2])
    scores = op("mul", op("matmul", queries, keys), (WIDTH // HEADS) ** -0.5)
    attention = op("softmax", op("add", scores, np.triu(np.full((TOKENS, TOKENS), -1e4), 1)))
    mixed = op("reshape", op("transpose", op("matmul", attention, values), axes=[1, 0, 2]), shape=[TOKENS, WIDTH])
    x = op("add", x, dense(mixed, WIDTH))
    y = op("add", x, dense(dense(norm(x), 4 * WIDTH, activation="gelu"), WIDTH))
    # The gelu table errs by up to 0.006, and the last layer, of unit gain, sums 192 such errors.
    model.verify(y, attention, atol=0.012)
