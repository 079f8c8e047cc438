"""Keras's files take new weights, and keep all else."""

import io
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import headrace as hr
from formats.keras.older_files import FILES
from keras_files import layer, sequential, write_h5
from writeback.tuning import assert_holds, tune

KERNEL, BIAS = np.arange(6, dtype="f").reshape(3, 2) / 7, np.float32([1, -1])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with tarfile.open(
        Path(__file__).parents[1] / "formats/keras/fixtures/models.tar.xz"
    ) as archive:
        archive.extractall(folder, filter="data")
    return folder


def content_of(data):
    """The attributes of all that an HDF5 file holds, and its arrays."""
    attributes, arrays = {}, {}

    def visit(name, item):
        attributes[name] = {key: np.asarray(x).tolist() for key, x in item.attrs.items()}
        if isinstance(item, h5py.Dataset):
            arrays[name] = item[()]

    with h5py.File(io.BytesIO(data)) as file:
        visit("", file)
        file.visititems(visit)
    return attributes, arrays


def entries_of(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize(
    "name",
    [
        "nested-keras2-h5/model.h5",
        "nested-keras2-json/model.json",
        "nested-keras3-json/model.json",
        "normalisations-keras3-keras/model.keras",
        "shared_with_a_nested_model-keras3-keras/model.keras",
    ],
)
def test_a_copy_beside_its_source_holds_the_new_weights(models, name):
    g, source = hr.load(models / name), models / name
    old = {key: x.value for key, x in g.variables.items()}
    new = tune(g)
    g.save(source.with_stem("tuned"), like=source)
    assert_holds(source.with_stem("tuned"), new)
    assert_holds(source, old)


def test_the_config_and_the_optimiser_stay(models, tmp_path):
    g = hr.load(source := models / "compiled-keras3-keras/model.keras")
    tune(g)
    g.save(tmp_path / "tuned.keras", like=source)
    old, new = entries_of(source), entries_of(tmp_path / "tuned.keras")
    (notes, before), (kept, after) = (content_of(x.pop("model.weights.h5")) for x in (old, new))
    assert (old, notes) == (new, kept)
    changed = {key for key in before if not np.array_equal(before[key], after[key])}
    assert changed == {key for key in before if key.startswith("layers/")} < set(before)


def test_a_kernel_that_is_stored_twice_changes_twice(models, tmp_path):
    g = hr.load(source := models / "spectral_normalisation-keras3-keras/model.keras")
    tune(g)
    g.save(tmp_path / "tuned.keras", like=source)
    _, arrays = content_of(entries_of(tmp_path / "tuned.keras")["model.weights.h5"])
    inner = [key for key in arrays if key.endswith("/layer/vars/0")]
    assert inner
    for key in inner:
        np.testing.assert_array_equal(arrays[key], arrays[key.replace("/layer/", "/")])


def test_the_state_of_a_stateful_layer_is_no_weight(models, tmp_path):
    g = hr.load(source := models / "stateful-keras3-keras/model.keras")
    g.run({x: np.ones(x.shape, x.dtype) for x in g.inputs.values()}, backend="numpy")
    assert any(x.value.any() for name, x in g.variables.items() if "state" in name)
    g.save(tmp_path / "same.keras", like=source)
    assert entries_of(tmp_path / "same.keras") == entries_of(source)


@pytest.mark.parametrize(
    "name", ["cudnn-tf_keras.in_plain.h5", "cudnn-tf_keras.with_plain_weights.h5"]
)
def test_weights_in_the_other_layout_of_cudnn_return_to_it(tmp_path, name):
    (source := tmp_path / name).write_bytes(FILES[name])
    tune(g := hr.load(source))
    g.save(source, like=source)
    rng = np.random.default_rng(0)
    feeds = {key: rng.random([n or 2 for n in x.shape], "f") for key, x in g.inputs.items()}
    found = hr.load(source).run(feeds, backend="numpy")
    for key, value in g.run(feeds, backend="numpy").items():
        np.testing.assert_allclose(found[key], value, 1e-5, 1e-6)


def dense_model(path, dtype="f", **options):
    config = sequential([3], layer("Dense", "dense", units=2, **options))
    return write_h5(path, config, {"dense": {"kernel": KERNEL.astype(dtype), "bias": BIAS}})


def test_weights_in_16_bits_are_stored_so_again_and_the_loss_is_told(tmp_path):
    g = hr.load(source := dense_model(tmp_path / "model.h5", np.float16))
    g.set_value("dense/kernel", np.full((3, 2), 1 + 2**-12, "f"))
    with pytest.warns(UserWarning, match=r"1 weight is rounded to float16.*0\.024% of a weight"):
        g.save(source, like=source)
    stored = content_of(source.read_bytes())[1]["model_weights/dense/dense/kernel:0"]
    np.testing.assert_array_equal(stored, np.ones((3, 2), np.float16), strict=True)


def test_a_value_beyond_16_bits_is_refused(tmp_path):
    g = hr.load(source := dense_model(tmp_path / "model.h5", np.float16))
    g.set_value("dense/kernel", KERNEL * 1e6)
    with pytest.raises(hr.FormatError, match=r"'dense/kernel' holds 142857.*float16"):
        g.save(tmp_path / "tuned.h5", like=source)
    assert list(tmp_path.iterdir()) == [source]


def test_two_weights_in_the_same_bytes_are_found_by_reading_back(tmp_path):
    config = sequential([2], layer("LayerNormalization", "norm", axis=[1]))
    source = write_h5(tmp_path / "model.h5", config, {"norm": {"gamma": BIAS, "beta": BIAS}})
    with h5py.File(source, "r+") as file:
        group = file["model_weights/norm/norm"]
        del group["beta:0"]
        group["beta:0"] = group["gamma:0"]
    g, old = hr.load(source), source.read_bytes()
    g.set_value("norm/gamma", BIAS * 2)
    with pytest.raises(hr.FormatError, match="'norm/beta' did not read back"):
        g.save(source, like=source)
    assert source.read_bytes() == old


def scaled(x, *, weights):
    return x * weights[0]


def custom_model(path):
    layers = layer("Scaled", "scaled"), layer("Dense", "dense", units=2, activation="wavy")
    weights = {"scaled": {"factor": KERNEL[:, 1]}, "dense": {"kernel": KERNEL, "bias": BIAS}}
    return write_h5(path, sequential([3], *layers), weights)


CUSTOM = {"Scaled": scaled, "wavy": hr.sin}


@pytest.mark.parametrize("through_a_file", [False, True])
def test_the_weights_of_supplied_layers_go_back(tmp_path, through_a_file):
    new = tune(g := hr.load(source := custom_model(tmp_path / "model.h5"), custom=CUSTOM))
    if through_a_file:  # which holds what the functions built, but not them
        g.save(tmp_path / "tuned.hr")
        g = hr.load(tmp_path / "tuned.hr")
    g.save(source, like=source)
    assert len(new) == 3
    assert_holds(source, new, custom=CUSTOM)


def test_a_node_added_behind_a_supplied_layer_is_no_part_of_it(tmp_path):
    hr.load(source := custom_model(tmp_path / "model.h5"), custom=CUSTOM).save(tmp_path / "a.hr")
    g = hr.load(tmp_path / "a.hr")
    hr.edit.replace(g, "scaled", hr.tanh(g["scaled"]), insert=True)
    with pytest.raises(hr.GraphError, match="tanh"):
        g.save(tmp_path / "tuned.h5", like=source)


def test_an_opaque_layer_keeps_its_weights(tmp_path):
    g = hr.load(source := custom_model(tmp_path / "model.h5"), custom={"wavy": hr.sin})
    new = tune(g)
    g.save(source, like=source)
    assert_holds(source, new | {"scaled/factor": KERNEL[:, 1]}, custom=CUSTOM)


def test_a_built_in_layer_may_be_overridden(tmp_path):
    config = sequential([3], layer("Dropout", "drop", rate=0.5), layer("Dense", "dense", units=2))
    source = write_h5(tmp_path / "model.h5", config, {"dense": {"kernel": KERNEL, "bias": BIAS}})
    new = tune(g := hr.load(source, custom={"Dropout": lambda x: x}))
    g.save(source, like=source)
    assert_holds(source, new)


def test_the_numbers_of_a_layers_settings_are_not_unfrozen(tmp_path):
    shift = layer("Rescaling", "shift", scale=1.0, offset=[-103.939, -116.779, -123.68])
    config = sequential([3], shift, layer("Dense", "dense", units=2))
    source = write_h5(tmp_path / "m.h5", config, {"dense": {"kernel": KERNEL, "bias": BIAS}})
    hr.edit.freeze(g := hr.load(source))
    g.save(tmp_path / "m.hr")
    weights = hr.edit.unfreeze(hr.load(tmp_path / "m.hr"))
    assert sorted(x.shape for x in weights.values()) == [(2,), (3, 2)]
