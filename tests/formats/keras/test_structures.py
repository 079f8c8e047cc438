"""Frozen, shared and penalised layers predict and train as in Keras. See make_structures.py."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pytest

import headrace as hr

with tarfile.open(Path(__file__).parent / "fixtures" / "structures.tar.xz") as archive:
    FILES = {entry.name: archive.extractfile(entry).read() for entry in archive}


def assert_close(result, answer):
    np.testing.assert_allclose(result, answer, rtol=1e-4, atol=1e-5)


def assert_agrees(g, name):
    answers = np.load(io.BytesIO(FILES[f"{Path(name).stem}.npz"]))
    (x,), (y, *_) = g.inputs, g.outputs.values()
    assert_close(g.run({x: answers["x"]}, y, backend="numpy"), answers["before"])
    scores = hr.fit_batch(g, {x: answers["x"], "label": answers["y"]}, backend="numpy")
    assert_close(scores["loss"], answers["loss"])
    assert_close(g.run({x: answers["x"]}, y, backend="numpy"), answers["after"])


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(".npz")])
def test_a_prediction_and_a_step_are_those_of_keras(name):
    assert_agrees(hr.load(io.BytesIO(FILES[name])), name)


@pytest.mark.parametrize(
    "name", ["added_loss_alone-2_22_0.h5", "shared_with_a_nested_model-3_16_0.keras"]
)
def test_they_still_are_after_saving(name):
    hr.load(io.BytesIO(FILES[name])).save(file := io.BytesIO())
    assert_agrees(hr.load(io.BytesIO(file.getvalue())), name)


def test_a_shared_variable_has_each_of_its_names():
    g = hr.load(io.BytesIO(FILES["shared_with_a_nested_model-3_16_0.keras"]))
    assert g["dense/kernel"] is g["sequential/dense/kernel"]
    assert len(g.variables) == 6


def test_an_added_loss_joins_a_loss_of_the_users():
    g = hr.load(io.BytesIO(FILES["added_loss_of_a_nested_model-2_22_0.h5"]))
    answers = np.load(io.BytesIO(FILES["added_loss_of_a_nested_model-2_22_0.npz"]))
    (x,), (y,) = g.inputs, g.outputs.values()
    own = hr.mean(hr.square(y - answers["y"]))
    scores = hr.fit_batch(g, {x: answers["x"]}, loss=own, backend="numpy")
    assert_close(scores["loss"], answers["loss"])
