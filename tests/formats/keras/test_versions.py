"""A file means what the version and back end that wrote it meant. See fixtures/make_versions.py."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import resaved

with tarfile.open(Path(__file__).with_name("fixtures") / "versions.tar.xz") as archive:
    FILES = {entry.name: archive.extractfile(entry).read() for entry in archive}
CASES = sorted(name for name in FILES if not name.endswith(".npz"))


def assert_as_keras(g, case, backend):
    arrays = dict(np.load(io.BytesIO(FILES[f"{case}.npz"])))

    def assert_answer(key):
        (y,) = g.run({"x": arrays["probe"]}, backend=backend).values()
        assert y.dtype == arrays[key].dtype
        np.testing.assert_allclose(y, arrays[key], rtol=1e-4, atol=1e-5 * abs(arrays[key]).max())

    assert_answer("before")
    if "label" in arrays:
        batch = {key: arrays[key] for key in ("x", "label", "sample_weight") if key in arrays}
        losses = [hr.fit_batch(g, batch, backend=backend)["loss"] for _ in range(2)]
        np.testing.assert_allclose(losses, arrays["losses"], rtol=1e-4)
        assert_answer("after")


def load(case):
    return hr.load(io.BytesIO(FILES[case]))


@pytest.mark.parametrize("case", CASES)
def test_a_model_predicts_and_trains_as_its_keras_did(case):
    assert_as_keras(load(case), case, "numpy")


@pytest.mark.parametrize(
    "name", ["activity.h5", "batch_norm_rows.h5", "frozen_penalty.h5", "weights.h5"]
)
def test_a_saved_graph_keeps_the_rules_of_the_version(name):
    case = f"keras-2.2.4-tensorflow/{name}"
    assert_as_keras(resaved(load(case)), case, "native")


def labelled(case, version):
    data = io.BytesIO(FILES[case])
    with h5py.File(data, "r+") as file:
        file.attrs["keras_version"] = version
    return hr.load(io.BytesIO(data.getvalue()))


def test_a_label_of_two_tensorflows_fails_only_a_fit_on_which_they_differ():
    agreed, disputed = (
        f"keras-2.13.1-tensorflow/{last}_binary.h5" for last in ("sigmoid", "softmax")
    )
    assert_as_keras(labelled(agreed, "2.4.0"), agreed, "numpy")
    with pytest.raises(hr.UnsupportedError, match=r"both label their files 2\.4\.0"):
        assert_as_keras(labelled(disputed, "2.4.0"), disputed, "numpy")


def changed(case, change):
    """The archive with its config changed in place by a function."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(FILES[case])) as old, zipfile.ZipFile(result, "w") as new:
        config = json.loads(old.read("config.json"))
        change(config)
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    return hr.load(io.BytesIO(result.getvalue()))


DENSE = "keras-3.16.0-tensorflow/cycle.keras"
ONES = {"x": np.ones((2, 3), "f"), "label": np.ones((2, 3), "f")}


def named(kind, config, module=None):
    return {"module": module, "class_name": kind, "config": config}


@pytest.mark.parametrize(
    ("key", "given", "told"),
    [
        ("loss", named("function", "mean_squared_error"), "user's own mean_squared_error"),
        ("loss", named("function", "mse", "builtins"), "user's own mse"),
        ("loss", named("Huber", {"delta": 1}, "my.losses"), "user's own Huber"),
        ("loss", {"class_name": "BinaryCrossentropy", "config": {"name": "a"}}, "user's own"),
        ("loss", named("Huber", {"delta": 1, "tilt": 2}, "keras.losses"), "option 'tilt'"),
        ("loss", {"no_such_output": "mse"}, "does not fit the outputs"),
        ("optimizer", named("SGD", {"learning_rate": 1}), "user's own SGD"),
        ("optimizer", named("SGD", {"dampening": 1}, "keras.optimizers"), "with dampening"),
        ("optimizer", {"class_name": "Addons>AdamW", "config": {}}, "Addons>AdamW"),
    ],
)
def test_what_only_looks_built_in_fails_the_fit(key, given, told):
    g = changed(DENSE, lambda config: config["compile_config"].update({key: given}))
    with pytest.raises(hr.UnsupportedError, match=told):
        hr.fit_batch(g, ONES, backend="numpy")


def test_a_state_that_fits_other_weights_fails_the_fit_until_it_is_left_out():
    def freeze(config):
        config["config"]["layers"][1]["config"]["trainable"] = False

    g = resaved(changed("keras-3.16.0-tensorflow/scaled.keras", freeze))
    with pytest.raises(hr.UnsupportedError, match="optimizer_state=False"):
        hr.fit_batch(g, ONES, backend="numpy")
    g = resaved(g, optimizer_state=False)
    hr.fit_batch(g, ONES, backend="numpy")
    assert g.progress.steps == 1


@pytest.mark.parametrize("own_loss", [False, True])
def test_gradients_too_small_for_16_bits_reach_the_weights(own_loss):
    def narrow(config):
        config["config"]["layers"][-1]["config"]["dtype"] = "mixed_float16"

    tiny, steps = ONES | {"sample_weight": np.full(2, 1e-9, "f")}, []
    for g in (changed(DENSE, narrow), load(DENSE)):
        if own_loss:
            (y,) = g.outputs.values()
            hr.loss.squared_error(g.placeholder("label", "float32", [None, 3]), y)
        hr.fit_batch(g, tiny, optimizer=hr.optim.SGD(1e8), backend="numpy")
        steps.append([x.value for x in g.variables.values()])
    assert not np.allclose(steps[1], [x.value for x in load(DENSE).variables.values()], atol=1e-2)
    np.testing.assert_allclose(*steps, atol=1e-3)  # the output is rounded to 11 bits


def apart(folder, case, change=lambda config: None, **stated):
    """As Keras 3's `to_json` and `save_weights` leave it."""
    with zipfile.ZipFile(io.BytesIO(FILES[f"keras-3.16.0-tensorflow/{case}"])) as archive:
        (folder / "model.weights.h5").write_bytes(archive.read("model.weights.h5"))
        config = json.loads(archive.read("config.json"))
    change(config)
    (folder / "model.json").write_text(json.dumps(config | stated))
    return hr.load(folder / "model.json")


def test_a_json_needs_no_version_where_all_agree(tmp_path):
    assert_as_keras(apart(tmp_path, "cycle.keras"), DENSE, "numpy")


def test_a_json_is_asked_for_its_version_where_they_differ(tmp_path):
    with pytest.raises(hr.UnsupportedError, match="keras_version"):
        apart(tmp_path, "bidirectional.keras").run({"x": [[1, 0, 0]]}, backend="numpy")
    g = apart(tmp_path, "bidirectional.keras", keras_version="3.16.0")
    assert_as_keras(g, "keras-3.16.0-tensorflow/bidirectional.keras", "numpy")


def test_an_activity_penalty_asks_for_the_version_only_in_a_fit(tmp_path):
    def penalise(config):
        penalty = named("L2", {"l2": 1}, "keras.regularizers")
        config["config"]["layers"][1]["config"]["activity_regularizer"] = penalty

    g = apart(tmp_path, "cycle.keras", penalise)
    g.run({"x": ONES["x"]}, backend="numpy")
    with pytest.raises(hr.UnsupportedError, match="keras_version"):
        hr.fit_batch(g, ONES, backend="numpy")


def test_a_calls_mode_asks_for_the_version_only_in_the_other_mode(tmp_path):
    def in_inference(config):
        config["config"]["layers"][1]["inbound_nodes"][0]["kwargs"]["training"] = False

    g = apart(tmp_path, "batch_norm_rows.keras", in_inference)
    g.run({"x": ONES["x"]}, backend="numpy")
    with pytest.raises(hr.UnsupportedError, match="keras_version"):
        g.run({"x": ONES["x"]}, training=True, backend="numpy")
