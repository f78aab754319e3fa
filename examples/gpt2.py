"""Write text with GPT-2 on the emulator.

pip install ".[onnx]" torch transformers onnxscript
python examples/gpt2.py "The lighthouse stands on a rock" --compare
ane info gpt2.onnx
"""

import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

import anetools

MODEL = "openai-community/gpt2"
WINDOW = 64  # tokens: the engine's shapes are fixed


def in_pytorch() -> Any:
    """GPT-2 from tokens to logits."""
    import torch
    from transformers import GPT2LMHeadModel

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = GPT2LMHeadModel.from_pretrained(MODEL)

        def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
            return self.model(input_ids, use_cache=False).logits

    return Logits().eval().requires_grad_(False)


def export(path: Path) -> None:
    import torch

    tokens = torch.zeros((1, WINDOW), dtype=torch.int64)
    torch.onnx.export(in_pytorch(), (tokens,), path, input_names=["input_ids"], output_names=["logits"], verbose=False)


def top_tokens(model: anetools.Model, tokens: Sequence[int]) -> NDArray[np.int64]:
    """The likeliest token after each of these. No position sees a later one, so the padding changes nothing."""
    window = np.zeros(model.inputs[0].shape, np.int64)
    window[0, : len(tokens)] = tokens
    return anetools.run(model, {"input_ids": window})["logits"][0, : len(tokens)].argmax(-1)


def continuation(model: anetools.Model, prompt: Sequence[int]) -> Iterator[int]:
    """Greedy, and without end: once the window is full, it slides."""
    tokens, window = list(prompt), model.inputs[0].shape[1]
    while True:
        tokens.append(int(top_tokens(model, tokens[-window:])[-1]))
        yield tokens[-1]


def agreement(model: anetools.Model, tokens: Sequence[int]) -> str:
    import torch

    expected = in_pytorch()(torch.tensor([tokens]))[0].argmax(-1).numpy()
    same = np.sum(top_tokens(model, tokens) == expected)
    return f"PyTorch has the same top token at {same} of {len(tokens)} positions"


@click.command(help=f"Continue PROMPT with {MODEL}, compiled for the Neural Engine and run on the emulator.")
@click.argument("prompt", default="The lighthouse stands on a rock")
@click.option("-n", "--tokens", "count", type=click.IntRange(0), default=20, show_default=True, help="How many to add.")
@click.option(
    "--model",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    default="gpt2.onnx",
    show_default=True,
    help="The ONNX file, which is exported if it is missing.",
)
@click.option("--generation", default="h13", show_default=True, help="The chip to compile for.")
@click.option("--compare", is_flag=True, help="Count the positions where PyTorch has the same top token.")
def main(prompt: str, count: int, path: Path, generation: str, compare: bool) -> None:
    warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
    try:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        if not path.exists():
            export(path)
        model = anetools.load(path, generation=generation)
        tokens = tokenizer(prompt).input_ids or [tokenizer.bos_token_id]
        click.echo(prompt, nl=False)
        for token in islice(continuation(model, tokens), count):
            tokens.append(token)
            click.echo(tokenizer.decode(token), nl=False)
        click.echo()
        if compare:
            click.echo(agreement(model, tokens[-model.inputs[0].shape[1] :]))
    except ImportError as error:
        raise click.UsageError(f"{error}; run: pip install torch transformers onnxscript") from None
    except (OSError, anetools.AneError) as error:
        raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()
