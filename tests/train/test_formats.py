"""A classifier in each format learns digits that are white on black, having known the opposite."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from formats.samediff.writing import File
from headrace.functional.quantization import dequantize, quantize
from headrace.train.transfer.features import find_features

DIGITS = Path(__file__).parents[2] / "examples" / "uncertainty" / "digits.npz"
FILES = [
    "frozen.pb",
    "loop.pb",
    "tfjs_graph/model.json",
    "tfjs_layers/model.json",
    "keras_2.h5",
    "keras_3.keras",
    "saved_model",
    "pytorch.onnx",
    "samediff.fb",
    "converted.hr",
]


def samediff():
    """A random hidden layer, and a last one from least squares on the first 1,200 dark digits."""
    with np.load(DIGITS) as digits:
        x, label = 1 - digits["images"][:1200].reshape(-1, 64) / 16, digits["labels"][:1200]
    first = np.random.default_rng(0).normal(0, 0.1, (64, 54))
    last = np.linalg.lstsq(np.tanh(x @ first), 4 * np.eye(10)[label])[0]
    file = File()
    given = file.placeholder("pixels", [-1, 64]), file.variable("first", first.astype("f"))
    hidden = file.op("tanh", "hidden", file.op("mmul", "sums", *given))
    file.op("mmul", "logits", hidden, file.variable("last", last.astype("f")))
    return file.bytes()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("classifiers")
    with tarfile.open(Path(__file__).with_name("fixtures") / "classifiers.tar.xz") as archive:
        for entry in archive:
            (root / entry.name).parent.mkdir(parents=True, exist_ok=True)
            (root / entry.name).write_bytes(archive.extractfile(entry).read())
    (root / "samediff.fb").write_bytes(samediff())
    hr.load(root / "loop.pb").save(root / "converted.hr")
    return root


@pytest.mark.parametrize(
    ("file", "backend"), [*((file, "numpy") for file in FILES), ("loop.pb", "native")]
)
def test_the_held_out_loss_falls(folder, file, backend):
    g = hr.load(folder / file)
    ((name, x),), (logits,) = g.inputs.items(), g.outputs.values()
    if x.shape[0] == 1:
        hr.edit.free_batch(g)
    hr.edit.unfreeze(g)
    hr.loss.sparse_softmax_cross_entropy(g.placeholder("label", "int32", [None]), logits, name="xe")
    with np.load(DIGITS) as digits:
        chalk, label = (
            digits["images"][1200:].reshape(-1, *x.shape[1:]) / 16,
            digits["labels"][1200:],
        )
    known = hr.evaluate(
        g, {name: 1 - chalk, "label": label}, "accuracy", backend="numpy", batch_size=600
    )
    assert known["accuracy"] > 0.7
    training, held_out = hr.data.split({name: chalk, "label": label}, 0.25)
    options = {"batch_size": 64, "backend": backend}
    before = hr.evaluate(g, held_out, **options)["xe"]
    hr.fit(g, training, optimizer=hr.optim.Adam(0.03), epochs=9, seed=0, progress=False, **options)
    assert hr.evaluate(g, held_out, **options)["xe"] < min(before / 2, np.log(10) * 0.75)


@pytest.mark.parametrize("file", FILES)
def test_the_features_are_what_the_last_layer_reads(folder, file):
    width = 32 if file in ("loop.pb", "converted.hr") else 54
    assert find_features(hr.load(folder / file)).shape[1:] == (width,)


@pytest.mark.parametrize(("activation", "width"), [(None, 8), ("relu", 3)])
def test_the_calibrated_range_of_logits_is_no_activation(activation, width):
    g = hr.Graph(seed=0)
    hidden = hr.layers.dense(g.placeholder("x", "float32", [None, 4]), 8, activation="relu")
    y = hr.layers.dense(hidden, 3, activation=activation)
    zero = g.constant(np.int8(-128 if activation else 0))
    g.outputs = {"y": dequantize(quantize(y, 0.1, zero), 0.1, zero)}
    hr.edit.dequantize(g)
    assert find_features(g).shape == (None, width)
