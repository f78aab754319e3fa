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


def content_of(html):
    return json.loads(re.search(r'<script id="content" type="application/json">(.*?)</script>', html)[1])


def tasks_of(content):
    return [row for row in content["rows"] if row["kind"] == "task"]
