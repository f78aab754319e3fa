"""Build ResNet-18 as one .hwx, and classify photographs by running that file.

pip install ".[resnet]"
python examples/resnet18.py photo.jpg
ane run resnet18.hwx --input image.npy --trace   # after --save-input image.npy
"""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

import anetools

Array = NDArray[Any]
MODEL = "timm/resnet18.a1_in1k"
SIZE, CROP = 224, 0.95  # the crop's side, and its share of the image's shorter side
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
EPSILON = 1e-5  # of the batch norms


def load_weights(folder: Path | None = None) -> dict[str, Array]:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(folder / "model.safetensors" if folder else hf_hub_download(MODEL, "model.safetensors"))


def folded(weights: Mapping[str, Array], conv: str, norm: str) -> tuple[Array, Array]:
    """A convolution and the batch norm after it, as one convolution with a bias."""
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + EPSILON)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
    return weights[f"{conv}.weight"] * gain[:, None, None, None], bias


def build(weights: Mapping[str, Array], size: int = SIZE) -> anetools.Program:
    net = anetools.Builder()
    x = net.input("image", (1, 3, size, size))
    x = net.conv(x, *folded(weights, "conv1", "bn1"), stride=2, padding=3, activation="relu")
    x = net.pool(x, "max", 3, stride=2, padding=1)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        first, second = (folded(weights, f"{block}.conv{n}", f"{block}.bn{n}") for n in (1, 2))
        y = net.conv(x, *first, stride=2 if halves else 1, padding=1, activation="relu")
        y = net.conv(y, *second, padding=1)
        if halves:
            x = net.conv(x, *folded(weights, f"{block}.downsample.0", f"{block}.downsample.1"), stride=2)
        x = net.add(x, y, activation="relu")
    x = net.reduce(x, "mean", ("h", "w"))
    net.output("logits", net.conv(x, weights["fc.weight"][:, :, None, None], weights["fc.bias"]))
    return net.build()


def preprocess(path: Path) -> Array:
    """The middle of a photograph, scaled and normalised as the model was trained."""
    from PIL import Image

    with Image.open(path) as photo:
        side = min(photo.size) * CROP
        left, top = (photo.width - side) / 2, (photo.height - side) / 2
        crop = photo.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
    return ((np.asarray(crop) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32)


def class_names(folder: Path | None) -> dict[str, str]:
    """ImageNet's names, which timm's repository lacks and Microsoft's ResNet has. Without them, classes are numbers."""
    from huggingface_hub import hf_hub_download

    try:
        config = folder / "config.json" if folder else Path(hf_hub_download("microsoft/resnet-50", "config.json"))
        return dict(json.loads(config.read_text()).get("id2label", {}))
    except OSError:
        return {}


@click.command(help=f"Build {MODEL} as one .hwx, and classify PHOTOS by running that file.")
@click.argument("photos", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--weights",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with model.safetensors, in place of Hugging Face.",
)
@click.option("-o", "--output", type=click.Path(path_type=Path), default="resnet18.hwx", show_default=True)
@click.option("--save-input", type=click.Path(path_type=Path), help="Keep the last photograph's tensor, for `ane run`.")
def main(photos: tuple[Path, ...], folder: Path | None, output: Path, save_input: Path | None) -> None:
    warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
    try:
        anetools.save(build(load_weights(folder)), output)
        program, names = anetools.load(output), class_names(folder) if photos else {}
        click.echo(f"saved {output}")
        for photo in photos:
            image = preprocess(photo)
            logits = anetools.run(program, {"image": image})["logits"].reshape(-1).astype(np.float64)
            shares = np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
            click.echo(photo)
            for best in np.argsort(-logits)[:3]:
                click.echo(f"  {shares[best]:6.1%}  class {best}  {names.get(str(best), '')}".rstrip())
            if save_input:
                np.save(save_input, image)
    except ImportError as error:
        raise click.UsageError(f'{error}; install the extra: pip install ".[resnet]"') from None
    except KeyError as error:
        raise click.UsageError(f"the weights lack {error}: expected those of {MODEL}") from None
    except (OSError, anetools.AneError) as error:
        raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()
