"""`headrace quantize`."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from edit.quantised_models import IMAGES, convnet, distance, result

DIGITS = Path(__file__).parents[2] / "examples" / "digits"


@pytest.fixture
def model(headrace):
    convnet().save("float.hr")
    np.save("images.npy", IMAGES["image"])
    return "float.hr"


def test_it_reports_the_distance_on_rows_that_it_held_out(headrace, model):
    report = "\n".join(headrace("quantize", model, "images.npy", "-o", "small.hr"))
    (held_out,) = hr.data.split(IMAGES, 0.2)[1:]
    exact, rounded = (hr.predict(hr.load(x), held_out)["y"] for x in (model, "small.hr"))
    assert f"{len(exact)} rows" in report and f"'y' {distance(rounded, exact):.2%}" in report
    assert re.search(r"size:.* MB.*\ntime:.* ms", report) and "% scores" in " ".join(report.split())


@pytest.mark.parametrize(("rows", "held_out"), [(15, "3 rows"), (2, "on the 2 rows used for")])
def test_few_rows_for_a_part_of_a_model_with_a_fixed_batch(headrace, rows, held_out):
    g = hr.Graph(seed=0)
    y = hr.layers.dense(g.placeholder("x", "float32", [8, 6]), 3, name="y")
    g.outputs = {"loss": hr.sum(y * g.placeholder("labels", "float32", [8, 3]))}
    g.save("float.hr")
    np.save("x.npy", x := np.random.default_rng(0).random((rows, 6), "float32"))
    report = "\n".join(headrace("quantize", "float.hr", "x.npy", "--outputs", "y", "-o", "y.hr"))
    assert held_out in report and f"largest element in {min(rows, 3)} rows" in report
    feeds = {"x": np.resize(x, (8, 6))}
    assert distance(result(hr.load("y.hr"), feeds), g.run(feeds, y, backend="numpy")) < 0.03


def test_a_stateful_model_is_saved_as_onnx_with_its_states_exposed(headrace):
    g = hr.Graph(seed=0)
    g.outputs = {"y": hr.layers.gru(g.placeholder("x", "float32", [1, 4, 5]), 3, stateful=True)}
    g.save("float.hr")
    headrace("quantize", "float.hr", "--expose-states", "--weights-only", "-o", "small.onnx")
    headrace("convert", "float.hr", "float.onnx", "--expose-states")
    (state,) = (x.name for x in g.ir.metadata.states)
    for name in ("small.onnx", "float.onnx"):
        assert list(hr.load(name).outputs) == ["y", f"{state}/next"]


def test_the_advice_for_a_misnamed_array_needs_no_python(headrace, model):
    np.savez("images.npz", photo=IMAGES["image"])
    failed = headrace.invoke(["quantize", model, "images.npz", "-o", "small.hr"])
    assert "Rename one, such as 'photo' to 'image'" in failed.output


def test_without_data_it_is_dynamic_and_keeps_named_layers(headrace, model):
    lines = headrace("quantize", model, "-o", "small.onnx", "--keep-float", "scores")
    assert "4, int8, dynamic" in lines[0]
    assert distance(result(hr.load("small.onnx"), IMAGES), result(convnet(), IMAGES)) < 0.03


def test_a_folder_of_images_calibrates(headrace):
    os.mkdir("photos")
    for i in range(10):
        shutil.copy(DIGITS / "sample.png", f"photos/{i}.png")
    arguments = DIGITS / "digits.pb", "photos", "--pixel-range", "0..1", "-o", "small.hr"
    assert "the same largest element in 2 rows" in "\n".join(headrace("quantize", *arguments))


@pytest.mark.parametrize(("given", "bits"), [((), 8), (("4",), 4)])
def test_weights_only(headrace, model, given, bits):
    lines = headrace("quantize", model, "-o", "small.hr", "--weights-only", *given)
    assert f"weights in {bits} bits" in lines[0]


@pytest.mark.parametrize("output", ["float.hr", "small.tflite"])
def test_an_output_that_would_lose_the_model_or_cannot_be_written(headrace, model, output):
    assert headrace.invoke(["quantize", model, "-o", output]).exit_code == 2
    assert hr.edit.difference(hr.load(model), convnet()) is None
