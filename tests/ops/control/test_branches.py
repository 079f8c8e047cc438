"""`hr.cond` and `hr.switch`."""

import numpy as np
import pytest

import headrace as hr


@pytest.fixture
def g():
    g = hr.Graph()
    g.placeholder("p", "bool", [])
    g.placeholder("x", "float32", [None])
    return g


def test_only_the_taken_branch_runs(g, backend):
    x = g["x"]
    y = hr.cond(g["p"], lambda: hr.take(x, 5), lambda: hr.sum(x))
    assert g.run({"p": False, x: [1, 2]}, y, backend=backend) == 3
    with pytest.raises(hr.RunError, match="index 5"):
        g.run({"p": True, x: [1, 2]}, y, backend=backend)


def test_a_branch_that_does_not_fit_the_feeds_fails_only_if_taken(g, backend):
    x = g["x"]
    y = hr.cond(g["p"], lambda: hr.reshape(x, [2, 2])[0], lambda: x)
    assert g.run({"p": False, x: [1]}, y, backend=backend).tolist() == [1]
    with pytest.raises(hr.ShapeError, match="cannot reshape"):
        g.run({"p": True, x: [1]}, y, backend=backend)


def test_branches_give_nested_results_and_plain_numbers(g, backend):
    x = g["x"]
    result = hr.cond(
        g["p"], lambda: {"b": (x, 1), "a": hr.sum(x)}, lambda: {"a": 0, "b": (x[:1] * 2, 2)}
    )
    f = g.function(outputs=[result["a"], *result["b"]], backend=backend)
    assert [value.tolist() for value in f(True, [3, 4])] == [7, [3, 4], 1]
    assert [value.tolist() for value in f(False, [3, 4])] == [0, [6], 2]


def test_a_plain_number_takes_the_dtype_of_a_later_branch(g, backend):
    y = hr.cond(g["p"], lambda: 0, lambda: hr.sum(g["x"]))
    result = g.run({"p": True, "x": [1]}, y, backend=backend)
    assert (result.dtype, result) == (np.float32, 0)


def test_branches_may_differ_in_rank(g, backend):
    x = g["x"]
    f = g.function(outputs=hr.cond(g["p"], lambda: x[None], lambda: x[0]) + 1, backend=backend)
    assert (f(True, [1, 2]).tolist(), f(False, [1, 2]).tolist()) == ([[2, 3]], 2)


def test_an_index_out_of_range_takes_the_last_branch(backend):
    g = hr.Graph()
    i = g.placeholder("i", "int64", [])
    f = g.function(i, hr.switch(i, [lambda: i + 10, lambda: i + 20, lambda: -i]), backend=backend)
    assert [f(i) for i in (0, 1, 2, 3, -1, 2**32)] == [10, 21, -2, -3, 1, -(2**32)]


def test_a_branch_that_constants_rule_out_needs_no_feeds(g, backend):
    y = hr.cond(g.training, lambda: hr.sum(g["x"]), lambda: 1.0)
    assert g.run({}, y, backend=backend) == 1
    with pytest.raises(hr.FeedError, match="'x'"):
        g.run({}, y, training=True, backend=backend)


@pytest.fixture
def nested(g):
    x = g["x"]

    def then():
        doubled = hr.multiply(x, 2, name="doubled")
        return hr.cond(x[0] > 0, lambda: hr.add(doubled, 1, name="deep"), lambda: x, name="inner")

    hr.cond(g["p"], then, lambda: hr.negative(x, name="negated"), name="outer")
    return g


def test_tensors_inside_branches_can_be_fetched_and_fed(nested, backend):
    feeds = {"p": True, "x": [3]}
    assert nested.run(feeds, ["doubled", "deep", "outer"], backend=backend) == [6, 7, 7]
    assert nested.run({**feeds, "doubled": [10]}, "outer", backend=backend) == 11


@pytest.mark.parametrize(
    ("feeds", "fetch", "holder"),
    [
        ({"p": True, "x": [3]}, "negated", "outer"),
        ({"p": True, "x": [-3]}, "deep", "inner"),
        ({"p": False, "x": [3]}, "deep", "inner"),
    ],
)
def test_fetching_from_the_branch_not_taken_says_so(nested, backend, feeds, fetch, holder):
    with pytest.raises(hr.RunError, match=f"'{fetch}' .* branch of '{holder}' that was not taken"):
        nested.run(feeds, fetch, backend=backend)


def test_fetching_from_a_branch_that_constants_rule_out_says_so(g, backend):
    hr.cond(g.training, lambda: hr.exp(g["x"], name="inside"), lambda: g["x"])
    with pytest.raises(hr.RunError, match="not taken"):
        g.run({"x": [1]}, "inside", backend=backend)


def test_fetching_all_leaves_out_branches_not_taken(nested, backend):
    values = nested.run({"p": True, "x": [-3]}, hr.ALL, backend=backend)
    assert (values["doubled"], values["inner"], values["outer"]) == (-6, -3, -3)
    assert not {"deep", "negated"} & set(values)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p, x: hr.cond(x[0], lambda: x, lambda: x), "must be boolean"),
        (lambda p, x: hr.cond(hr.stack([p, p]), lambda: x, lambda: x), "a single value"),
        (lambda p, x: hr.cond(p, lambda: (x, x), lambda: -x), "must be nested alike"),
        (lambda p, x: hr.cond(p, lambda: x, lambda: x > 0), "Cast with hr.astype"),
        (lambda p, x: hr.cond(p, x, -x), "must be a function"),
        (lambda p, x: hr.switch(p, [lambda: x, lambda: x]), "an integer index"),
    ],
)
def test_mistakes_fail_on_their_line_and_leave_no_branch_behind(g, mistake, message):
    with pytest.raises(hr.GraphError, match=message):
        mistake(g["p"], g["x"])
    assert all(node.block.parent is None for node in g.nodes)


def test_a_tensor_cannot_leak_out_of_its_branch(nested):
    with pytest.raises(hr.GraphError, match="'doubled' lies inside a branch"):
        nested["doubled"] + 1


def test_a_condition_of_unknown_size_must_be_single_in_the_run(g, backend):
    y = hr.cond(g["x"] > 0, lambda: 1, lambda: 2)
    assert g.run({"x": [5]}, y, backend=backend) == 1
    for x in ([], [1, 2]):
        with pytest.raises(hr.ShapeError, match="a single value"):
            g.run({"x": x}, y, backend=backend)
