"""Build a 3x3 convolution layer, save it as convolution.hwx, run that file and compare it with NumPy.

python examples/convolution.py
"""

import numpy as np

import anetools

rng = np.random.default_rng(0)
image = rng.standard_normal((16, 32, 32)).astype(np.float16)
weights = (rng.standard_normal((8, 16, 3, 3)) / 12).astype(np.float16)  # out, in, rows, columns
bias = rng.standard_normal(8).astype(np.float16)

builder = anetools.Builder()
x = builder.input("x", image.shape)
builder.output("y", builder.conv(x, weights, bias, padding=1, activation="relu"))
anetools.save(builder.build(), "convolution.hwx")

y = anetools.run(anetools.load("convolution.hwx"), {"x": image})["y"]

padded = np.pad(image.astype(float), [(0, 0), (1, 1), (1, 1)])
windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
expected = np.maximum(np.einsum("iyxhw,oihw->oyx", windows, weights) + bias[:, None, None], 0)
print(f"output {y.shape}, largest difference from float64: {np.abs(y - expected).max():.4f}")
