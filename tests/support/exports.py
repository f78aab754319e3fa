"""Published models, downloaded or exported once into a cache folder.

    python tests/support/exports.py [NAME...]

Beside each model lie `STEM.inputs.npz`, a sample input, and `STEM.expected.npz`, what PyTorch gives for it in
float32 (onnxruntime, for a model that is published as ONNX). ANE_MODELS names the folder.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
FOLDER = Path(os.environ.get("ANE_MODELS") or CACHE / "anetools" / "models")

TORCHVISION_PARTS = "", ".ops", ".ops.misc", ".transforms", ".transforms.functional", ".datasets"

TEXT = (
    "The lighthouse stands on a rock at the mouth of the harbour, where the river meets the sea. For more than a "
    "hundred years a keeper lived there with his family, and every evening he climbed the stairs to light the lamp. "
    "In winter the storms were so strong that no boat could reach the island for weeks, and the children had their "
    "lessons at the kitchen table. Today the light is automatic, and the house is a small museum. Visitors come in "
    "the summer to see the old lens, to read the keeper's books, and to watch the ships as they pass on their way "
    "to the north. On a clear day you can see the mountains on the other side of the bay, and the town below them."
)


def exported(name):
    """The path of a model, which is made if the cache lacks it: in a process of its own, to keep PyTorch out."""
    if not (FOLDER / name).exists():
        subprocess.run([sys.executable, __file__, name], check=True)
    return FOLDER / name


def sample(name):
    """The inputs of a model, and its outputs in float32."""
    stem = exported(name).with_suffix("")
    return dict(np.load(f"{stem}.inputs.npz")), dict(np.load(f"{stem}.expected.npz"))


def _keep(path, inputs, expected):
    np.savez(path.with_suffix(".inputs.npz"), **inputs)
    np.savez(path.with_suffix(".expected.npz"), **expected)


def _minilm(path):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    tokenizer = Tokenizer.from_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding(length=128)
    tokens = tokenizer.encode(TEXT[:480])  # short of 128, so that the mask hides something
    rows = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
    inputs = {name: np.array([row], np.int64) for name, row in rows.items()}
    (states,) = onnxruntime.InferenceSession(path).run(None, inputs)
    _keep(path, inputs, {"last_hidden_state": states})


def _photographs(count):
    """Crops of scikit-image's photographs, normalised as for ImageNet."""
    from skimage import data

    rng = np.random.default_rng(0)
    photos = [data.chelsea(), data.astronaut(), data.coffee(), data.rocket()]
    crops = []
    for index in range(count):
        photo = photos[index % len(photos)]
        top, left = (rng.integers(extent - 224) for extent in photo.shape[:2])
        crops.append(photo[top : top + 224, left : left + 224])
    normalised = (np.stack(crops) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2), np.float32)


def _timm(architecture, pretrained=False):
    import torch

    # timm imports torchvision for transforms, which no model here uses.
    stubs = [] if find_spec("torchvision") else [f"torchvision{part}" for part in TORCHVISION_PARTS]
    sys.modules.update({name: MagicMock(FrozenBatchNorm2d=type("Stub", (), {})) for name in stubs})
    import timm

    for name in stubs:
        del sys.modules[name]
    torch.manual_seed(0)
    model = timm.create_model(architecture, pretrained=pretrained)
    if not pretrained:  # seeded weights need batch norms that have seen data, or the activations die away
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        with torch.no_grad():
            model.train()(torch.from_numpy(_photographs(16)))
    return model.eval(), {"image": _photographs(1)}, "logits"


def _one_output(model, keys, output, **options):
    """A transformers model with positional inputs and a single result."""
    import torch

    class OneOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *values):
            return self.model(**dict(zip(keys, values, strict=True)), **options)[output]

    return OneOutput().eval()


def _tokens(repository, count):
    from transformers import AutoTokenizer

    return np.array([AutoTokenizer.from_pretrained(repository)(TEXT).input_ids[:count]], np.int64)


def _gpt2(repository):
    from transformers import GPT2LMHeadModel

    inputs = {"input_ids": _tokens(repository, 64)}
    model = GPT2LMHeadModel.from_pretrained(repository)
    return _one_output(model, inputs, "logits", use_cache=False), inputs, "logits"


def _t5_encoder():
    from transformers import T5EncoderModel

    inputs = {"input_ids": _tokens("google-t5/t5-small", 64)}
    # PyTorch 2.13 cannot export the fused attention of this model.
    model = T5EncoderModel.from_pretrained("google-t5/t5-small", attn_implementation="eager")
    return _one_output(model, inputs, "last_hidden_state"), inputs, "last_hidden_state"


def _whisper_encoder():
    from transformers import WhisperFeatureExtractor, WhisperModel

    seconds = np.arange(8 * 16000) / 16000
    voice = sum(np.sin(2 * np.pi * n * (120 * seconds + 4 * np.sin(3 * seconds))) / n for n in range(1, 20))
    sound = 0.1 * voice * np.sin(5 * seconds) ** 2 + np.random.default_rng(0).normal(0, 0.003, seconds.size)
    features = WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="np").input_features
    inputs = {"input_features": features.astype(np.float32)}
    model = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return _one_output(model, inputs, "last_hidden_state"), inputs, "last_hidden_state"


SOURCES = {
    "resnet50": lambda: _timm("resnet50.a1_in1k", pretrained=True),
    "vit-tiny": lambda: _timm("vit_tiny_patch16_224"),
    "mobilenetv3": lambda: _timm("mobilenetv3_large_100"),
    "distilgpt2": lambda: _gpt2("distilbert/distilgpt2"),
    "whisper-encoder": _whisper_encoder,
    "t5-encoder": _t5_encoder,
    "gpt2": lambda: _gpt2("openai-community/gpt2"),
}


def _from_torch(path):
    import torch

    model, inputs, output = SOURCES[path.stem]()
    arguments = tuple(map(torch.from_numpy, inputs.values()))
    with torch.no_grad():
        _keep(path, inputs, {output: model(*arguments).numpy()})
    if path.suffix == ".onnx":
        names = {"input_names": list(inputs), "output_names": [output]}
        torch.onnx.export(model, arguments, path, external_data=path.stem == "gpt2", verbose=False, **names)
        return
    import coremltools as ct

    program = torch.export.export(model, arguments).run_decompositions({})
    # A package holds fp16 weights, so only its float32 twin can have PyTorch's outputs as its reference.
    for stem, precision in (path.stem, ct.precision.FLOAT16), (f"{path.stem}-float32", ct.precision.FLOAT32):
        ct.convert(
            program,
            inputs=[ct.TensorType(name, array.shape) for name, array in inputs.items()],
            outputs=[ct.TensorType(output)],
            compute_precision=precision,
            minimum_deployment_target=ct.target.iOS17,
            skip_model_load=True,
        ).save(str(path.with_stem(stem)))


def _compressed(path):
    """A package with compressed weights, and as STEM-dense.mlpackage the same weights as coremltools expands them."""
    import coremltools as ct
    from coremltools.optimize import coreml as optimize

    stem, form = path.stem.split("-")
    model = ct.models.MLModel(str(exported(f"{stem}.mlpackage")), skip_model_load=True)
    if form == "int8":
        config = optimize.OpLinearQuantizerConfig(mode="linear_symmetric")
        model = optimize.linear_quantize_weights(model, optimize.OptimizationConfig(config))
    else:
        config = optimize.OpPalettizerConfig(mode="uniform", nbits=4)
        model = optimize.palettize_weights(model, optimize.OptimizationConfig(config))
    model.save(str(path))
    optimize.decompress_weights(model).save(str(path.with_stem(f"{path.stem}-dense")))
    _keep(path, *sample(f"{stem}.mlpackage"))


RECIPES = {
    "minilm.onnx": _minilm,
    **{f"{stem}.onnx": _from_torch for stem in SOURCES},
    **{f"{stem}.mlpackage": _from_torch for stem in ("mobilenetv3", "vit-tiny", "resnet50")},
    "mobilenetv3-int8.mlpackage": _compressed,
    "mobilenetv3-4bit.mlpackage": _compressed,
}


def _make(name):
    """The model takes its place last, so that an interrupted export is never taken for a whole one."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as work:
        RECIPES[name](Path(work, name))
        for made in sorted(Path(work).iterdir(), key=lambda made: made.name == name):
            made.replace(FOLDER / made.name)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or RECIPES:
        if not (FOLDER / wanted).exists():
            _make(wanted)
