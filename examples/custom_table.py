"""Fit the 33 entries of an activation table to a function of your own, and run it.

python examples/custom_table.py
"""

import math

import numpy as np

import anetools

sine, worst = anetools.Builder.fit_table(math.sin, -4, 4)
print(f"worst error from -4 to 4: {worst:.4f}")

angles = np.array([-3, -1.5, 0.5, 1, 2.75])
builder = anetools.Builder()
builder.output("y", builder.activation(builder.input("x", angles.shape), sine))
y = anetools.run(builder.build(), {"x": angles})["y"]

for angle, found in zip(angles, y.ravel(), strict=True):
    print(f"sin({angle:5.2f}) = {math.sin(angle):7.4f}, table {found:7.4f}")
