"""One graph inside another, and functions whose calls share variables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import headrace as hr
from editing import HIDDEN, B, W, X, dense, nested, nested_in_numpy, refused


def test_preprocessing_before_a_model(backend):
    g, model = hr.Graph(), dense()
    raw = g.placeholder("raw", "float32", [2, 3])
    results = hr.edit.call(g, model, {"x": raw / 4}, name="model")
    assert results == {"y": g["model/y"]} and results["y"].shape == (2, 2)
    model.set_value("dense/w", 0 * W)
    hidden, y = g.run({raw: 4 * X}, ["model/dense/hidden", "model/y"], backend=backend)
    assert_allclose([hidden, y], [HIDDEN, 2 * HIDDEN])


def test_a_call_takes_only_what_it_needs():
    g = hr.Graph()
    y = hr.edit.call(g, dense(), {"dense/hidden": [[1, 2]]}, "y")
    (again,) = hr.edit.call(g, dense(), {"dense/hidden": y}, ["y"])
    assert not g.variables and again.name == "call_1/y"
    assert_allclose(g.run({}, again), [[4, 8]])


def test_a_call_inside_a_loop(backend):
    g, inner = hr.Graph(), nested()
    x = g.placeholder("x", "float32", [3])
    _, y = hr.while_loop(
        lambda i, v: i < 2, lambda i, v: (i + 1, hr.edit.call(g, inner, {"x": v}, "y")), (0, x)
    )
    assert y.shape == (3,)
    assert_allclose(g.run({x: X[0]}, y, backend=backend), nested_in_numpy(nested_in_numpy(X[0])))


def test_calls_draw_their_own_numbers_and_share_the_training_flag(backend):
    inner, g = hr.Graph(seed=0), hr.Graph(seed=0)
    hr.random.dropout(inner.placeholder("x"), 0.5, name="y")
    ys = [hr.edit.call(g, inner, {"x": np.ones(64)}, "y") for _ in range(2)]
    assert_allclose(g.run({}, ys, backend=backend), np.ones((2, 64)))
    first, second = g.run({}, ys, training=True, backend=backend)
    assert set(first) == {0, 2} and (first != second).any()


def test_calls_that_are_refused():
    g = hr.Graph()
    x, wide = g.placeholder("x", "float32", [None, 3]), g.placeholder("wide", "float32", [1, 4])
    hr.edit.call(g, dense(), {"x": x}, name="model")
    with refused(g, "'model' is taken"):
        hr.edit.call(g, dense(), {"x": x}, name="model")
    with refused(g, r"must be float32\[batch, 3\], but is given 'wide'"):
        hr.edit.call(g, dense(), {"x": wide})
    with refused(g, "Give 'x'"):
        hr.edit.call(g, dense(), {})
    with refused(g, "another graph"):
        hr.edit.call(g, dense(), {"x": dense()["x"]})


def test_a_function_shares_its_variables(backend):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 3])
    layer = hr.edit.define(g, "layer", lambda v: hr.matmul(v, g.variable("w", W), name="y"))
    y = layer(x) + hr.cond(hr.sum(x) > 0, lambda: layer(2 * x), lambda: layer(-x))
    assert list(g.variables) == ["layer/w"] and "layer_2/y" in g
    results = g.run({x: X}, [y, *hr.grad(y, [g["layer/w"]])], backend=backend)
    assert_allclose(results[0], 3 * X @ W)
    assert_allclose(results[1], 3 * X.T @ np.ones((2, 2)))


def test_calls_of_a_function_assign_to_one_variable(backend):
    g = hr.Graph()
    count = hr.edit.define(g, "count", lambda: (n := g.variable("n", 0), hr.assign_add(n, 1)))
    (n, first), (same, second) = count(), count()
    g.run({}, [first, second], backend=backend)
    assert n is same and n.value == 2
    g.outputs = [n]
    hr.edit.freeze(g)
    with refused(g, "assigns to 'count/n'"):
        count()


def test_a_function_first_called_in_a_loop_that_is_built_twice():
    g = hr.Graph()
    grow = hr.edit.define(g, "grow", lambda v: hr.concat([v, g.variable("w", B)]))
    _, y = hr.while_loop(lambda i, v: i < 2, lambda i, v: (i + 1, grow(v)), (0, g.constant(B)))
    assert_allclose(g.run({}, grow(y)), np.tile(B, 4))
    assert list(g.variables) == ["grow/w"]


def test_two_towers_of_one_graph_share_its_weights():
    g, model = hr.Graph(), dense()
    tower = hr.edit.define(g, "tower", lambda v: hr.edit.call(g, model, {"x": v}, "y", name="net"))
    x = g.placeholder("x", "float32", [2, 3])
    ys = [tower(x), tower(x[::-1])]
    hr.edit.unfreeze(g)
    assert set(g.variables) == {"tower/net/dense/w", "tower/net/dense/b"}
    assert_allclose(g.run({x: X}, ys), [2 * HIDDEN, 2 * HIDDEN[::-1]])


def test_a_shared_variable_has_one_shape():
    g = hr.Graph()
    ones = hr.edit.define(g, "ones", lambda n: -g.variable("w", np.ones(n)))
    ones(2)
    with refused(g, r"'ones/w' is float64\[2\], but this call makes it float64\[3\]"):
        ones(3)
    with pytest.raises(hr.GraphError, match="not empty"):
        hr.edit.define(g, "", lambda: None)()
