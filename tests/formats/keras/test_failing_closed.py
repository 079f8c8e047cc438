"""What a Keras file holds and headrace cannot account for fails the load, the runs or the fits."""

import json

import h5py
import numpy as np
import pytest

import headrace as hr
from comparing import assert_same, floats
from keras_files import layer, sequential, write_h5, write_tfjs

X, (KERNEL, OTHER) = floats(2, 3), floats(2, 3, 3)
SAVED = {"trainable": True, "dtype": "float32"}


def dense(name, **options):
    return layer("Dense", name, units=3, use_bias=False, **options)


def inner(name, *layers):
    return layer("Sequential", name, layers=layers)


def fit(g, **options):
    loss = hr.mean(hr.square(next(iter(g.outputs.values()))))
    return hr.fit_batch(
        g, {"x": X}, loss=loss, optimizer=hr.optim.SGD(0.1), backend="numpy", **options
    )


@pytest.fixture
def load(tmp_path):
    def written(*layers, weights=None, names=None, version="2.9.0", **options):
        """`names` has the weights of nested models, by their full names."""
        config = layers[0] if layers[0]["class_name"] == "Model" else sequential([3], *layers)
        path = write_h5(tmp_path / "model.h5", config, weights or {key: {} for key in names or "x"})
        with h5py.File(path, "a") as file:
            file.attrs["keras_version"] = version
            for key, own in (names or {}).items():
                file["model_weights"][key].update(own)
                file["model_weights"][key].attrs["weight_names"] = list(own)
        return hr.load(path, **options)

    return written


@pytest.mark.parametrize(
    "record",
    [
        layer("Softmax", "own", axis=-1) | {"module": None},
        layer("Softmax", "own", axis=-1) | {"module": "my.layers"},
        layer("Custom>Softmax", "own", axis=-1),
        layer("Softmax", "own", **SAVED),  # Keras's would have saved its axis
    ],
)
def test_a_class_with_a_built_ins_name_is_not_the_built_in(load, record):
    with pytest.raises(hr.UnsupportedError, match=r"model's own.*custom=\{'Softmax'"):
        load(record).run({"x": X})
    assert_same(load(record, custom={"Softmax": hr.sin}).run({"x": X}, "own"), np.sin(X))


@pytest.mark.parametrize(
    ("activation", "version"),
    [
        ({"class_name": "function", "module": None, "config": "gelu"}, "3.16.0"),
        ({"class_name": "function", "module": "builtins", "config": "gelu"}, "3.5.0"),
        ("Custom>gelu", "2.9.0"),
        ("gelu", "2.3.1"),
        ("gelu", "2.2.4-tf"),
    ],
)
def test_a_function_with_a_built_ins_name_is_not_the_built_in(load, activation, version):
    record = layer("Activation", "own", activation=activation)
    with pytest.raises(hr.UnsupportedError, match=r"custom=\{'gelu': function"):
        load(record, version=version).run({"x": X})
    g = load(record, version=version, custom={"gelu": hr.sin})
    assert_same(g.run({"x": X}, "own"), np.sin(X))


@pytest.mark.parametrize("saved", ["<lambda>", "Custom><lambda>", "my_swish", "leakyRelu", "Tanh"])
def test_an_activation_of_the_user_is_asked_for_by_its_name(load, saved):
    record, name = layer("Activation", "own", activation=saved), saved.removeprefix("Custom>")
    with pytest.raises(hr.UnsupportedError, match=f"custom={{'{name}': function"):
        load(record).run({"x": X})
    assert_same(load(record, custom={name: hr.sin}).run({"x": X}, "own"), np.sin(X))


def test_a_cell_with_a_built_ins_name_is_not_the_built_in(load):
    cell = layer("GRUCell", "cell", units=3) | {"module": None}
    g = load(layer("RepeatVector", "steps", n=2), layer("RNN", "own", cell=cell))
    with pytest.raises(hr.UnsupportedError, match="GRUCell is the model's own"):
        g.run({"x": X})


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_regularizer": {"class_name": "L2", "config": {"l2": 1}, "module": None}},
        {"kernel_regularizer": {"class_name": "L2", "config": {"strength": 1}}},
        {"activity_regularizer": {"class_name": "L2", "config": {}}},
        {"kernel_constraint": {"class_name": "NonNeg", "config": {"least": 1}}},
    ],
)
def test_a_penalty_with_a_built_ins_name_fails_only_the_fit(load, options):
    g = load(dense("a", **options), weights={"a": {"kernel": KERNEL}})
    assert_same(g.run({"x": X}, "a"), X @ KERNEL)
    with pytest.raises(hr.UnsupportedError, match="of the model's own"):
        fit(g)


def test_an_added_loss_that_cannot_be_built_fails_only_the_fit(load):
    def called(record, *sources):
        return {**record, "inbound_nodes": [[[source, 0, 0, {}]] for source in sources]}

    layers = [
        called(layer("InputLayer", "x", batch_input_shape=[None, 3])),
        called(dense("a"), "x"),
        called(layer("Lambda", "term", function="code"), "a"),
        called(layer("AddLoss", "added", unconditional=False), "term"),
    ]
    model = layer(
        "Model", "m", layers=layers, input_layers=[["x", 0, 0]], output_layers=[["a", 0, 0]]
    )
    weights = {"a": {"kernel": KERNEL}}
    assert_same((g := load(model, weights=weights)).run({"x": X}, "a"), X @ KERNEL)
    with pytest.raises(hr.UnsupportedError, match="Lambda at 'term"):
        fit(g)
    g = load(model, weights=weights, custom={"term": hr.sum})
    assert fit(g)["added"] == pytest.approx((X @ KERNEL).sum(), rel=1e-5)


def test_a_sequential_models_added_loss_is_no_layer_of_its_chain(load):
    term = layer("TFOpLambda", "term", function="math.square"), layer("AddLoss", "added")
    g = load(dense("a"), *term, weights={"a": {"kernel": KERNEL}})
    assert_same(g.run({"x": X})["a"], X @ KERNEL)
    with pytest.raises(hr.UnsupportedError, match="rebuild it as a functional model"):
        fit(g)


@pytest.mark.parametrize("holder", ["flat", "absent"])
def test_weights_that_nothing_asks_for_fail_the_load(load, holder):
    with pytest.raises(hr.FormatError, match=f"no layer has a use for the weights '{holder}/gain"):
        load(layer("Flatten", "flat"), weights={holder: {"gain": KERNEL}})


def test_they_do_so_in_tfjs_and_in_an_archive(tmp_path):
    config = sequential([3], dense("a"))
    with pytest.raises(hr.FormatError, match="use for the weights 'a/gain'"):
        hr.load(write_tfjs(tmp_path, config, {"a": {"kernel": KERNEL, "gain": OTHER}}))
    (tmp_path / "net.json").write_text(json.dumps(config))
    with h5py.File(tmp_path / "net.weights.h5", "w") as file:
        file["layers/dense/vars/0"], file["layers/dense/scale/vars/0"] = KERNEL, OTHER
    with pytest.raises(hr.FormatError, match="use for the weights 'layers/dense/scale/vars/0'"):
        hr.load(tmp_path / "net.json")


def test_an_unknown_option_of_a_nested_model_fails_its_runs(load):
    record = layer("Sequential", "inner", layers=[layer("Flatten", "flat")], gain=2)
    with pytest.raises(hr.UnsupportedError, match="'gain' is not known"):
        load(record).run({"x": X})


@pytest.mark.parametrize("suffix", ["", "_1"])  # of a model that TensorFlow 1 loaded again
def test_a_nested_models_weights_go_by_name(load, suffix):
    names = {"base": {f"dense_1{suffix}/kernel:0": OTHER, f"dense{suffix}/kernel:0": KERNEL}}
    g = load(inner("base", dense("dense"), dense("dense_1")), names=names)
    assert_same(g.run({"x": X}, "base"), X @ KERNEL @ OTHER)


def test_a_file_without_its_input_shape_says_so_where_a_layer_needs_it(tmp_path):
    config = inner("whole", layer("Flatten", "flat", data_format="channels_first"))
    g = hr.load(write_h5(tmp_path / "model.h5", config, {"flat": {}}))
    with pytest.raises(hr.UnsupportedError, match="with input_shape= on its first layer"):
        g.run({"flat_input": X}, backend="numpy")


def test_among_namesakes_the_places_of_the_kinds_of_weights_tell(load):
    bias = np.ones(len(KERNEL), "f")
    names = {"base": {"a_1/kernel:0": OTHER, "a_2/kernel:0": KERNEL, "a_2/bias:0": bias}}
    frozen = layer("Dense", "a", units=3, trainable=False)
    g = load(inner("base", frozen, inner("maybe_frozen", dense("a"))), names=names)
    assert_same(g.run({"x": X}, "base"), (X @ KERNEL + bias) @ OTHER)


def test_without_names_they_go_by_order_only_if_that_is_certain(load):
    names = {"base": {"param_0": OTHER, "param_1": KERNEL}}
    g = load(inner("base", dense("a", trainable=False), dense("b")), names=names)
    assert_same(g.run({"x": X}, "base"), X @ KERNEL @ OTHER)
    with pytest.raises(hr.FormatError, match="neither names nor order"):
        load(inner("base", inner("maybe_frozen", dense("a")), dense("b")), names=names)


def test_towers_that_are_either_shared_or_copies_fail_only_the_fit(load):
    towers = [inner(name, dense("a"), dense("b")) for name in ("left", "right")]
    names = {key: {"a/kernel:0": KERNEL, "b/kernel:0": OTHER} for key in ("left", "right")}
    g = load(*towers, names=names, version="2.4.0")
    assert_same(g.run({"x": X}, "right"), X @ KERNEL @ OTHER @ KERNEL @ OTHER)
    with pytest.raises(hr.UnsupportedError, match="one layer or copies"):
        fit(g)


def test_a_layer_shared_with_a_nested_model_is_one_in_tfjs(tmp_path):
    config = sequential([3], inner("base", dense("a")), dense("a"))
    assert len(hr.load(write_tfjs(tmp_path, config, {"a": {"kernel": KERNEL}})).variables) == 1
    config = sequential([3], inner("base", dense("a")), dense("a", activation="relu"))
    with pytest.raises(hr.FormatError, match="could be that of 'base/a' or of 'a'"):
        hr.load(write_tfjs(tmp_path, config, {"a": {"kernel": KERNEL}}))


def test_the_separate_keras_clipping_a_shared_layer_twice_asks_for_an_optimiser(tmp_path):
    config = sequential([3], inner("base", dense("a_1")), dense("a_1"))
    path = write_h5(tmp_path / "model.h5", config, {"base": {}, "a_1": {"kernel": KERNEL}})
    optimizer = {"class_name": "SGD", "config": {"learning_rate": 0.1, "clipnorm": 1.0}}
    with h5py.File(path, "a") as file:
        file.attrs["keras_version"] = "2.3.1"
        file.attrs["training_config"] = json.dumps({"loss": "mse", "optimizer_config": optimizer})
        file["model_weights/base/a_1/kernel:0"] = KERNEL
        file["model_weights/base"].attrs["weight_names"] = ["a_1/kernel:0"]
    with pytest.raises(hr.UnsupportedError, match=r"shared layer twice.*optimizer="):
        hr.fit_batch(hr.load(path), {"x": X, "label": X}, backend="numpy")
