import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import headrace as hr
from formats.tensorflow.recorded import node, placeholder
from headrace.data.scalings import SCALINGS

RANDOM = np.random.default_rng(0)
KERNEL = RANDOM.normal(size=(3, 3, 3, 5)).astype(np.float32)
COLOURS = {"blau": (40, 40, 200), "grün": (40, 200, 40), "rot": (200, 40, 40)}
PLAIN = ["-o", "out.hr", "--backend", "numpy"]
QUICK = [*PLAIN, "--pixel-range", "0..1"]


def photo(colour, height=12, width=14):
    return (RANDOM.integers(-40, 40, (height, width, 3)) + COLOURS[colour]).astype(np.uint8)


@pytest.fixture
def photos(tmp_path):
    for colour in COLOURS:
        (tmp_path / "photos" / colour).mkdir(parents=True)
        for n in range(5):
            Image.fromarray(photo(colour, 10 + n)).save(tmp_path / "photos" / colour / f"{n}.png")
    return "photos"


def convnet(shape=(None, 6, 6, 3), before=lambda x: x, after=None, dtype="float32"):
    """Saves a frozen classifier, whose features are 'pooled'."""
    g = hr.Graph(seed=0)
    x = before(g.placeholder("pixels", dtype, shape))
    maps = hr.identity(hr.nn.relu(hr.nn.conv(x, g.constant(KERNEL, name="kernel"))), name="maps")
    pooled = hr.mean(maps, [1, 2], name="pooled")
    scores = after(maps) if after else hr.nn.softmax(pooled @ np.ones((5, 4), np.float32))
    g.outputs = [scores]
    g.save("in.hr")
    return "in.hr"


def score(lines, name):
    return [float(line.split()[-1]) for line in lines if line.startswith(name)]


def test_python_and_the_command_agree_on_the_result(headrace, photos):
    lines = headrace("finetune", convnet(), photos, *QUICK, "--uncertainty")
    assert lines[0] == "features: 'pooled', float32[batch, 5]"
    assert "examples: 12 to train on, 3 held out" in lines and score(lines, "accuracy") == [1]
    Image.fromarray(pixels := photo("rot", 30, 21)).save("new.png")
    shown = headrace("run", "out.hr", "new.png", "--backend", "numpy", "-o", "out.npz")
    g = hr.load("out.hr")
    results = g.run({"image": pixels[None]}, backend="numpy")
    np.testing.assert_equal(dict(np.load("out.npz")), results)
    assert g.classes == tuple(COLOURS) and shown[2].endswith("[2] rot")
    assert list(results) == ["probabilities", "variance"]
    # Images of several sizes, and without the first class.
    Path("photos/blau").rename("elsewhere")
    accuracy = hr.metrics.Accuracy(predictions="probabilities")
    assert hr.evaluate(g, photos, accuracy, backend="numpy")["accuracy"] == 1


@pytest.mark.parametrize("options", [[], ["--uncertainty"]], ids=["linear", "SNGP"])
def test_an_export_agrees_and_keeps_the_classes(headrace, photos, options):
    for file in ("out.hr", "out.onnx"):
        headrace("finetune", convnet(), photos, *QUICK, *options, "-o", file)
    feeds = {"image": np.stack([photo("rot", 30, 21), photo("blau", 30, 21)])}
    expected = hr.load("out.hr").run(feeds, backend="numpy")
    results = onnxruntime.InferenceSession("out.onnx").run(list(expected), feeds)
    for got, wanted in zip(results, expected.values(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4)
    assert hr.load("out.onnx").classes == tuple(COLOURS)


def test_a_range_that_the_model_does_not_tell_is_measured(headrace, photos):
    """It is blind but in a band that only bytes reach."""
    model = convnet(before=lambda x: hr.clip(x, 150, 255) - 150)
    lines = headrace("finetune", model, photos, *PLAIN)
    ranking = [line.split()[0] for line in lines[1:6]]
    assert ranking[0] == "0..255" and set(ranking) == set(SCALINGS)
    assert "pixels: 0..255 (measured; see --pixel-range)" in lines
    assert score(lines, "accuracy") == [1]


def test_classes_may_be_named_by_numbers(headrace, photos):
    for colour, name in zip(COLOURS, ("1", "0", "02"), strict=True):
        Path(photos, colour).rename(Path(photos, name))
    assert score(headrace("finetune", convnet(), photos, *QUICK), "accuracy") == [1]


def to_last(x):
    return hr.permute_dims(x, [0, 2, 3, 1])


@pytest.mark.parametrize(
    ("model", "options", "printed", "expected"),
    [
        ({}, ["--pixel-range", "0..1"], "0..1 (given", lambda x: x / 255),
        ({}, ["--pixel-range", "-1..1"], "-1..1 (given", lambda x: x / 127.5 - 1),
        (
            {},
            ["--pixel-range", "caffe"],
            "caffe",
            lambda x: x[..., ::-1] - [103.939, 116.779, 123.68],
        ),
        (
            {"shape": (1, 3, 6, 6), "before": to_last},
            ["--pixel-range", "imagenet"],
            "imagenet",
            lambda x: ((x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(
                0, 3, 1, 2
            ),
        ),
        ({"before": lambda x: x / 127.5 - 1}, [], "0..255 (from the model", lambda x: x),
        ({"before": lambda x: x - [104, 117, 124]}, [], "0..255 (from the model", lambda x: x),
        ({"before": lambda x: x * 2 - 1}, [], "0..1 (from the model", lambda x: x / 255),
        (
            {"dtype": "uint8", "before": lambda x: x.astype("float32")},
            [],
            "0..255 (from the model",
            lambda x: x,
        ),
        ({"shape": (None, None, None, 3)}, ["--size", "6", *QUICK], "0..1", lambda x: x / 255),
        (
            {"shape": (None, None, None, 3), "before": lambda x: hr.image.resize(x, [6, 6])},
            QUICK,
            "0..1",
            lambda x: x / 255,
        ),
        (
            {"shape": (None, 108), "before": lambda x: hr.reshape(x, [-1, 6, 6, 3])},
            QUICK,
            "0..1",
            lambda x: x.reshape(1, -1) / 255,
        ),
    ],
)
def test_resizing_and_scaling_become_nodes(headrace, photos, model, options, printed, expected):
    _, images, scaling, *_ = headrace("finetune", convnet(**model), photos, *PLAIN, *options)
    assert images.startswith("images: RGB, resized to 6x6") and scaling.startswith(
        f"pixels: {printed}"
    )
    pixels = photo("rot", 30, 21)
    small = np.asarray(Image.fromarray(pixels).resize((6, 6), Image.Resampling.BILINEAR), float)[
        None
    ]
    got = hr.load("out.hr").run({"image": pixels[None]}, "backbone/pixels", backend="numpy")
    # Pillow rounds to bytes after each axis.
    assert (expected(small - 1.01) <= got).all() and (got <= expected(small + 1.01)).all()


def two_dense_layers(maps, *, skip):
    flat = hr.max(maps, [1, 2], name="flat")
    hidden = hr.nn.relu(flat @ np.eye(5, dtype="f")) + (hr.min(maps, [1, 2]) if skip else 0)
    return hr.identity(hidden, name="hidden") @ np.ones((5, 4), "f")


@pytest.mark.parametrize(
    ("after", "options", "name"),
    [
        (lambda x: two_dense_layers(x, skip=False), [], "flat"),
        (lambda x: two_dense_layers(x, skip=True), [], "hidden"),
        (lambda x: hr.mean(hr.nn.conv(x, np.ones((1, 1, 5, 4), np.float32)), [1, 2]), [], "maps"),
        (lambda x: hr.max(x, [1, 2], name="largest"), [], "largest"),
        (
            lambda x: hr.permute_dims(x, [0, 3, 1, 2], name="planes")[:, 0],
            ["--features", "planes"],
            "planes",
        ),
    ],
    ids=[
        "dense layers",
        "a path around one",
        "a convolution as the head",
        "no head",
        "channels first",
    ],
)
def test_other_ends(headrace, photos, after, options, name):
    lines = headrace("finetune", convnet(after=after), photos, *QUICK, *options)
    assert lines[0] == f"features: '{name}', float32[batch, 5]"


@pytest.mark.parametrize(
    ("rows", "before"),
    [(1, lambda x: x), (1, lambda x: x - hr.mean(x)), (2, lambda x: x)],
    ids=["freed", "row by row", "in pairs"],
)
def test_a_model_with_a_fixed_batch_trains_its_backbone_in_any(headrace, photos, rows, before):
    options = ["--backbone-epochs", 2, "--learning-rate", 3e-3, "--flip", "--crop", 0.8]
    model = convnet((rows, 6, 6, 3), before)
    result = headrace.invoke(["finetune", model, photos, *QUICK, *options])
    assert "kept: backbone epoch" in result.stdout and "epoch 2/2" in result.stderr
    g = hr.load("out.hr")
    assert 0 < abs(g["backbone/kernel"].value - KERNEL).max() < 0.1
    batch = np.stack([photo(colour) for colour in COLOURS])
    together = g.run({"image": batch}, "features", backend="numpy")
    alone = g.run({"image": batch[2:]}, "features", backend="numpy")
    np.testing.assert_allclose(together[2:], alone, rtol=1e-5)
    assert len(np.unique(together, axis=0)) == 3


def test_an_input_that_is_no_data_is_set(headrace, photos):
    model = convnet(before=lambda x: x * x.graph.placeholder("keep", "float32", []))
    assert "--set NAME=1" in headrace.error("finetune", model, photos, *QUICK)
    assert score(headrace("finetune", model, photos, *QUICK, "--set", "keep=1"), "accuracy") == [1]


def test_a_result_can_be_tuned_again(headrace, photos):
    tuning = ["--uncertainty", "--backbone-epochs", 1]
    assert headrace.invoke(["finetune", convnet(), photos, *QUICK, *tuning]).exit_code == 0
    lines = headrace("finetune", "out.hr", photos, *PLAIN, "--validation", photos)
    assert lines[:2] == [
        "features: 'sngp/features', float32[batch, 5]",
        "images: RGB, resized to 6x6 (from the model)",
    ]
    assert "examples: 15 to train on, 15 held out" in lines


@pytest.mark.parametrize("file", ["rows.npz", "rows.csv"])
def test_arrays_and_tables(headrace, file):
    g = hr.Graph(seed=0)
    hr.layers.dense(
        hr.layers.dense(g.placeholder("x", "float32", [None, 2]), 8, activation="tanh"), 3
    )
    g.save("in.hr")
    kind = np.tile([10, 2], 15)
    x = RANDOM.normal(size=(30, 2)) / 10 + (kind[:, None] == 2)
    np.savez("rows.npz", x=x, kind=kind)
    np.savetxt("rows.csv", np.c_[x, kind], "%g", ",", header="a,b,Kind", comments="")
    assert "--label" in headrace.error("finetune", "in.hr", file, *PLAIN)
    assert score(headrace("finetune", "in.hr", file, *PLAIN, "--label", "kind"), "accuracy") == [1]
    g = hr.load("out.hr")
    best = g.run({"x": [[0, 0], [1, 1]]}, "probabilities", backend="numpy").argmax(1)
    assert [g.classes[n] for n in best] == ["10", "2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photos/rot"], "has no labels"),
        (["absent"], "absent"),
        (["photos", "--hold-out", 0.001], "leaves none to hold out"),
        (["photos", "--features", "nothing"], "'nothing'"),
        (["photos", "--features", "kernel"], "depends on no input"),
        (["photos", "--size", 9], "--size cannot be 9x9"),
        (["photos", "-o", "out.txt"], "Cannot save 'out.txt'"),
        (["photos", "-o", "absent/out.hr"], "Cannot save 'absent/out.hr'"),
    ],
)
def test_bad_requests_fail_before_any_training(headrace, photos, arguments, message):
    assert re.search(message, headrace.error("finetune", convnet(), *QUICK, *arguments))
    assert sorted(path.name for path in Path().iterdir()) == ["in.hr", "photos"]


def test_every_class_is_trained_on(headrace, photos):
    Path("photos/weiß").mkdir()
    assert "'weiß' has no examples" in headrace.error("finetune", convnet(), photos, *QUICK)
    Image.new("RGB", (9, 9), "white").save("photos/weiß/only.png")
    lines = headrace("finetune", convnet(), photos, *QUICK, "--hold-out", 0.8)
    held_out = [sum(map(int, line.split()[1:])) for line in lines[-6:-2]]
    assert held_out == [4, 4, 4, 0] and "examples: 4 to train on, 12 held out" in lines


@pytest.mark.parametrize("known", ["cat", "1"])
def test_an_example_without_a_label_is_named(headrace, known):
    g = hr.Graph(seed=0)
    hr.layers.dense(g.placeholder("x", "float32", [None, 2]), 3)
    g.save("in.hr")
    Path("rows.csv").write_text(f"a,b,label\n1,2,{known}\n3,4,\n")
    assert "empty for example 2" in headrace.error("finetune", "in.hr", "rows.csv", *PLAIN)


def test_an_unreadable_image_is_named_and_the_old_file_stays(headrace, photos):
    Path("photos/rot/3.png").write_text("<html>")
    Path("out.hr").write_text("old")
    result = headrace.invoke(["finetune", convnet(), photos, *QUICK])
    assert result.exit_code == 1 and "3.png' is not an image" in result.stderr
    assert Path("out.hr").read_text() == "old"


def test_an_unknown_op_is_named_as_the_cause(headrace):
    Path("in.pbtxt").write_text(placeholder("x") + node("m", "Mine", "x") + node("y", "Relu", "m"))
    np.savez("rows.npz", x=np.ones((10, 2), "float32"), label=np.arange(10) % 2)
    for features in ([], ["--features", "y"]):
        assert "Mine at 'm'" in headrace.error(
            "finetune", "in.pbtxt", "rows.npz", *PLAIN, *features
        )


@pytest.mark.parametrize("head", [[], ["--uncertainty"]])
def test_a_model_that_gives_all_examples_the_same_features_is_refused(headrace, photos, head):
    blind = convnet(before=lambda x: hr.maximum(x, 2))
    result = headrace.invoke(["finetune", blind, photos, *QUICK, *head])
    assert result.exit_code == 1 and "all have the same features" in result.stderr
