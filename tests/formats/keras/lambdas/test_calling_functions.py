"""Lambdas that call their framework, against the recorded results of each Keras."""

import numpy as np
import pytest
from scipy import special

import headrace as hr
from formats.keras.lambdas.lambda_files import FIXTURES, lambda_layer, load, recorded
from keras_files import layer

ANSWERS = {path.name[6:-8]: recorded(path.name) for path in sorted(FIXTURES.glob("keras-*"))}
CASES = [(version, name) for version, cases in ANSWERS.items() for name in cases]
# `keras.ops`, which people also import as K, gives other results for these.
AMBIGUOUS = [
    "K.argmax(x)",
    "K.argmin(x)",
    "K.concatenate([x, x * 2])",
    "K.cumsum(x)",
    "K.hard_sigmoid(x)",
    "K.repeat(x[:, 0, 0], 3)",
]
READ = [(version, name) for version, name in CASES if version < "3" or name not in AMBIGUOUS]


def model(folder, version, name, stated=None):
    case = ANSWERS[version][name]
    x = np.float32(case["x"])
    layers = [{key: x[key] for key in ("class_name", "config")} for x in case["layers"]]
    g = load(folder, x.shape[1:], *layers, version=stated or version)
    return g, list(g.outputs.values()), {"x": x}


def function_of(source):
    return ANSWERS["3.16.0"][source]["layers"][0]["config"]["function"]


@pytest.mark.parametrize(("version", "name"), READ)
def test_results_are_those_of_keras(tmp_path, version, name):
    g, fetches, feeds = model(tmp_path, version, name)
    results = g.run(feeds, fetches, backend="numpy")
    for y, (dtype, right) in zip(results, ANSWERS[version][name]["results"], strict=True):
        assert (y.dtype, y.shape) == (dtype, np.shape(right))
        np.testing.assert_allclose(y, right, rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_a_call_that_depends_on_what_k_is_is_refused_in_keras_3(tmp_path, name):
    g, fetches, feeds = model(tmp_path, "3.16.0", name)
    with pytest.raises(hr.UnsupportedError, match=r"may be keras\.backend or keras\.ops"):
        g.run(feeds, fetches)


def test_each_line_was_run_by_some_keras():
    assert set((FIXTURES / "calls.txt").read_text().splitlines()) <= {name for _, name in CASES}


@pytest.mark.parametrize(("name", "factor"), [("training", -1), ("K.in_train_phase(x * 2, x)", 2)])
def test_a_function_follows_the_mode_of_the_run(tmp_path, backend, name, factor):
    g, (y,), feeds = model(tmp_path, "2.22.0", name)
    np.testing.assert_array_equal(
        g.run(feeds, y, training=True, backend=backend), feeds["x"] * factor
    )


def test_a_resize_that_either_tensorflow_may_have_run_is_refused(tmp_path):
    g, fetches, feeds = model(tmp_path, "2.2.4", "tf.image.resize(x, (7, 5))", stated="2.2.4-tf")
    with pytest.raises(hr.UnsupportedError, match="TensorFlow 1 and 2 differ"):
        g.run(feeds, fetches)


def test_steps_that_keras_3_keeps_apart_are_not_mixed(tmp_path):
    inner = lambda_layer(
        function_of("x / tf.norm(x, axis=-1, keepdims=True) + tf.linalg.norm(x, ord=1)")
    )
    g = load(tmp_path, [2, 3], layer("TimeDistributed", "y", layer=inner), version="3.16.0")
    with pytest.raises(hr.UnsupportedError, match="mixes the examples"):
        g.run({"x": np.ones((1, 2, 3))})


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["softmax", "cumsum", "flip"])
def test_steps_are_not_mixed_by_a_function_that_keeps_their_number(tmp_path, name, axis):
    named = {"class_name": "function", "module": "keras.src.ops.nn", "config": name}
    inner = layer("Lambda", "f", function=named, arguments={"axis": axis})
    g = load(tmp_path, [2, 3], layer("TimeDistributed", "y", layer=inner), version="3.16.0")
    x = np.float32([[[1, 2, 4], [3, 0, 1]]])
    if axis == 0:
        with pytest.raises(hr.UnsupportedError, match="mixes the examples"):
            g.run({"x": x})
    else:
        right = getattr(special if name == "softmax" else np, name)(x, axis=2)
        (y,) = g.run({"x": x}, backend="numpy").values()
        np.testing.assert_allclose(y, right, rtol=1e-6)


@pytest.mark.parametrize("module", ["__main__", "mine.keras.backend"])
def test_a_named_function_of_the_user_is_refused(tmp_path, module):
    named = layer("Lambda", "f", function="tanh", function_type="function", module=module)
    with pytest.raises(hr.UnsupportedError, match="only the name of its function, `tanh`"):
        load(tmp_path, [1], named).run({"x": [[1.0]]})
