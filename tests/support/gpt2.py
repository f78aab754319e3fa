"""The forward pass of the GPT-2 training step that allbilly/ane (05564ddd, gpt2/training/) ran on an M1."""

import numpy as np

# fmt: off
TOKENS = [
    464, 4196, 47986, 7117, 460, 2193, 422, 6096, 13, 775, 4512, 257, 3303, 2746, 319, 257, 1402, 15458, 11, 8996, 663,
    16277, 351, 262, 1306, 16326, 11, 290, 4296, 262, 19590, 284, 4646,
]
# fmt: on
PROGRAMS = (
    "layernorm_32_768_forward",
    "linear_32_768_768_forward",
    "linear_32_768_3072_forward",
    "linear_32_3072_768_forward",
    "attention_qk_forward",
    "attention_av_forward",
    "softmax_12_32_forward",
    "gelu_32_3072_forward",
    "add_32_768",
)


def loss(run, weights):
    """`run(name, *operands)` gives the result of one of the programs."""
    weights = {name: array.astype(np.float16) for name, array in weights.items()}
    words, places = (weights[f"{name}.weight"].astype(np.float32) for name in ("wte", "wpe"))

    def norm(x, layer):
        return run("layernorm_32_768_forward", x, weights[f"{layer}.weight"], weights[f"{layer}.bias"])

    def linear(x, layer, columns=slice(None)):
        matrix, bias = weights[f"{layer}.weight"][:, columns], weights[f"{layer}.bias"][columns]
        return run(f"linear_32_{matrix.shape[0]}_{matrix.shape[1]}_forward", x, matrix, bias)

    def attention(x, layer):
        q, k, v = (linear(x, f"{layer}.c_attn", slice(first, first + 768)) for first in (0, 768, 1536))
        q, k, v = (each.reshape(32, 12, 64).swapaxes(0, 1) for each in (q, k, v))
        scores = run("attention_qk_forward", q, k.swapaxes(1, 2))
        shares = run("softmax_12_32_forward", scores, np.triu(np.full((32, 32), -10000), 1))
        heads = run("attention_av_forward", shares, v)[0]
        return linear(heads.swapaxes(0, 1).reshape(32, 768), f"{layer}.c_proj")

    x = (words[TOKENS[:-1]] + places[:32]).astype(np.float16)
    for block in (f"h.{number}" for number in range(12)):
        x = run("add_32_768", x, attention(norm(x, f"{block}.ln_1"), f"{block}.attn"))
        hidden = run("gelu_32_3072_forward", linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"))
        x = run("add_32_768", x, linear(hidden, f"{block}.mlp.c_proj"))
    return _cross_entropy(norm(x, "ln_f").reshape(32, 768).astype(np.float32), words)


def _cross_entropy(hidden, words):
    """In float32, with each logit's terms added in order. A product of two fp16 is exact, as if it were fused."""
    logits = np.zeros((len(hidden), len(words)), np.float32)
    for features, embeddings in zip(hidden.T, np.ascontiguousarray(words.T), strict=True):
        logits += features[:, None] * embeddings
    logits -= logits.max(axis=1, keepdims=True)
    return float((np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(32), TOKENS[1:]]).mean())
