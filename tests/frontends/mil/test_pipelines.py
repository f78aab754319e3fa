"""Pipelines, and the ops of detectors."""

import numpy as np
import pytest

import anetools
from anetools import AneError
from support.mil import converted, coremltools

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(3)

# The second box covers 0.6 of its union with the first, and the third is the first again in another class.
BOXES = np.float32([[2, 2, 4, 4], [3, 2, 4, 4], [2, 2, 4, 4], [9, 9, 2, 2], [20, 9, 2, 2]])
SCORES = np.float32([[0.75, 0], [0.875, 0], [0, 0.5], [0, 0.625], [0.125, 0]])


def scaled(source, target, gains, **options):
    return converted(lambda mb, x: mb.linear(x=x, weight=np.diag(gains), name=target), {source: (1, 2)}, **options)


def test_models_pass_their_values_by_name():
    ct = coremltools()
    last = scaled("b", "c", [1.0, 3.0], classifier_config=ct.ClassifierConfig(["no", "yes"], "label"))
    chain = ct.utils.make_pipeline(scaled("x", "a", [2.0, 1.0]), scaled("a", "b", [2.0, 1.0]), last)
    spec = chain.get_spec()
    spec.pipelineClassifier.pipeline.CopyFrom(chain.get_spec().pipeline)
    for source in (chain, ct.models.MLModel(spec, weights_dir=chain.weights_dir)):
        result = anetools.load(source).predict({"x": [[1, 2]]})
        assert result == {"label": "yes", "label_probs": {"no": 4, "yes": 6}}
    spec.pipelineClassifier.pipeline.models[1].neuralNetwork.layers.add()
    with pytest.raises(AneError, match="model1: .*older neuralNetwork format"):
        anetools.load(ct.models.MLModel(spec, weights_dir=chain.weights_dir, skip_model_load=True))


def test_an_image_between_two_models_has_8_bits():
    ct, shape, weights = coremltools(), (1, 1, 4, 4), RNG.integers(-4, 5, (2, 1, 1, 1, 4, 4)).astype(np.float32)
    x, image = RNG.integers(0, 256, (4, 4)), {"color_layout": ct.colorlayout.GRAYSCALE}
    first = converted(
        lambda mb, x: mb.mul(x=x, y=weights[0, 0], name="a"),
        {"x": shape},
        inputs=[ct.ImageType("x", shape, **image)],
        outputs=[ct.ImageType("a", **image)],
    )
    second = converted(
        lambda mb, a: mb.add(x=a, y=weights[1, 0], name="y"), {"a": shape}, inputs=[ct.ImageType("a", shape, **image)]
    )
    y = anetools.load(ct.utils.make_pipeline(first, second)).predict({"x": x})["y"]
    assert np.array_equal(y, (x * weights[0, 0]).clip(0, 255) + weights[1, 0])


def detector(per_class=False, rows=None):
    """As Ultralytics exports one: the network, then suppression with two thresholds as inputs."""
    ct = coremltools()

    def build(mb, x):
        return mb.relu(x=x, name="scores"), mb.add(x=mb.matmul(x=x, y=np.zeros((2, 4), np.float32)), y=BOXES, name="at")

    network, spec = converted(build, {"x": (5, 2)}), ct.proto.Model_pb2.Model(specificationVersion=5)
    spec.description.input.extend(network.get_spec().description.output)
    for name, columns in (("confidence", 2), ("coordinates", 4)):
        array = spec.description.output.add(name=name).type.multiArrayType
        array.dataType = array.FLOAT32
        for low, high in (rows or (0, -1), (columns, columns)):
            array.shapeRange.sizeRanges.add(lowerBound=low, upperBound=high)
    for name in ("iou", "least"):
        spec.description.input.add(name=name).type.doubleType.SetInParent()
    model = spec.nonMaximumSuppression
    model.confidenceInputFeatureName, model.coordinatesInputFeatureName = "scores", "at"
    model.confidenceOutputFeatureName, model.coordinatesOutputFeatureName = "confidence", "coordinates"
    model.iouThresholdInputFeatureName, model.confidenceThresholdInputFeatureName = "iou", "least"
    model.iouThreshold, model.confidenceThreshold, model.pickTop.perClass = 0.5, 0.25, per_class
    return ct.utils.make_pipeline(network, ct.models.MLModel(spec))


@pytest.mark.parametrize(
    "options, thresholds, kept",
    [
        ({}, {}, [1, 3]),
        ({}, {"iou": 0.7, "least": 0.1}, [1, 0, 3, 4]),
        ({}, {"least": 0.9}, []),
        ({"per_class": True}, {}, [1, 3, 2]),
        ({"rows": (0, 1)}, {}, [1]),
        ({"rows": (3, 3)}, {}, [1, 3, -1]),
        ({"rows": (3, 9)}, {}, [1, 3, -1]),
    ],
)
def test_a_detector_gives_the_boxes_that_survive(options, thresholds, kept):
    result = anetools.load(detector(**options)).predict({"x": SCORES, **thresholds})
    assert list(result) == ["confidence", "coordinates"]
    for found, rows in zip(result.values(), (SCORES, BOXES), strict=True):
        assert np.array_equal(found, np.pad(rows, ((0, 1), (0, 0)))[kept])


def test_the_commands_take_a_pipeline(ane):
    detector().save("a.mlpackage")
    detector(per_class=True).save("b.mlpackage")
    np.save("x.npy", SCORES)
    for command in (["info"], ["check"], ["audit", "--input", "x=x.npy"], ["run", "--input", "x=x.npy"]):
        ane(command[0], "a.mlpackage", *command[1:])
    assert "model1/nonMaximumSuppression" in ane("diff", "a.mlpackage", "b.mlpackage", status=1).output
    assert [each.rule for each in anetools.plan("a.mlpackage", "m4").summaries[0].refusals] == ["suppression"]


@pytest.mark.parametrize("target", ["iOS16", "iOS17"])
def test_suppression_pads_its_results(target):
    turn = np.transpose if target == "iOS17" else np.asarray
    inputs = {"boxes": turn(BOXES)[None], "scores": turn(SCORES)[None]}

    def build(mb, boxes, scores):
        least = {} if target == "iOS17" else {"score_threshold": 0.0}
        return mb.non_maximum_suppression(boxes=boxes, scores=scores, iou_threshold=0.5, max_boxes=4, **least)

    model = anetools.load(converted(build, {name: x.shape for name, x in inputs.items()}, target))
    boxes, scores, indices, *count = model.predict(inputs).values()
    assert indices.tolist() == [[1, 3, 4, -1]] and count == [3] * (target == "iOS16")
    assert np.array_equal(turn(boxes[0]), [*BOXES[[1, 3, 4]], [0] * 4])
    assert np.array_equal(turn(scores[0]), [*SCORES[[1, 3, 4]], [0] * 2])


def test_crops_and_affine_maps_of_a_ramp_are_ramps():
    """Bilinear sampling gives a linear function exactly, so each pixel says where it was read."""
    rows, columns = np.mgrid[:5, :9]
    x = np.float32([[10 * rows + columns], [100 + 10 * rows + columns]])

    def build(mb, x):
        crop = {"x": x, "target_height": 2, "target_width": 3, "box_indices": [1], "sampling_mode": "ALIGN_CORNERS"}
        centred = {"box_coordinate_mode": "CENTER_SIZE_WIDTH_FIRST", "normalized_coordinates": True}
        return (
            mb.crop_resize(boxes=[[1.0, 2, 3, 6]], **crop),
            mb.crop_resize(boxes=[[0.5, 0.5, 0.5, 0.5]], **crop, **centred),
            mb.crop_resize(boxes=[[6.0, 20, 2, 4]], **crop, spatial_scale=0.5, pad_value=-1.0),
            mb.crop_resize(boxes=[[1.0, 2, 4, 7]], **crop | {"sampling_mode": "UNALIGN_CORNERS"}),
            mb.affine(
                x=x,
                transform_matrix=[[0, 0.5, 0.25, -1, 0, 0]],
                output_height=2,
                output_width=3,
                sampling_mode="bilinear",
                padding_mode="constant",
                padding_value=0.0,
                coordinates_mode="normalized_minus_one_to_one",
                align_corners=True,
            ),
        )

    *crops, warped = anetools.load(converted(build, {"x": x.shape})).predict({"x": x}).values()
    plain = [[112, 114, 116], [132, 134, 136]]
    expected = [plain, plain, [[-1, 136, 132], [-1, 116, 112]], [[117.5, 119.5, 121.5], [137.5, 139.5, 141.5]]]
    assert [each[0, 0].tolist() for each in crops] == expected
    assert warped[:, 0].tolist() == [[[at + 43, at + 23, at + 3], [at + 47, at + 27, at + 7]] for at in (0, 100)]
