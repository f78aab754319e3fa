"""Non-maximum suppression on the CPU: MIL's op, and the model that ends a detector's pipeline."""

from functools import partial

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.mil.call import Call, converts
from anetools.frontends.mil.syntax import SUPPRESSION_MODEL
from anetools.graph.node import Node, constant
from anetools.graph.ops.movement import Transpose, reshaped


def _survivors(boxes: Array, scores: Array, max_overlap: float, min_score: float, count: int, per_class: bool) -> Array:
    """Their indices, the best first, and then -1. A box is x, y, width and height, and has its best class's score."""
    best, classes = scores.max(-1), scores.argmax(-1) * per_class
    centres, sizes = boxes[:, :2].astype(np.float64), np.abs(boxes[:, 2:].astype(np.float64))
    low, high, areas = centres - sizes / 2, centres + sizes / 2, sizes.prod(-1)
    waiting, kept = np.argsort(-best, kind="stable"), list[int]()
    waiting = waiting[best[waiting] >= min_score]
    while waiting.size and len(kept) < count:
        first, rest = waiting[0], waiting[1:]
        kept.append(first)
        shared = (np.minimum(high[first], high[rest]) - np.maximum(low[first], low[rest])).clip(0).prod(-1)
        overlaps = shared / (areas[first] + areas[rest] - shared) > max_overlap
        waiting = rest[~(overlaps & (classes[rest] == classes[first]))]
    return np.array(kept + [-1] * (count - len(kept)))


def _selected(
    boxes: Array, scores: Array, max_overlap: Array, min_score: Array, count: int, per_class: bool, keeps_one: bool
) -> Array:
    thresholds = max_overlap.item(), min_score.item()
    indices = np.stack([_survivors(*image, *thresholds, count, per_class) for image in zip(boxes, scores, strict=True)])
    if keeps_one:
        indices[:, 0] = scores.max(-1).argmax(-1)
    return indices


def _rows(x: Array, indices: Array) -> Array:
    return np.where(indices[..., None] < 0, 0, np.take_along_axis(x, indices[..., None], 1))


def _count(indices: Array) -> Array:
    return np.asarray((indices >= 0).sum(-1))


def _suppressed(call: Call, boxes: Node, scores: Node, count: int, keeps_one: bool) -> list[Node]:
    """The boxes, their scores and their indices, from [images, boxes, 4] and [images, boxes, classes]."""
    if scores.rank != 3 or boxes.shape != (*scores.shape[:2], 4):
        raise AneError(f"found boxes {list(boxes.shape)} and scores {list(scores.shape)}, expected 4 numbers to a box")
    min_score = call.node("score_threshold") if call.has("score_threshold") else constant(-np.inf)
    select = partial(_selected, count=count, per_class=call.flag("per_class_suppression"), keeps_one=keeps_one)
    operands, shape = (boxes, scores, call.node("iou_threshold"), min_score), (boxes.shape[0], count)
    indices = call.on_cpu(select, *operands, shape=shape, dtype="int32", multiply_adds=16 * count * boxes.size)
    rows = [call.on_cpu(_rows, x, indices, shape=(*shape, x.shape[2])) for x in (boxes, scores)]
    return [*rows, indices]


@converts("non_maximum_suppression")
def _non_maximum_suppression(call: Call) -> list[Node]:
    """Where no score reaches the threshold the best box stays, as in coremltools' reference."""
    boxes, scores, count = call.node("boxes"), call.node("scores"), call.integer("max_boxes")
    if call.has("score_threshold"):
        results = _suppressed(call, boxes, scores, count, True)
        return [*results, call.on_cpu(_count, results[2], shape=boxes.shape[:1], dtype="int32")]
    swap = Transpose((-2, -1))  # from iOS 17 on, the boxes lie along the last axis
    boxes, scores, indices = _suppressed(call, swap(boxes), swap(scores), count, True)
    return [swap(boxes), swap(scores), indices]


@converts(SUPPRESSION_MODEL)
def _suppression_model(call: Call) -> list[Node]:
    boxes, scores = (reshaped(x, (1, -1, x.shape[-1])) for x in map(call.node, ("boxes", "scores")))
    count = call.results[0].shape[0] or min(call.integer("max_boxes", boxes.shape[1]), boxes.shape[1])
    return [reshaped(each, each.shape[1:]) for each in _suppressed(call, boxes, scores, count, False)[:2]]
