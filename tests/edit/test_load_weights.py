"""`hr.edit.load_weights` fills a built graph from each kind of file, or changes nothing."""

import functools

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import headrace as hr
from formats.keras.older_files import FILES, assert_agrees
from keras_files import write_h5, write_tfjs

KERNEL, BIAS = np.arange(6, dtype=np.float32).reshape(3, 2), np.float32([7, 8])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    for name, data in FILES.items():
        (folder / name).write_bytes(data)
    return folder


def like_the_recorded_model():
    g, layers = hr.Graph(seed=0), hr.layers
    y = layers.separable_conv(g.placeholder("x", "float32", [None, 5, 3]), 4, 2, name="front")
    y = layers.depthwise_conv(layers.batch_normalization(y, name="norm"), 1, name="depth")
    lstm = functools.partial(layers.lstm, units=2, return_sequences=True)
    y = layers.bidirectional(y, lstm, name="both")
    y = layers.multi_head_attention(y, y, num_heads=2, key_dim=2, name="attend")
    y = layers.time_distributed(y, functools.partial(layers.dense, units=4), name="each")
    y = layers.dense(layers.gru(y, 4, name="memory"), 4, name="mixed")
    g.outputs = [layers.dense(y, 4, name="last")]
    return g


def dense(*names):
    g = hr.Graph(seed=0)
    x = g.placeholder("x", "float32", [None, 3])
    g.outputs = [hr.layers.dense(x, 2, name=name) for name in names]
    return g


def values(g):
    return {name: x.value.tolist() for name, x in g.variables.items()}


def npz(folder, arrays):
    np.savez(folder / "w.npz", **arrays)
    return folder / "w.npz"


@pytest.mark.parametrize(
    "name",
    [
        *(f"keras.{x}" for x in ("whole.h5", "whole.keras", "weights.h5", "objects")),
        *(f"tf_keras.{x}" for x in ("whole.h5", "whole.keras", "lists.h5", "objects")),
        *("tf_keras.own.index", "tf_keras.names.data-00000-of-00001"),
    ],
)
def test_a_built_graph_gives_the_answers_of_keras(folder, name):
    g = like_the_recorded_model()
    report = hr.edit.load_weights(g, folder / f"weights_alone-{name}")
    assert (report.loaded.keys(), report.missing) == (g.variables.keys(), [])
    assert_agrees(g, f"weights_alone-{name}")


def test_a_file_without_names_fills_a_loaded_model_by_class_and_order(folder):
    g = hr.load(folder / "weights_alone-keras.whole.keras")
    assert hr.edit.load_weights(g, folder / "weights_alone-tf_keras.weights.h5").unused == []
    assert_agrees(g, "weights_alone-tf_keras")


def test_such_a_file_is_not_guessed_onto_other_names(folder):
    g, path = like_the_recorded_model(), folder / "weights_alone-tf_keras.weights.h5"
    with pytest.raises(hr.GraphError, match=r"No weight in .* matches"):
        hr.edit.load_weights(g, path)
    with pytest.warns(UserWarning, match="no weights for 'front/depthwise_kernel'"):
        report = hr.edit.load_weights(g, path, {"layers/dense_1": "last"})
    assert report.loaded.keys() == {"last/kernel", "last/bias"}
    recorded = hr.load(folder / "weights_alone-tf_keras.whole.h5")
    assert values(g)["last/kernel"] == values(recorded)["last/kernel"]


def test_cudnn_weights_fill_plain_layers(folder):
    g = hr.load(folder / "cudnn-tf_keras.in_plain.h5")
    for x in g.variables.values():
        g.set_value(x, np.zeros(x.shape))
    hr.edit.load_weights(g, folder / "cudnn-tf_keras.h5")
    assert_agrees(g, "cudnn-tf_keras")


def safetensors_file(folder, arrays):
    narrow = {name: x.astype(ml_dtypes.bfloat16) for name, x in arrays.items()}
    safetensors.numpy.save_file(narrow, folder / "w.safetensors", {"format": "np"})
    return folder / "w.safetensors"


def manifest(folder, arrays):
    return write_tfjs(folder, {}, {"a": {name[2:]: x for name, x in arrays.items()}}) / "model.json"


@pytest.mark.parametrize("write", [npz, safetensors_file, manifest])
def test_arrays_go_by_their_names(tmp_path, backend, write):
    g, x = dense("a"), np.ones((1, 3), np.float32)
    g.run({"x": x}, backend=backend)
    path = write(tmp_path, {"a/kernel": KERNEL, "a/bias": BIAS, "a/other": BIAS})
    report = hr.edit.load_weights(g, path)
    assert report == ({"a/kernel": "a/kernel", "a/bias": "a/bias"}, [], ["a/other"])
    np.testing.assert_array_equal(g.run({"x": x}, "a", backend=backend), x @ KERNEL + BIAS)


def test_names_of_keras_1_go_by_their_places(tmp_path):
    path = write_h5(tmp_path / "w.h5", None, {"a": {"a_W": KERNEL, "a_b": BIAS}})
    hr.edit.load_weights(g := dense("a"), path)
    assert values(g) == {"a/kernel": KERNEL.tolist(), "a/bias": BIAS.tolist()}


def test_a_mapping_takes_weights_and_scopes_and_comes_before_names(tmp_path):
    arrays = {"a/kernel": KERNEL, "a/bias": BIAS, "w": -KERNEL, "b/bias": -BIAS, "step": 3}
    g = dense("a", "b")
    mapping = {"a": "b", "w": g["a/kernel"], "b/bias": "a/bias", "step": None}
    assert hr.edit.load_weights(g, npz(tmp_path, arrays), mapping)[1:] == ([], [])
    assert list(values(g).values()) == [x.tolist() for x in (-KERNEL, -BIAS, KERNEL, BIAS)]


def test_outer_scopes_may_differ_and_slots_are_no_rivals(tmp_path):
    arrays = {"net/a/kernel:0": KERNEL, "net/a/bias:0": BIAS, "Adam/m/net/a/bias:0": -BIAS}
    hr.edit.load_weights(g := dense("a"), npz(tmp_path, arrays))
    assert values(g) == {"a/kernel": KERNEL.tolist(), "a/bias": BIAS.tolist()}


def test_constants_are_filled_by_name(tmp_path):
    hr.edit.freeze(g := dense("a"), "a/bias")
    hr.edit.load_weights(g, npz(tmp_path, {"a/kernel": KERNEL, "a/bias": BIAS}))
    np.testing.assert_array_equal(g.run({"x": np.zeros((1, 3))}, "a", backend="numpy"), [BIAS])


@pytest.mark.parametrize(
    ("arrays", "mapping", "message"),
    [
        ({"a/bias": KERNEL}, None, r"'a/bias' is float32\[2\], but 'a/bias' has \[3, 2\]"),
        ({"a/bias": np.array(["x", "y"])}, None, "value of 'a/bias' does not fit"),
        ({"a/bias": np.array([{}, {}])}, None, "Object arrays cannot be loaded"),
        ({"x/a/bias": BIAS, "y/a/bias": -BIAS}, None, "any of the weights 'x/a/bias', 'y/a/bias'"),
        ({"v": BIAS, "w": -BIAS}, {"v": "a/bias", "w": "a/bias"}, "any of the weights"),
        ({"w": BIAS}, {"a/bias": "w"}, "file has no weight or scope named 'a/bias'"),
        ({"w": BIAS}, {"w": "a/bais"}, "no tensor named 'a/bais'"),
        ({"w": BIAS}, {"w": "x"}, "'x' is not a variable"),
        ({"b/bias": BIAS}, {"b": "c"}, "No weight under 'b' has a variable under 'c'"),
    ],
)
def test_an_error_changes_nothing(tmp_path, arrays, mapping, message):
    before = values(g := dense("a"))
    with pytest.raises(hr.Error, match=message):
        hr.edit.load_weights(g, npz(tmp_path, {"a/kernel": KERNEL, **arrays}), mapping)
    assert values(g) == before


@pytest.mark.parametrize("write", [npz, safetensors_file, manifest])
def test_a_file_that_is_cut_off_is_refused(tmp_path, write):
    path = write(tmp_path, {"a/kernel": KERNEL, "a/bias": BIAS})
    data = path.read_bytes()
    for length in range(0, len(data), 7):
        path.write_bytes(data[:length])
        with pytest.raises(hr.FormatError, match="Cannot load weights from"):
            hr.edit.load_weights(dense("a"), path)
