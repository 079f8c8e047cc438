"""Renaming and replacing, and what becomes of plans and of refused edits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import headrace as hr
from editing import HIDDEN, B, W, X, dense, nested, nested_in_numpy, refused


def test_a_renamed_tensor_is_the_same_tensor(backend):
    g = dense()
    g.inputs, g.outputs, g.losses = ["x"], ["y"], ["y"]
    w, f = g["dense/w"], g.function(backend=backend)
    cell = w.producer.op.storage
    for old, new in [("x", "features"), (w, "kernel"), ("y", "scores")]:
        hr.edit.rename(g, old, new)
    assert g["kernel"] is w and w.producer.op.storage is cell and "dense/w" not in g
    assert [*g.inputs, *g.variables] == ["features", "kernel"]
    assert list(g.outputs) == list(g.losses) == ["scores"]
    assert_allclose(g.run({"features": X}, backend=backend)["scores"], 2 * HIDDEN)
    assert_allclose(f(X), 2 * HIDDEN)


def test_a_function_keeps_its_tensor_when_another_takes_the_name():
    g = dense()
    g.outputs = ["y", "dense/hidden"]
    f = g.function(["x"], "y", backend="numpy")
    hr.edit.rename(g, "y", "doubled")
    hr.edit.rename(g, "dense/hidden", "y")
    assert_allclose(f(X), 2 * HIDDEN)


@pytest.mark.parametrize(("name", "match"), [("x", "taken"), ("", "not empty"), ("out", "another")])
def test_a_bad_name_is_refused(name, match):
    g = dense()
    g.outputs = {"out": "y"}
    with refused(g, match):
        hr.edit.rename(g, "dense/w", name)


def test_no_plan_outlives_an_edit(backend):
    g = dense()
    f = g.function(["x"], "y", backend=backend)

    def expect(y):
        for result in (f(X), f(X), g.run({"x": X}, "y", backend=backend)):
            assert_allclose(result, y)

    expect(2 * HIDDEN)
    hr.edit.replace(g, "two", g.constant(3.0))
    expect(3 * HIDDEN)
    g.set_value("dense/b", -B)
    expect(3 * np.maximum(X @ W - B, 0))
    hr.edit.replace(g, "y", -g["dense/hidden"])
    expect(-np.maximum(X @ W - B, 0))
    assert list(g.outputs) == ["y"]


def test_a_replacement_changes_the_shapes_behind_it():
    g = dense()
    hr.edit.replace(g, "dense/b", g.constant(1.0))
    hr.edit.replace(g, "dense/w", g.constant(np.ones((3, 5), np.float32)))
    assert g["y"].shape == (None, 5)


def test_inserting_a_step():
    g = dense()
    hidden = g["dense/hidden"]
    clipped = hr.minimum(hidden, 1)
    with refused(g, "cycle.*insert=True"):
        hr.edit.replace(g, hidden, clipped)
    hr.edit.replace(g, hidden, clipped, insert=True)
    assert_allclose(*g.run({"x": X}).values(), 2 * np.minimum(HIDDEN, 1))


def test_replacing_an_input_of_the_graph():
    g = dense()
    g.inputs = ["x"]
    hr.edit.replace(g, "x", g.placeholder("raw", "int32", [None, 3]).astype("float32"))
    assert list(g.inputs) == ["raw"]


def test_replacing_one_input_of_a_node(backend):
    g = dense()
    hr.edit.replace_input(g, "y", 1, "dense/hidden")
    assert_allclose(g.run({"x": X}, backend=backend)["y"], HIDDEN**2)
    with refused(g, "has 2 inputs"):
        hr.edit.replace_input(g, "y", 2, "x")
    with refused(g, "cycle"):
        hr.edit.replace_input(g, g.node("dense/hidden"), 0, "y")


def test_an_edit_that_breaks_types_is_refused():
    g = dense()
    wide, whole = g.constant(np.ones((4, 2), np.float32)), g.constant(2)
    with refused(g, "3 != 4"):
        hr.edit.replace(g, "dense/w", wide)
    with refused(g, "one dtype"):
        hr.edit.replace(g, "two", whole)
    with refused(g, "another graph"):
        hr.edit.replace(g, "two", dense()["two"])
    assert_allclose(g.run({"x": X}, "y"), 2 * HIDDEN)


def test_types_are_followed_through_loops_and_branches(backend):
    g = nested()
    v = np.float32([1, 2])
    hr.edit.replace(g, "x", g.constant(v))
    assert g.outputs["y"].shape == g["in"].shape == (2,)
    factor = np.float32([[-2], [-1], [0.5]])
    hr.edit.replace(g, "factor", g.constant(factor))
    assert g.outputs["y"].shape is None
    assert_allclose(g.run({}, "y", backend="numpy"), nested_in_numpy(v, factor))
    hr.edit.replace_input(g, "in", 1, g.constant(-3.0))
    assert g.outputs["y"].shape == (2,)
    assert_allclose(g.run({}, "y", backend=backend), nested_in_numpy(v, -3))


def test_a_tensor_cannot_leave_its_block():
    g = nested()
    after = -g["x"]
    with refused(g, "'in' lies inside"):
        hr.edit.replace_input(g, after, 0, "in")
    with refused(g, "'in' lies inside"):
        hr.edit.replace(g, "y", "in")


def test_no_edit_while_a_body_is_built():
    g = dense()
    test = hr.sum(g["x"]) > 0
    with refused(g, "while a branch or a loop"):
        hr.cond(test, lambda: hr.edit.rename(g, "x", "z"), lambda: None)


@pytest.mark.parametrize(
    "edit",
    [
        lambda g: g.set_value("axis", 0),
        lambda g: hr.edit.replace(g, "axis", "other"),
        lambda g: hr.edit.unfreeze(g, "axis"),
        lambda g: hr.edit.extract(g, ["x", "axis"]),
    ],
)
def test_a_tensor_that_became_an_attribute_cannot_change(edit):
    g = dense()
    g.constant(0, name="other")
    axis = g.constant(1, name="axis")
    hr.sum(g["y"], axis=1, name="total").producer.baked = (axis,)
    with refused(g, "'axis'.*as an attribute"):
        edit(g)


def test_a_deep_graph():
    g = hr.Graph()
    y = x = g.placeholder("x", "float32", [2])
    for _ in range(3000):
        y = -y
    hr.edit.replace(g, x, g.constant([1.0, 2.0, 3.0]))
    assert y.shape == (3,)
    assert hr.edit.difference(g, hr.edit.copy(g)) is None
