"""Models that only their object graphs explain: those of Keras 3, and those with a `__call__`."""

import pickle
import shutil

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.saved.models import MODELS
from headrace.ops.state.variables import storage_of

with np.load(MODELS / "reusable.npz") as archive:
    ANSWERS = dict(archive)
X = ANSWERS["x"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    shutil.unpack_archive(MODELS / "reusable.zip", folder := tmp_path_factory.mktemp("models"))
    return folder


def is_trainable(variable):
    return storage_of(variable).trainable


def assert_answer(result, key):
    np.testing.assert_allclose(result, ANSWERS[key], rtol=1e-5, atol=1e-6, strict=True)


def test_keras_3_gets_its_weights(models, backend):
    g = hr.load(models / "keras")
    assert_answer(g.run({"inputs": X}, "output_0", backend=backend), "keras")
    frozen = {name.split("/")[-1] for name, x in g.variables.items() if not is_trainable(x)}
    assert frozen == {"moving_mean:0", "moving_variance:0"}


def test_the_training_argument_is_the_graphs_flag(models, backend):
    g = pickle.loads(pickle.dumps(hr.load(models / "normalised")))
    assert list(g.inputs) == ["x"] and g.inputs["x"].shape == (None, 2)
    for key in ("inference", "training", "after"):
        assert_answer(g.run({"x": X}, "output_0", training=key == "training", backend=backend), key)


def test_a_call_has_a_gradient_and_fine_tunes(models):
    g = hr.load(models / "normalised")
    (kernel,) = (x for x in g.variables.values() if is_trainable(x))
    y = g.outputs["output_0"]
    assert_answer(g.run({"x": X}, hr.grad(hr.sum(y**2), kernel), backend="numpy"), "gradient")
    loss = hr.mean((g.placeholder("y", "float32", [None, 2]) - y) ** 2)
    data = {"x": X, "y": X - X.mean(0)}
    hr.fit(g, data, loss=loss, optimizer=hr.optim.Adam(0.1), epochs=150, backend="numpy")
    np.testing.assert_allclose(kernel.value, np.eye(2), atol=0.02)


@pytest.mark.parametrize("training", [False, True])
def test_a_call_with_tables_and_a_tensor_as_its_flag(models, training):
    g = hr.load(models / "text")
    results = g.run({"words": ANSWERS["words"], "weight": 3}, training=training, backend="numpy")
    assert list(results) == ["counts", "vectors"]
    for key, result in results.items():
        assert_answer(result, f"{key}/{training}")


def test_a_folder_with_one_meta_graph():
    by_folder, by_file = (hr.load(MODELS / x) for x in ("training", "training/model-7.meta"))
    assert list(by_folder.variables) == list(by_file.variables) != []


def test_one_of_several_forms_is_chosen(models):
    with pytest.raises(hr.FormatError, match=r"'__call__:\d' \(x: int32\[2\]\)"):
        hr.load(models / "twofold")
    graphs = [hr.load(models / "twofold", signature=f"__call__:{i}") for i in range(2)]
    assert {g.inputs["x"].dtype.name for g in graphs} == {"float32", "int32"}
    results = graphs[0].run({"x": [2, 3]}, backend="numpy")
    assert {k: x.tolist() for k, x in results.items()} == {"output_0": [4, 6], "output_1/0": [4, 9]}
    doubled = hr.load(models / "normalised", signature="__call__:0")
    assert_answer(doubled.run({"x": X}, "output_0", backend="numpy"), "doubled")
