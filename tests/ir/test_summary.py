"""`g.summary()` and `g.infer()`: what is known of a graph without running it."""

import numpy as np
import pytest

import headrace as hr


def test_summary():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 4])
    hr.nn.relu(x @ g.variable("w", np.ones((4, 3), "f")) + np.ones(3), name="y")
    assert g.summary().to_dict() == {
        "format": "built in Python",
        "inputs": {"x": {"tensor": "x", "dtype": "float32", "shape": [None, 4]}},
        "outputs": {"y": {"tensor": "y", "dtype": "float32", "shape": [None, 3]}},
        "parameters": 15,
        "parameter_bytes": 60,
        "ops": {
            "constant": 2,
            "placeholder": 1,
            "variable": 1,
            "matmul": 1,
            "add": 1,
            "maximum": 1,
        },
        "unsupported": {},
        "layers": [],
        "control_flow": False,
        "data_dependent_sizes": False,
        "lambdas": {},
    }
    assert "  x: float32[?, 4]\n" in str(g.summary())


@pytest.mark.parametrize(
    ("build", "control_flow", "data_dependent"),
    [
        (lambda x, n: hr.reshape(x, [hr.shape(x)[0] * 2, -1]), False, False),
        (lambda x, n: x[:n], False, True),
        (lambda x, n: hr.arange(n), False, True),
        (lambda x, n: hr.cond(n > 0, lambda: x, lambda: -x), True, False),
        (lambda x, n: hr.cond(n > 0, lambda: x, lambda: x[1:]), True, True),
        (lambda x, n: hr.while_loop(lambda x: hr.sum(x) < 9, lambda x: x * 2, x), True, False),
    ],
)
def test_summary_tells_control_flow_and_sizes_from_data(build, control_flow, data_dependent):
    g = hr.Graph()
    build(g.placeholder("x", "float32", [None, 4]), g.placeholder("n", "int32", []))
    summary = g.summary()
    assert (summary.control_flow, summary.data_dependent_sizes) == (control_flow, data_dependent)


def test_infer_gives_shapes_and_leaves_the_graph_as_it_was():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, None, None, 3])
    y = hr.nn.conv(x, np.ones((3, 3, 3, 8)), strides=2, padding="same", name="y")
    flat = hr.reshape(y, [hr.shape(y)[0], -1], name="flat")
    shapes = g.infer({"x": (2, 9, 6, 3)})
    assert (shapes["y"], shapes[flat]) == ((2, 5, 3, 8), (2, 120))
    assert g.infer({x: (None, 9, 6, 3)})["flat"] == (None, 120)
    assert g.infer({y: (1, 2, 2, 8)})["flat"] == (1, 32)
    assert flat.shape == (None, None)


def test_infer_works_through_loops_and_branches():
    g = hr.Graph()
    x, n = g.placeholder("x"), g.placeholder("n", "int32", [])
    chosen = hr.cond(n > 0, lambda: hr.exp(x, name="inside"), lambda: -x)
    _, same, grown = hr.while_loop(
        lambda i, *_: i < n, lambda i, a, b: (i + 1, a * 2, hr.concat([b, a])), (0, chosen, chosen)
    )
    _, rows = hr.scan(lambda state, row: (state, row * 2), n, same)
    shapes = g.infer({x: (5, 3)})
    assert [shapes[t] for t in ("inside", chosen, same, rows)] == [(5, 3)] * 4
    assert shapes[grown] == (None, 3)


def test_infer_refuses_shapes_that_cannot_run():
    g = hr.Graph()
    hr.matmul(g.placeholder("x", shape=[None, None]), np.ones((4, 2)), name="y")
    with pytest.raises(hr.ShapeError, match=r"'y'.*5 != 4"):
        g.infer({"x": (1, 5)})
    with pytest.raises(hr.FeedError, match=r"has the shape \[4\]"):
        g.infer({"x": (4,)})
    for shape in (4, (-1, 4), (1.5, 4)):
        with pytest.raises(hr.FeedError, match="must be a tuple"):
            g.infer({"x": shape})
