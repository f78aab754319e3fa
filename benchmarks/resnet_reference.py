"""ResNet-18 in PyTorch, from the weights as published: the baseline for speed and for accuracy."""

import runpy
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import skimage
import torch
from torch.nn import functional

from anetools.base.arrays import Array

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "resnet18.py")))
_NAMES = "astronaut.png brick.png camera.png chelsea.png clock_motion.png coffee.png coins.png grass.png gravel.png"
_NAMES += " hubble_deep_field.jpg motorcycle_left.png rocket.jpg"
PHOTOS = [Path(skimage.__file__).parent / "data" / name for name in _NAMES.split()]


class Reference:
    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.weights = {name: torch.from_numpy(np.array(array)) for name, array in weights.items()}

    def _layer(self, x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        kernel = self.weights[f"{conv}.weight"]
        statistics = (self.weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    @torch.inference_mode()
    def __call__(self, image: Array) -> Array:
        x = functional.max_pool2d(self._layer(torch.from_numpy(image), "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for stage in (1, 2, 3, 4):
            for index in (0, 1):
                block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
                y = self._layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu_()
                y = self._layer(y, f"{block}.conv2", f"{block}.bn2")
                if stride == 2:
                    x = self._layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
                x = y.add_(x).relu_()
        return functional.linear(x.mean((2, 3)), self.weights["fc.weight"], self.weights["fc.bias"])[0].numpy()
