"""What a loaded layer model offers, and what happens where its file is unusual or bad."""

import io
import json
import zipfile

import h5py
import numpy as np
import pytest

import headrace as hr
from comparing import assert_same, floats
from keras_files import layer, sequential, write_h5, write_tfjs

X, KERNEL, BIAS, LAST = floats(2, 3), floats(3, 4), floats(4), floats(4, 2)
WEIGHTS = {"first": {"kernel": KERNEL, "bias": BIAS}, "last": {"kernel": LAST}}
HIDDEN = np.maximum(X @ KERNEL + BIAS, 0)
LAMBDA = layer("Lambda", "middle", function=["not even bytecode", None, None], module="this")


def model(*middle, **options):
    first = layer("Dense", "first", units=4, activation="relu", **options)
    return sequential([3], first, *middle, layer("Dense", "last", units=2, use_bias=False))


@pytest.fixture
def load(tmp_path):
    return lambda config, weights=WEIGHTS, **options: hr.load(
        write_h5(tmp_path / "model.h5", config, weights), **options
    )


def test_layers_are_fetched_and_fed_by_name(load, backend):
    g = load(model())
    assert (list(g.inputs), list(g.outputs)) == (["x"], ["last"])
    assert list(g.variables) == ["first/kernel", "first/bias", "last/kernel"]
    assert_same(g.run({"x": X}, "first", backend=backend), HIDDEN)
    assert_same(g.run({"first": -HIDDEN}, "last", backend=backend), -HIDDEN @ LAST)


def test_each_use_of_a_shared_layer_has_a_name(load):
    def called(record, *sources):
        return {**record, "inbound_nodes": [[[*source, 0, {}]] for source in sources]}

    layers = [
        called(layer("InputLayer", "x", batch_input_shape=[None, 3])),
        called(layer("Dense", "twice", units=3, use_bias=False), ("x", 0), ("twice", 0)),
    ]
    wiring = {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["twice", 1, 0]]}
    square = floats(3, 3)
    g = load(layer("Model", "model", **wiring), {"twice": {"kernel": square}})
    assert list(g.variables) == ["twice/kernel"]
    once, twice = g.run({"x": X}, ["twice", "twice#1"])
    assert_same(once, X @ square)
    assert_same(twice, X @ square @ square)


def test_a_fed_output_needs_nothing_upstream_and_takes_an_optional_mask(load, backend):
    table, ids = floats(5, 3), np.array([[1, 0, 4]])
    embed = layer("Embedding", "embed", input_dim=5, output_dim=3, mask_zero=True)
    config = sequential([None], embed, layer("GlobalAveragePooling1D", "mean"), dtype="int32")
    g = load(config, {"embed": {"embeddings": table}})

    def mean(feeds):
        return g.run(feeds, "mean", backend=backend)

    assert_same(mean({"x": ids}), table[None, [1, 4]].mean(1))
    assert_same(mean({"embed": table[ids]}), table[ids].mean(1))
    assert_same(mean({"embed": table[ids], "embed/mask": ids == 4}), table[None, 4])
    part = hr.edit.extract(g, "embed")
    assert_same(part.run({"embed": table[ids]}, "mean"), table[ids].mean(1))


def test_dropout_is_in_training_plans_only(load):
    g = load(model(layer("Dropout", "drop", rate=0.5)))
    assert len(g.explain().steps) == len(load(model()).explain().steps)
    assert not g.summary().control_flow
    kept, dropped = g.run({"x": np.tile(X, (50, 1))}, ["first", "drop"], training=True)
    assert 0.3 < np.count_nonzero(dropped) / np.count_nonzero(kept) < 0.7
    assert_same(dropped, np.where(dropped, kept * 2, 0))


def test_the_table_of_layers_and_what_fitting_needs_survive_saving(load):
    l2 = {"class_name": "L2", "config": {"l2": 0.5}}
    file = io.BytesIO()
    load(model(trainable=False, kernel_regularizer=l2, activity_regularizer=l2)).save(file)
    g = hr.load(io.BytesIO(file.getvalue()))
    rows = [line.split() for line in str(g.summary()).splitlines()]
    assert ["first", "Dense", "[?,", "4]", "16"] in rows
    plain = {"class": "L2", "config": {"l2": 0.5}}
    assert g.summary().layers[1].activity_regularizer == plain
    kept = {"regularizer": plain | {"counts_when_frozen": True}, "role": "frozen"}
    assert g["first/kernel"].producer.op.storage.settings == kept
    assert list(g.run_with_gradients({"x": X}, of="last")[1]) == ["last/kernel"]


def test_a_lambda_is_never_run_and_the_rest_still_is(load):
    g = load(model(LAMBDA))
    with pytest.raises(hr.UnsupportedError, match=r"Lambda at 'middle.*custom=\{'middle': "):
        g.run({"x": X})
    assert_same(g.run({"x": X}, "first"), HIDDEN)
    assert_same(g.run({"middle": HIDDEN}, "last"), HIDDEN @ LAST)


@pytest.mark.parametrize("key", ["middle", "Lambda"])
@pytest.mark.parametrize("function", [hr.sin, hr.numpy_function(np.sin)])
def test_a_lambda_is_supplied_by_its_name_or_class(load, key, function):
    assert_same(
        load(model(LAMBDA), custom={key: function}).run({"x": X}, "last"), np.sin(HIDDEN) @ LAST
    )


def test_a_custom_layer_gets_what_it_names(load):
    def gain(x, *, config, weights, mask, training, factor):
        assert (config["name"], mask) == ("middle", None)
        return hr.where(training, 0.0, x * weights[0] * factor + weights[1])

    weights = {**WEIGHTS, "middle": {"scale": BIAS, "shift": -BIAS}}
    g = load(model(layer("Gain", "middle", factor=3)), weights, custom={"Gain": gain})
    assert_same(g.run({"x": X}, "last"), (HIDDEN * BIAS * 3 - BIAS) @ LAST)
    assert not g.run({"x": X}, "last", training=True).any()
    assert "middle/scale" in g.variables


def test_a_custom_layer_can_take_an_argument_of_the_run(load):
    g = load(model(LAMBDA), custom={"middle": lambda x: x * x.graph.placeholder("gain", shape=[])})
    assert_same(g.run({"x": X, "middle/gain": 3}, "middle"), HIDDEN * 3)


def test_a_custom_layer_may_give_several_tensors(load):
    config = sequential([3], layer("Halves", "halves"))
    g = load(config, {}, custom={"Halves": lambda x: hr.split(x, [1, 2], axis=1)})
    assert [x.shape[1] for x in g.run({"x": X}).values()] == [1, 2]


def test_a_fault_in_a_custom_layer_names_it(load):
    with pytest.raises(hr.GraphError, match=r"the layer 'middle'.*ZeroDivisionError"):
        load(model(LAMBDA), custom={"middle": lambda x: 1 / 0})


@pytest.mark.parametrize(
    ("options", "message"),
    [({"lora_rank": 2}, "'lora_rank'"), ({"dtype": "int8_from_float32"}, "quantised")],
)
def test_an_unknown_option_is_refused_by_name(load, options, message):
    with pytest.raises(hr.UnsupportedError, match=message):
        load(model(**options)).run({"x": X})


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (
            {"kernel": KERNEL},
            r"'kernel' of the layer 'last' must have the shape \[4, 2\], but has \[3, 4\]",
        ),
        ({"kernel": LAST, "bias": BIAS}, "'last' has 1 weights, but the file holds 2"),
    ],
)
def test_wrong_weights_name_their_layer(load, last, message):
    with pytest.raises(hr.FormatError, match=message):
        load(model(), {**WEIGHTS, "last": last})


def test_weights_alone_ask_for_an_architecture_and_then_load(tmp_path):
    weights = write_h5(tmp_path / "net.weights.h5", None, WEIGHTS)
    with pytest.raises(hr.FormatError, match=r"needs an architecture.*'net\.json'"):
        hr.load(weights)
    (tmp_path / "net.json").write_text(json.dumps(model()))
    assert_same(hr.load(tmp_path / "net.json").run({"x": X}, "last"), HIDDEN @ LAST)
    weights.unlink()
    with pytest.raises(hr.FormatError, match=r"name that file 'net\.weights\.h5'"):
        hr.load(tmp_path / "net.json")


def test_an_unpacked_archive_loads_with_the_version_in_its_metadata(tmp_path):
    config = sequential([3], layer("Dense", "own_name", units=4, activation="hard_sigmoid"))
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "metadata.json").write_text('{"keras_version": "3.5.0"}')
    with h5py.File(tmp_path / "model.weights.h5", "w") as file:
        file["layers/dense/vars/0"], file["layers/dense/vars/1"] = KERNEL, BIAS
    expected = np.clip((X @ KERNEL + BIAS) / 6 + 0.5, 0, 1)
    assert_same(hr.load(tmp_path).run({"x": X}, "own_name"), expected)


@pytest.mark.parametrize("how", ["link", "storage"])
def test_hdf5_leads_into_no_other_file(tmp_path, how):
    other = write_h5(tmp_path / "other.h5", model(), WEIGHTS)
    path, key = (
        write_h5(tmp_path / "model.h5", model(), WEIGHTS),
        "model_weights/last/last/kernel:0",
    )
    with h5py.File(path, "a") as file:
        del file[key]
        if how == "link":
            file[key] = h5py.ExternalLink(other, key)
        else:
            file.create_dataset(key, LAST.shape, "f", external=[(other, 0, LAST.nbytes)])
    with pytest.raises(hr.FormatError, match=r"not followed|lies in this file"):
        hr.load(path)


def test_cut_off_files_and_other_zips_are_named(tmp_path):
    whole = write_h5(tmp_path / "model.h5", model(), WEIGHTS).read_bytes()
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        zipped.writestr("../config.json", "{}")
    cases = {whole[:900]: "HDF5 is cut off", archive.getvalue()[:30]: "zip is cut off"}
    for data, message in {**cases, archive.getvalue(): "outside the archive"}.items():
        with pytest.raises(hr.FormatError, match=message):
            hr.load(io.BytesIO(data))


@pytest.mark.parametrize(
    "config", [{"class_name": "Model", "config": {"layers": [3]}}, layer("Mine", "m")]
)
def test_a_config_that_is_no_model_is_a_format_error(load, config):
    with pytest.raises(hr.FormatError):
        load(config)


def test_tfjs_weights_go_by_name_and_configs_may_be_camel_case(tmp_path):
    config = json.dumps(model()).replace("use_bias", "useBias").replace("class_name", "className")
    folder = write_tfjs(tmp_path, json.loads(config), dict(reversed(WEIGHTS.items())))
    assert_same(hr.load(folder).run({"x": X}, "last"), HIDDEN @ LAST)


def test_a_mask_counts_in_an_average_in_keras_but_not_in_tfjs(load, tmp_path):
    config = sequential([2, 1], layer("Masking", "mask"), layer("GlobalAveragePooling1D", "mean"))
    graphs = load(config, {}), hr.load(write_tfjs(tmp_path, config, {}))
    assert [g.run({"x": [[[4], [0]]]}, "mean").item() for g in graphs] == [4, 2]
