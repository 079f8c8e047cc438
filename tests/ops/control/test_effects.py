"""Variables that change, assertions, and the user's own NumPy functions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from comparing import assert_same, floats


@pytest.fixture
def g():
    return hr.Graph()


@pytest.fixture
def v(g):
    return g.variable("v", 0)


def test_an_assignment_runs_only_when_it_is_needed(g, v, backend):
    step, doubled = hr.assign_add(v, 2), v * 2
    assert [g.run({}, x, backend=backend) for x in (doubled, step, step, doubled)] == [0, 2, 4, 8]
    assert (g.run({}, hr.assign(v, -1), backend=backend), v.value) == (-1, -1)


def test_a_node_without_outputs_is_run_and_gives_none(g, v, backend):
    g.group([hr.assign_add(v, 1), hr.assign_add(v, 1)], name="twice")
    assert g.run({}, ["twice", g.node("twice")], backend=backend) == [None, None]
    assert v.value == 2


def test_effects_run_in_the_order_of_their_dependencies(g, v, backend):
    before = hr.identity(v)
    with g.control_dependencies([before]):
        first = hr.assign(v, 5)
    with g.control_dependencies([first]):
        between = v + 0
        second = hr.assign(v, between * 2)
    with g.control_dependencies([second]):
        after = v + 0
    assert g.run({}, [after, between, before, first], backend=backend) == [10, 5, 0, 5]


def test_effects_in_a_loop_run_in_every_iteration_though_nothing_reads_them(g, v, backend):
    def body(i):
        hr.cond(i % 2 > 0, lambda: (hr.assign_add(v, 10), None)[1], lambda: None)
        hr.assign_add(v, 1)
        return i + 1

    g.run({}, hr.while_loop(lambda i: i < 5, body, g.constant(0)), backend=backend)
    assert v.value == 25


def test_a_loop_reads_the_variable_that_it_changes(g, v, backend):
    def body(steps):
        hr.assign(v, v * 2 + 1)
        return steps + 1

    steps = hr.while_loop(lambda _: v < 20, body, g.constant(0))
    assert (g.run({}, steps, backend=backend), v.value) == (5, 31)


def test_a_branch_without_results_is_a_node(g, v, backend):
    p = g.placeholder("p", "bool", [])
    node = hr.cond(p, lambda: (hr.assign_add(v, 1), None)[1], lambda: None)
    assert [g.run({p: flag}, node, backend=backend) for flag in (True, False, True)] == [None] * 3
    assert v.value == 2


def test_scatter(g, backend):
    table, rows = g.variable("table", np.zeros((3, 2), "f")), g.placeholder("rows", "int32", [None])
    values = np.float32([[1, 2], [3, 4], [5, 6]])
    add, assign = hr.scatter_add(table, rows, values), hr.scatter_assign(table, rows, values)
    assert g.run({rows: [2, 0, 2]}, add, backend=backend).tolist() == [[3, 4], [0, 0], [6, 8]]
    assert g.run({rows: [1, 1, 2]}, assign, backend=backend).tolist() == [[3, 4], [3, 4], [5, 6]]
    with pytest.raises(hr.RunError, match="index 3"):
        g.run({rows: [0, 1, 3]}, add, backend=backend)
    with pytest.raises(hr.ShapeError, match=r"must be float32\[1, 2\]"):
        g.run({rows: [0]}, add, backend=backend)
    assert table.value.tolist() == [[3, 4], [3, 4], [5, 6]]


def test_folded_and_packed_weights_follow_their_variables(g, backend):
    x = g.placeholder("x", shape=[None, 4])
    weights, scale = g.variable("w", floats(4, 3)), g.variable("scale", floats(3))
    f, feed = g.function(x, x @ weights * scale, backend=backend), floats(2, 4)
    assert_same(f(feed), feed @ floats(4, 3) * floats(3))
    g.set_value("w", np.ones((4, 3)))
    assert_same(f(feed), feed @ np.ones((4, 3), "f") * floats(3))
    g.run({}, hr.assign(scale, [1, 2, 3]), backend=backend)
    assert_same(f(feed), feed.sum(1, keepdims=True) * np.float32([1, 2, 3]))
    with pytest.raises(hr.ShapeError, match=r"float32\[4, 3\], but the value has \[3\]"):
        g.set_value(weights, np.ones(3))


def test_a_variable_keeps_no_tie_to_a_feed_or_a_result(g, backend):
    v, x, feed = g.variable("v", [0.0]), g.placeholder("x", shape=[1]), np.ones(1, "f")
    g.run({x: feed}, hr.assign(v, x), backend=backend)[:] = 2
    feed[:] = 3
    assert v.value == 1


def test_threads_lose_no_addition(g, v, backend):
    count = g.function([], hr.assign_add(v, 1), backend=backend)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: int(count()), range(200))) == list(range(1, 201))


def test_an_assertion_stops_what_depends_on_it(g, v, backend):
    x = g.placeholder("x", "int32", [None])
    with g.control_dependencies([hr.assert_that(x > 0, "x must be positive:", x, name="check")]):
        total = hr.assign(v, hr.sum(x))
    assert g.run({x: [1, 2]}, total, backend=backend) == 3
    with pytest.raises(hr.RunError, match=r"'check'.* x must be positive: \[ 1 -2\]"):
        g.run({x: [1, -2]}, total, backend=backend)
    assert v.value == 3


def test_an_assertion_in_a_loop_fails_in_its_iteration(g, backend):
    def body(i):
        hr.assert_that(i < 3, "too far:", i)
        return i + 1

    last = hr.while_loop(lambda i: i < 9, body, g.constant(0))
    with pytest.raises(hr.RunError, match="too far: 3"):
        g.run({}, last, backend=backend)


def test_a_numpy_function_with_several_results_of_sizes_from_data(g, backend):
    unique = hr.numpy_function(np.unique, outputs=lambda x: [(x.dtype, [None]), ("int64", [None])])
    values, counts = unique(g.placeholder("x", "int64", [None]) * 2, return_counts=True)
    f = g.function(outputs=values * counts, backend=backend)
    assert (f([3, 1, 3]).tolist(), f([5]).tolist()) == ([2, 12], [10])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 1 // 0, "ZeroDivisionError"),
        (lambda x: x[:1], r"gave the shape \[1\], but \[2\] was declared"),
        (lambda x: x / 2, "float values do not convert to int32"),
        (lambda x: (x, x), "gave 2 results, not 1"),
        (lambda x: x.fill(0), "read-only"),
    ],
)
def test_a_numpy_function_that_goes_wrong_is_named(g, backend, function, message):
    y = hr.numpy_function(function, outputs=[("int32", [2])])(g.constant([1, 2]))
    with pytest.raises(hr.RunError, match=f"^Node 'numpy_function'.*{message}"):
        g.run({}, y, backend=backend)


def test_an_assertion_in_a_loop_returns_to_python_only_to_fail():
    g = hr.Graph()
    limits = g.placeholder("limits", "int32", [None])

    def body(i):
        hr.assert_that(i < limits, "too far:", i)
        return i + 1

    last = hr.while_loop(lambda i: i < 5, body, g.constant(0))
    assert not g.explain().fallbacks
    assert g.run({limits: [9, 5]}, last) == 5
    with pytest.raises(hr.RunError, match="too far: 3"):
        g.run({limits: [9, 3]}, last)
