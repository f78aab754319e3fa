"""Programs for `ane view`, and the content of the pages that it writes."""

import json
import re

import numpy as np

import anetools

WEIGHTS = np.repeat([-1.0, 0.0, 0.5, 3.0], [4, 8, 3, 1]).reshape(4, 4, 1, 1)


def residual(name="stem"):
    """Tasks 0 to 3. Task 3 adds the result of task 0 to that of task 2."""
    net = anetools.Builder()
    stem = net.conv(net.input("x", (1, 4, 8, 8)), WEIGHTS, name=name)
    pooled = net.pool(stem, "max", 3, stride=1, padding=1, name="pooled")
    squashed = net.conv(pooled, np.full((4, 4, 3, 3), 0.125), padding=1, activation="tanh", name="squashed")
    net.output("y", net.add(squashed, stem, name="joined"))
    return net.build()


def overflowing():
    """For inputs of 1000, the sums of `hidden` are -81000 and 24000, and all those of `lost` are 40000."""
    net = anetools.Builder()
    x, mixed = net.input("x", (1, 4, 8, 8)), np.repeat([-20.25, 6.0], 4).reshape(2, 4, 1, 1)
    net.output("y", net.conv(x, mixed, activation="relu", name="hidden"))
    net.output("z", net.conv(x, np.full((2, 4, 1, 1), 10.0), name="lost"))
    net.output("w", net.mul(x, x, name="squared"))
    return net.build(), {"x": np.full((1, 4, 8, 8), 1000.0)}


def content_of(html):
    return json.loads(re.search(r'<script id="content" type="application/json">(.*?)</script>', html)[1])


def tasks_of(content):
    return [row for row in content["rows"] if row["kind"] == "task"]
