"""A compiled Keras file goes on training as Keras itself did, with nothing but the file."""

import functools
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import resaved

NATIVE = ["keras3_amsgrad.keras", "keras3_batch_norm_images.keras", "keras3_rows.keras"]
NATIVE += ["both_rows.keras", "ctc.keras"]


@functools.cache
def files():
    found = {}
    for name in ("keras_fits", "keras_options"):
        with tarfile.open(Path(__file__).with_name("fixtures") / f"{name}.tar.xz") as archive:
            found |= {entry.name: archive.extractfile(entry).read() for entry in archive}
    return found


def stage(case, number, **options):
    return hr.load(io.BytesIO(files()[f"{case}/{number}{Path(case).suffix}"]), **options)


def data_of(case):
    return dict(np.load(io.BytesIO(files()[f"{case}/data.npz"])))


def fit(g, case, backend="numpy", **options):
    settings = {"batch_size": 4, "shuffle": False, "progress": False, "backend": backend}
    settings |= json.loads(files().get(f"{case}/options.json", "{}"))
    if plateau := settings.pop("plateau", None):
        plateau["min_rate"] = plateau.pop("min_lr")
        settings["listeners"] = [hr.listeners.ReduceOnPlateau("loss", **plateau)]
    return hr.fit(g, data_of(case), **settings, **options).loss[-1:]


def assert_same_weights(g, expected):
    for name, x in expected.variables.items():
        np.testing.assert_allclose(g[name].value, x.value, rtol=2e-4, atol=2e-5, err_msg=name)


CASES = sorted({name.partition("/")[0] for name in files()})


@pytest.mark.parametrize(
    ("case", "backend"), [*((case, "numpy") for case in CASES), *((c, "native") for c in NATIVE)]
)
def test_from_the_start_and_from_the_stored_state(case, backend):
    expected = json.loads(files()[f"{case}/losses.json"])
    for number in (0, 1):
        g = stage(case, number)
        assert fit(g, case, backend) == pytest.approx([expected[number]], rel=1e-4)
        assert_same_weights(g, stage(case, number + 1))


@pytest.mark.parametrize(
    "case",
    ["keras3_masked.keras", "keras2_regularizers.h5", "both.h5", "dice_rows.keras", "groups.keras"],
)
def test_the_set_up_survives_converting_and_editing(case):
    g = hr.edit.copy(resaved(stage(case, 1)))
    hr.edit.rename(g, next(iter(g.outputs)), "renamed")
    fit(g, case)
    assert_same_weights(g, stage(case, 2))


def test_layers_with_the_same_options_train_alike():
    case, g, r, c = "built_layers.keras", hr.Graph(), hr.regularizers, hr.constraints
    y = g.placeholder("x", "int32", [None, 2])
    y = hr.layers.embedding(y, 6, 4, embeddings_regularizer=r.l1(0.02), name="words")
    own = {"recurrent_regularizer": r.orthogonal(0.1), "recurrent_constraint": c.max_norm(0.4)}
    y = hr.layers.lstm(y, 4, return_sequences=True, name="lstm", **own)
    y = hr.layers.layer_normalization(
        y, gamma_regularizer="l2", beta_constraint="non_neg", name="norm"
    )
    own = {"activity_regularizer": r.l2(0.1), "kernel_constraint": c.unit_norm()}
    y = hr.layers.dense(y, 3, name="last", **own)
    hr.loss.squared_error(g.placeholder("label", "float32", [None, 2, 3]), y)
    for name, x in stage(case, 0).variables.items():
        g.set_value(name, x.value)
    losses = fit(g := resaved(g), case, optimizer=hr.optim.SGD(0.1))
    assert losses == pytest.approx(json.loads(files()[f"{case}/losses.json"])[:1], rel=1e-4)
    assert_same_weights(g, stage(case, 1))


def test_the_state_can_be_left_out():
    case = "keras3_momentum.keras"
    assert stage(case, 1).progress.steps == 3
    without, anew = stage(case, 1, optimizer_state=False), stage(case, 1)
    fit(without, case)
    fit(anew, case, optimizer=hr.optim.SGD(0.1, momentum=0.8))
    assert without.progress.steps == 3
    assert_same_weights(without, anew)


def test_a_loss_of_ones_own_takes_the_place_of_the_files():
    case = "loss_mae.keras"
    g = stage(case, 0)
    (y,) = g.outputs.values()
    hr.loss.squared_error(g.placeholder("label", "float32", [None, 3]), y)
    data = data_of(case)
    before = np.mean((g.run({"x": data["x"]}, y, backend="numpy") - data["label"]) ** 2)
    assert hr.fit_batch(g, data, backend="numpy")["loss"] == pytest.approx(before)


def test_a_frozen_layer_trains_once_it_is_unfrozen():
    case = "keras3_batch_norm_frozen.keras"
    g = stage(case, 0)
    gamma, beta = hr.edit.unfreeze(g).values()
    statistics = {name: x.value for name, x in g.variables.items() if "moving" in name}
    fit(g, case)
    assert (gamma.value != 1).all() and (beta.value != 0).all()
    assert all((g[name].value == value).all() for name, value in statistics.items())
