"""`predict` as a script for coremltools' MLModel uses it, and images on the command line."""

import json
import shutil

import numpy as np
import pytest

import anetools
from anetools import AneError
from anetools.runtime import model as runtime
from support.mil import converted, coremltools, mil_text

Image = pytest.importorskip("PIL.Image")
pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(27)


def pixels(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def doubled(mb, x):
    return mb.mul(x=x, y=2.0, name="y")


def image_model(layout="RGB", is_flexible=True, build=doubled, **options):
    ct = coremltools()
    sides = [ct.RangeDim(1, 8, default=n) if is_flexible else n for n in (3, 5)]
    shape = (1, 1 if "GRAY" in layout else 3, *sides)
    image = ct.ImageType("x", shape, color_layout=getattr(ct.colorlayout, layout))
    return converted(build, {"x": (*shape[:2], None, None) if is_flexible else shape}, inputs=[image], **options)


@pytest.mark.parametrize("kind", ["enumerated", "ranged"])
def test_each_declared_shape_is_compiled_once(kind, monkeypatch):
    ct, compiled = coremltools(), []
    shapes = {
        "enumerated": ct.EnumeratedShapes([(1, 2), (1, 4), (1, 7)], default=(1, 4)),
        "ranged": (1, ct.RangeDim(2, 7, default=4)),
    }
    original = runtime.compile_model
    monkeypatch.setattr(runtime, "compile_model", lambda *given: compiled.append(1) or original(*given))
    model = anetools.load(converted(doubled, {"x": (1, None)}, inputs=[ct.TensorType("x", shapes[kind])]))
    assert model.inputs[0].shape == (1, 4)
    for width in (4, 7, 2, 7, 4, 2):
        x = np.arange(width, dtype=np.float64)
        for given in (x[None], x, [x.tolist()]):
            assert model.predict({"x": given})["y"].tolist() == [(2 * x).tolist()]
    assert len(compiled) == 3
    with pytest.raises(AneError, match=r"found shape \[1, 8\], expected .*7\], as the model declares"):
        model.predict({"x": np.zeros((1, 8))})


def test_enumerated_shapes_go_together_and_old_programs_are_let_go(monkeypatch):
    ct = coremltools()
    inputs = [ct.TensorType(name, ct.EnumeratedShapes([(n, 8) for n in range(1, 6)])) for name in "ab"]

    def build(mb, a, b):
        return mb.linear(x=mb.concat(values=[a, b], axis=0), weight=np.eye(8, dtype=np.float32), name="y")

    model = anetools.load(converted(build, dict.fromkeys("ab", (None, 8)), inputs=inputs))
    with pytest.raises(AneError, match=r"found shapes \[2, 8\] with \[3, 8\], expected \[1, 8\] with \[1, 8\], or"):
        model.predict({"a": np.ones((2, 8)), "b": np.ones((3, 8))})
    monkeypatch.setattr(runtime, "MAX_KEPT_BYTES", 1)
    first, *_, last = (model.for_shapes(dict.fromkeys("ab", (n, 8))) for n in (2, 3, 4))
    assert last is model.for_shapes(dict.fromkeys("ab", (4, 8)))
    assert first is not model.for_shapes(dict.fromkeys("ab", (2, 8)))


def test_optional_inputs_scalars_and_batches():
    ct = coremltools()
    inputs = [ct.TensorType("x", (2,)), ct.TensorType("gain", (1,), default_value=np.float32([3]))]

    def build(mb, x, gain):
        return mb.mul(x=x, y=gain, name="y"), mb.reduce_sum(x=x, name="total")

    model = anetools.load(converted(build, {"x": (2,), "gain": (1,)}, inputs=inputs))
    first, second = model.predict([{"x": [1, 2]}, {"x": np.float32([1, 4]), "gain": 0.5}])
    assert (first["y"].tolist(), second["y"].tolist(), second["total"].tolist()) == ([3, 6], [0.5, 2], [5])
    for data, message in [({}, "'x': found no array"), ({"x": [1, 2], "gian": 1}, "gain"), ({"x": [1]}, "shape")]:
        with pytest.raises(AneError, match=message):
            model.predict(data)


@pytest.mark.parametrize("layout", ["RGB", "BGR", "GRAYSCALE", "GRAYSCALE_FLOAT16"])
def test_images_go_in_and_out_at_any_size(layout):
    ct = coremltools()
    gains = np.float32([1, 0.5, 2] if len(layout) == 3 else [2])

    def build(mb, x):
        return mb.mul(x=x, y=gains.reshape(1, -1, 1, 1), name="y")

    output = ct.ImageType("y", color_layout=getattr(ct.colorlayout, layout))
    model = anetools.load(image_model(layout, build=build, outputs=[output]))
    for size in [(3, 5), (3, 3), (5, 3), (1, 3), (3, 1), (3, 4)]:
        x = pixels(*size, 3) & 254 if len(layout) == 3 else pixels(*size)
        x = x / np.float32(64) if "16" in layout else x
        y = model.predict({"x": Image.fromarray(x)})["y"]
        assert y.mode == Image.fromarray(x).mode
        assert np.array_equal(y, np.minimum(x * (gains[::-1] if layout == "BGR" else gains), 255))
    with pytest.raises(AneError, match="found an image of mode P"):
        model.predict({"x": Image.new("P", (5, 3))})
    with pytest.raises(AneError, match="as the model declares"):
        model.predict({"x": Image.new(y.mode, (9, 3))})


@pytest.mark.parametrize("is_flexible", [False, True])
def test_a_picture_of_three_rows_is_not_taken_for_planes(is_flexible):
    source = image_model("BGR", is_flexible)
    for x in [pixels(3, 5, 3), *[pixels(3, 3, 3)] * is_flexible]:
        planes = x.transpose(2, 0, 1)[None, ::-1]
        for given in (x, planes, Image.fromarray(x), Image.fromarray(x).convert("RGBA")):
            assert np.array_equal(anetools.run(source, {"x": given})["y"], 2.0 * planes)
            assert np.array_equal(anetools.load(source).predict({"x": given})["y"], 2.0 * planes)


@pytest.mark.parametrize("labels", [["cat", "dog", "owl"], [7, 3, 5]])
def test_a_classifier_gives_its_label_and_probabilities(labels, tmp_path):
    config = coremltools().ClassifierConfig(labels, "label")
    source = converted(lambda mb, x: mb.softmax(x=x, name="p"), {"x": (1, 3)}, classifier_config=config)
    source.save(str(tmp_path / "m.mlpackage"))
    kind = "string" if isinstance(labels[0], str) else "int64"
    (tmp_path / "m.mil").write_text(
        mil_text(
            "tensor<fp16, [1, 3]> x",
            "tensor<fp16, [1, 3]> p = softmax(x = x)",
            f"list<tensor<{kind}, []>, 3> names = const()[val = list<tensor<{kind}, []>, 3>({json.dumps(labels)})]",
            f"{kind} label, dict<{kind}, fp64> label_probs = classify(classes = names, probabilities = p)",
            outputs="label, label_probs",
        )
    )
    for given in (source, tmp_path / "m.mlpackage", tmp_path / "m.mil"):
        result = anetools.load(given).predict({"x": np.log([[0.2, 0.7, 0.1]])})
        expected = dict(zip(labels, [0.2, 0.7, 0.1], strict=True))
        assert result == {"label": labels[1], "label_probs": pytest.approx(expected, abs=0.005)}
        assert type(result["label"]) is type(labels[1])


@pytest.fixture
def compiled_folder(tmp_path):
    """An .mlmodelc that adds an optional input to a BGR image of any size."""
    folder = tmp_path / "m.mlmodelc"
    folder.mkdir()
    text = mil_text(
        "tensor<fp16, [1, 3, ?, ?]> x, tensor<fp16, [1]> bias", "tensor<fp16, [1, 3, ?, ?]> y = add(x = x, y = bias)"
    )
    shapes = '[FlexibleShapeInformation = (("DefaultShapes", {{"x", [1, 3, 2, 2]}}))]'
    (folder / "model.mil").write_text(text.replace("bias) {", f"bias) {shapes} {{"))
    inputs = [{"name": "x", "type": "Image", "colorspace": "BGR"}, {"name": "bias", "isOptional": "1"}]
    outputs = [{"name": "y", "type": "Image", "colorspace": "RGB"}]
    (folder / "metadata.json").write_text(json.dumps([{"inputSchema": inputs, "outputSchema": outputs}]))
    return folder


def test_a_compiled_model_has_the_images_and_optional_inputs_of_its_metadata(compiled_folder):
    x, text = pixels(3, 4, 3) // 2, compiled_folder / "model.mil"
    assert np.array_equal(anetools.load(compiled_folder).predict({"x": Image.fromarray(x)})["y"], x[..., ::-1])
    text.write_text(text.read_text().replace("[Flex", '[InputDefaultValues = dict<string, fp32>({{"bias", 2}}), Flex'))
    assert np.array_equal(anetools.load(compiled_folder).predict({"x": Image.fromarray(x)})["y"], x[..., ::-1] + 2)
    for damaged in ("{", "[]", "[3]", '[{"inputSchema": [{"name": "x", "type": "Image", "colorspace": "CMYK"}]}]'):
        (compiled_folder / "metadata.json").write_text(damaged)
        with pytest.raises(AneError, match="metadata.json: .*expected"):
            anetools.load(compiled_folder)


def test_colours_and_defaults_are_differences(ane, compiled_folder):
    Image.fromarray(pixels(2, 2, 3)).save("x.png")
    ane("diff", compiled_folder, compiled_folder, "--input", "x=x.png")
    for file, old, new, path in [
        ("metadata.json", "BGR", "RGB", "colours.x"),
        ("model.mil", "[Flex", '[InputDefaultValues = {{"bias", 2}}, Flex', "defaults.bias"),
    ]:
        other = shutil.copytree(compiled_folder, compiled_folder.with_stem(path))
        (other / file).write_text((other / file).read_text().replace(old, new))
        assert path in ane("diff", compiled_folder, other, status=1).output


def test_the_command_takes_images_as_people_save_them(ane, compiled_folder, tmp_path):
    x, folder, turned = pixels(3, 4, 3), tmp_path / "images", Image.Exif()
    grey, flat = np.dstack([x[..., 0]] * 3), np.full((3, 4, 3), (200, 90, 30), np.uint8)
    folder.mkdir()
    turned[0x0112] = 6  # to be shown a quarter turn clockwise
    Image.fromarray(np.rot90(x)).save(folder / "turned.png", exif=turned)
    Image.fromarray(np.rot90(flat)).save(folder / "photo.JPG", exif=turned, quality=100)
    Image.fromarray(flat).convert("CMYK").save(folder / "print.jpeg", quality=100)
    Image.fromarray(x).quantize(16).save(folder / "palette.png", transparency=bytes(range(12)))
    Image.fromarray(np.dstack([x, pixels(3, 4)])).save(folder / "alpha.png")
    Image.fromarray(x[..., 0]).convert("LA").save(folder / "grey.png")
    Image.fromarray(x[..., 0].astype(np.uint16) * 257).save(folder / "deep.png")
    Image.fromarray(x[..., 0] > 99).save(folder / "bits.png")
    expected = {"turned": x, "photo": flat, "print": flat, "palette": x, "alpha": x, "grey": grey, "deep": grey}
    (tmp_path / "planes").mkdir()
    for name, picture in {**expected, "bits": 255 * (grey > 99)}.items():
        np.save(tmp_path / "planes" / name, picture.transpose(2, 0, 1)[None, ::-1].astype(np.float32))
    ane("run", compiled_folder, "--input", f"x={folder}", "--expect", "planes", "--atol", 2)
    ane("run", compiled_folder, "--input", "x=images/alpha.png", "--expect", "planes/grey.npy", "--atol", 2, status=1)

    (tmp_path / "cut.png").write_bytes((folder / "alpha.png").read_bytes()[:60])
    (tmp_path / "text.png").write_text("no image")
    (tmp_path / "m.mil").write_text(mil_text("tensor<fp16, [3, 4, 3]> x", "tensor<fp16, [3, 4, 3]> y = abs(x = x)"))
    assert "damaged image" in ane("run", compiled_folder, "--input", "x=cut.png", status=2).output
    assert "expected a PNG or a JPEG" in ane("run", compiled_folder, "--input", "x=text.png", status=2).output
    assert "found an image, expected an array" in ane("run", "m.mil", "--input", "images/alpha.png", status=2).output
