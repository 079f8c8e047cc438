"""What the command and `hr.data.images` take from a TFLite file: its scales, pixels and labels."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from formats.tflite.recorded import model_bytes
from formats.tflite.writing import classifier

PIXEL = 10, 200, 255


@pytest.fixture
def model(headrace):
    def write(*type, stated=None):
        file = classifier(*type)
        if stated:
            file.describe(*stated, ["red", "green", "blue"])
        Path("model.tflite").write_bytes(file.bytes())
        Path("photos/one").mkdir(parents=True)
        Image.new("RGB", (1, 1), PIXEL).save("photos/one/a.png")
        return "model.tflite"

    return write


@pytest.mark.parametrize(
    ("type", "stated", "given", "fed"),
    [
        ((), ([10, 100, 5], [1, 50, 10]), None, [0, 2, 25]),
        ((), ([10], [5]), "0..255", PIXEL),
        (("int8", 1 / 255, -128), None, None, [-118, 72, 127]),
        (("int8", 1 / 128, -1), ([0], [510]), None, [2, 49, 63]),
        (("int8", 0.5, 3), None, "0..255", [23, 127, 127]),
        (("uint8", 1 / 128, 128), ([127.5], [127.5]), None, PIXEL),
        (("uint8", 4.758 / 255, 114), None, None, [10, 193, 255]),  # the range of imagenet
    ],
)
def test_an_image_is_scaled_and_quantised(headrace, model, type, stated, given, fed):
    path, options = model(*type, stated=stated), ["--pixel-range", given] * bool(given)
    headrace("run", path, "photos/one/a.png", "-o", "y.npy", "--backend", "numpy", *options)
    np.testing.assert_allclose(np.load("y.npy"), [fed])
    images = hr.data.images("photos", pixel_range=given)
    np.testing.assert_allclose(hr.predict(hr.load(path), images, backend="numpy")["y"], [fed])


def test_an_unusual_range_is_not_guessed(headrace, model):
    assert "--pixel-range" in headrace.error("run", model("int8", 0.5, 3), "photos/one/a.png")


def test_quantised_scores_are_shown_as_real_numbers_with_their_labels(headrace, model):
    path = model("int8", 1 / 255, -128, stated=([0], [255]))
    lines = headrace("run", path, "photos/one/a.png", "--backend", "numpy")
    assert lines[0].endswith("pixels in 0..1 (detected), quantised to int8")
    assert [line.split() for line in lines[2:4]] == [
        ["1", "[2]", "blue"],
        ["0.7843", "[1]", "green"],
    ]


def test_inspect_shows_scales_and_zero_points(headrace, model):
    path = model("int8", 0.1, -3)
    assert "  x: int8[1, 1, 1, 3], scale 0.1, zero point -3" in headrace("inspect", path)
    port = json.loads("".join(headrace("inspect", path, "--json")))["outputs"]["y"]
    assert (port["scale"], port["zero_point"]) == (0.1, -3)


def test_finetune_trains_a_head_on_a_quantised_model(headrace):
    Path("model.tflite").write_bytes(model_bytes("int8 images"))
    for colour in ("red", "blue"):
        Path("photos", colour).mkdir(parents=True)
        for i in range(5):
            Image.new("RGB", (8, 8), colour).save(f"photos/{colour}/{i}.png")
    lines = headrace("finetune", "model.tflite", "photos", "-o", "tuned.hr", "--backend", "numpy")
    assert "pixels: 0..1 (from the model)" in lines
    (scores,) = hr.predict(hr.load("tuned.hr"), "photos", backend="numpy").values()
    assert scores.argmax(1).tolist() == [0] * 5 + [1] * 5
