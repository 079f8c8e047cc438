"""The gradients that a file states in place of its nodes' own, against TensorFlow's."""

import copy
from pathlib import Path

import numpy as np
import pytest

import headrace as hr

FIXTURES = Path(__file__).with_name("fixtures")
with np.load(FIXTURES / "custom_gradients.npz") as archive:
    ANSWERS = dict(archive)
FEEDS = {"x": ANSWERS["x"]}


def gradient(g, key, backend="numpy"):
    return g.run(FEEDS, hr.grad(hr.sum(g.outputs[key]), g.inputs["x"]), backend=backend)


@pytest.mark.parametrize("key", ["reversed", "capturing", "pair", "weighted", "looped", "silu"])
def test_a_saved_gradient_function_is_used(key, backend):
    g = copy.deepcopy(hr.load(FIXTURES / "custom_gradients"))
    np.testing.assert_allclose(gradient(g, key, backend), ANSWERS[f"{key}/x"], 1e-5)


def test_it_gives_the_gradients_of_variables():
    g = hr.load(FIXTURES / "custom_gradients")
    by_w = hr.grad(hr.sum(g.outputs["weighted"]), g.variables["w:0"])
    np.testing.assert_allclose(g.run(FEEDS, by_w, backend="numpy"), ANSWERS["weighted/w"], 1e-5)


@pytest.mark.parametrize(
    ("model", "key", "message"),
    [
        ("custom_gradients", "branching", "cannot hold a branch"),
        ("unsaved_gradients", "reversed", "does not hold its function"),
        ("unsaved_gradients", "capturing", "does not hold its function"),
    ],
)
def test_a_gradient_that_cannot_be_had_fails_no_run(model, key, message):
    g = copy.deepcopy(hr.load(FIXTURES / model))
    for name, y in g.run(FEEDS, backend="numpy").items():
        np.testing.assert_allclose(y, ANSWERS[f"{name}/value"], 1e-5)
    with pytest.raises(hr.UnsupportedError, match=f"custom gradient 'CustomGradient-.*{message}"):
        gradient(g, key)


def test_silu_needs_no_saved_function():
    g = hr.load(FIXTURES / "unsaved_gradients")
    np.testing.assert_allclose(gradient(g, "silu"), ANSWERS["silu/x"], 1e-5)


def test_supplying_identity_n_gives_the_ordinary_gradient():
    g = hr.load(FIXTURES / "unsaved_gradients", custom={"IdentityN": lambda *inputs: inputs})
    assert gradient(g, "reversed").tolist() == [3, 3, 3]


def test_the_overrides_of_tensorflow_1():
    g = hr.load(FIXTURES / "overridden.pb")
    result = g.run(FEEDS, hr.grad(hr.sum(g["y"]), g["x"]), backend="numpy")
    np.testing.assert_allclose(result, ANSWERS["version_1"], 1e-6)
