"""Convert SmolLM2-135M-Instruct with coremltools, and write text with it on the emulator.

    pip install ".[models]"
    python examples/llm.py "Why is the sky blue?" --generation m4

The package is laid out as Neural Engine projects do it: the cache is one Core ML state that is written at a run-time
position, and `prefill` and `decode` are two functions that share their weights. It is kept for the next run.
"""

import argparse
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

import anetools

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 256
TOKENS = {"decode": 1, "prefill": 16}
HEAD_PARTS = 4  # so that no tensor is over 16384 wide, which the M1 and M2 refuse
RESIDUAL_SCALE = 1 / 4  # the residual stream passes 32768, where the accumulator overflows; the norms undo any scale


def decoder(source: Any) -> Any:
    """The same network as a PyTorch module with a cache of fixed size."""
    import torch
    from torch.nn import functional

    config, body = source.config, source.model
    layers, groups, size = config.num_hidden_layers, config.num_key_value_heads, config.head_dim

    def norm(x: Any, module: Any) -> Any:
        """An RMS norm as the layer norm of [x, -x], whose squares the engine sums beyond the range of fp16."""
        epsilon = config.rms_norm_eps * RESIDUAL_SCALE**2
        both = functional.layer_norm(torch.cat([x, -x], -1), [2 * config.hidden_size], eps=epsilon)
        return both[:, : config.hidden_size] * module.weight

    class Decoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.layers, self.norm = 1, body.layers, body.norm
            with torch.no_grad():
                cos, sin = body.rotary_emb(torch.zeros(1), torch.arange(CONTEXT)[None])
                self.head = torch.nn.ParameterList(source.lm_head.weight.clone().chunk(HEAD_PARTS))
                self.embedding = torch.nn.Embedding.from_pretrained(body.embed_tokens.weight * RESIDUAL_SCALE)
                for layer in self.layers:
                    layer.self_attn.o_proj.weight *= RESIDUAL_SCALE
                    layer.mlp.down_proj.weight *= RESIDUAL_SCALE
            self.cos, self.sin, self.mask = cos[0], sin[0], torch.full((CONTEXT, CONTEXT), -30000.0).triu(1)
            self.register_buffer("cache", torch.zeros(2 * layers, groups, CONTEXT, size))

        def forward(self, ids: Any, position: Any) -> Any:
            rows = slice(position[0], position[0] + self.tokens)
            # coremltools cannot tell the size of a slice at a position, so each is given a fixed shape.
            cos, sin = (each[rows].reshape(self.tokens, size) for each in (self.cos, self.sin))
            mask = self.mask[rows].reshape(self.tokens, CONTEXT)

            def heads(x: Any) -> Any:
                return x.reshape(self.tokens, -1, size).transpose(0, 1)

            def rotated(x: Any) -> Any:
                return x * cos + torch.cat([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin

            x = self.embedding(ids)
            for at, layer in enumerate(self.layers):
                attention, h = layer.self_attn, norm(x, layer.input_layernorm)
                self.cache[at, :, rows] = rotated(heads(attention.k_proj(h)))
                self.cache[layers + at, :, rows] = heads(attention.v_proj(h))
                q = rotated(heads(attention.q_proj(h))).reshape(groups, -1, size)
                scores = (q @ self.cache[at].transpose(1, 2) * size**-0.5).reshape(-1, self.tokens, CONTEXT)
                mixed = (scores + mask).softmax(-1).reshape(groups, -1, CONTEXT) @ self.cache[layers + at]
                x = x + attention.o_proj(mixed.reshape(-1, self.tokens, size).transpose(0, 1).flatten(1))
                x = x + layer.mlp(norm(x, layer.post_attention_layernorm))
            h = norm(x, self.norm)
            return tuple(functional.linear(h, part) for part in self.head)

    return Decoder().eval()


def convert(package: Path) -> None:
    import coremltools as ct
    import torch
    from transformers import AutoModelForCausalLM

    module = decoder(AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32))
    functions = ct.utils.MultiFunctionDescriptor()
    package.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=package.parent) as folder, torch.no_grad():
        for name, module.tokens in TOKENS.items():
            example = {
                "ids": torch.zeros(module.tokens, dtype=torch.int32),
                "position": torch.zeros(1, dtype=torch.int32),
            }
            ct.convert(
                torch.jit.trace(module, tuple(example.values()), check_trace=False),
                inputs=[ct.TensorType(key, each.shape, np.int32) for key, each in example.items()],
                outputs=[ct.TensorType(f"logits{part}", dtype=np.float16) for part in range(HEAD_PARTS)],
                states=[ct.StateType(ct.TensorType(shape=module.cache.shape, dtype=np.float16), "cache")],
                minimum_deployment_target=ct.target.iOS18,
                skip_model_load=True,
            ).save(f"{folder}/{name}.mlpackage")
            functions.add_function(f"{folder}/{name}.mlpackage", "main", name)
        functions.default_function_name = "decode"
        ct.utils.save_multifunction(functions, f"{folder}/both.mlpackage")
        Path(folder, "both.mlpackage").rename(package)


def logits(model: anetools.Model, ids: Sequence[int], position: int, state: anetools.State) -> np.ndarray:
    """A row for each token. Padding follows them, where the mask hides it until later tokens overwrite it."""
    padded = np.pad(ids, (0, model.inputs[0].shape[0] - len(ids)))
    outputs = model.predict({"ids": padded, "position": [position]}, state)
    return np.concatenate([outputs[f"logits{part}"] for part in range(HEAD_PARTS)], -1)[: len(ids)]


def generate(models: dict[str, anetools.Model], prompt: Sequence[int], progress: Progress) -> Iterator[int]:
    """The likeliest token each time, until the cache is full."""
    state, batch = models["decode"].make_state(), TOKENS["prefill"]
    for start in progress.track(range(0, len(prompt), batch), description="reading the prompt"):
        scores = logits(models["prefill"], prompt[start : start + batch], start, state)
    for position in range(len(prompt), CONTEXT):
        yield (token := int(scores[-1].argmax()))
        scores = logits(models["decode"], [token], position, state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--generation", default="m1", help="the chip")
    parser.add_argument("--tokens", type=int, default=48, help="the most to write")
    parser.add_argument("--package", type=Path, default=Path("build/smollm2.mlpackage"))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "the result rests on inferred rules")  # no task words for state are published

    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    chat = [{"role": "user", "content": options.prompt}]
    prompt = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False))
    if len(prompt) >= CONTEXT:
        parser.error(f"found a prompt of {len(prompt)} tokens, expected under {CONTEXT}")
    if not options.package.exists():
        convert(options.package)

    written: list[int] = []
    with Progress(console=Console(stderr=True), transient=True) as progress:
        models = {
            name: anetools.load(options.package, generation=options.generation, function=name)
            for name in progress.track(TOKENS, description="compiling")
        }
        writing, start = progress.add_task("writing", total=options.tokens), time.perf_counter()
        for token in generate(models, prompt, progress):
            if token == tokenizer.eos_token_id or len(written) == options.tokens:
                break
            start = start if written else time.perf_counter()
            written.append(token)
            progress.advance(writing)
    here = len(written) / (time.perf_counter() - start)
    print(tokenizer.decode(written))
    seconds = anetools.cost(models["decode"], platform="macos").seconds
    print(f"\nAn estimated {1 / seconds:.0f} tokens a second on the {options.generation}; {here:.1f} in the emulator.")


if __name__ == "__main__":
    try:
        main()
    except anetools.AneError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
