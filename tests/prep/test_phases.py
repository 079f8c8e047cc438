"""Analyzers run in the fewest passes, wherever in the graph they lie."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import headrace as hr
from headrace import prep
from prep.fitting import Counting, fitted, result

X = np.array([1.0, 2, 6, 11])


def passes_and_result(function):
    def features(row):
        return {"y": function(row["x"])}

    data = Counting({"x": X[:3]}, {"x": X[3:]})
    graph = prep.analyze(features, data)
    assert len(prep.phases(features, {"x": X})) == data.passes
    return data.passes, graph.run({"x": X}, "y", backend="numpy")


def deep(x, mean=prep.mean):
    for _ in range(4):
        x = abs(x - mean(x))
    return x


def in_branches(x):
    # Each analyzer sees all rows, so none waits for the predicate.
    return hr.cond(prep.mean(x) > 100, lambda: x - prep.min(x), lambda: x / prep.max(x * 2))


def in_a_loop(x):
    def body(i, total, same):
        return i + 1, total + prep.mean(same * 2), same

    return hr.while_loop(lambda i, *_: i < 3, body, (0, x, x))[1]


def after_a_loop(x):
    _, late, early = hr.while_loop(
        lambda i, *_: i < 2, lambda i, a, b: (i + 1, a + prep.max(x), b * 2), (0, x, x)
    )
    return late - prep.mean(early)  # which needs only the state that waits for nothing


def through_a_loop(x):
    _, y = hr.while_loop(
        lambda i, _: i < prep.size(x).astype("int32"), lambda i, y: (i + 1, y * 2), (0, x)
    )
    return y - prep.mean(y)


def in_functions(x):
    centred = hr.edit.define(x.graph, "centred", lambda v: v - prep.mean(v))
    return centred(centred(x) ** 2)


def through_a_call(x):
    other = hr.Graph()
    other.outputs = {"square": other.placeholder("v", "float64", [None]) ** 2}
    return prep.scale_to_0_1(hr.edit.call(x.graph, other, {"v": x - prep.mean(x)}, "square"))


@pytest.mark.parametrize(
    ("function", "passes", "expected"),
    [
        (lambda x: x - prep.mean(x) + prep.max(x * x) * prep.min(-x), 1, X - 5 - 121 * 11),
        (deep, 4, deep(X, np.mean)),
        (in_branches, 1, X / 22),
        (in_a_loop, 1, X + 30),
        (after_a_loop, 1, X + 22 - 20),
        (through_a_loop, 2, 16 * (X - 5)),
        (in_functions, 2, (X - 5) ** 2 - X.var()),
        (through_a_call, 2, ((X - 5) ** 2 - 1) / 35),
    ],
)
def test_the_fewest_passes(function, passes, expected):
    made, values = passes_and_result(function)
    assert made == passes
    assert_allclose(values, expected, rtol=1e-6)


def test_phases_name_analyzers_and_tables():
    def features(row):
        fixed = hr.Table(row["x"].graph.constant(["a"]), [1.0]).lookup(row["s"], 0.0, name="fixed")
        ids = prep.apply_vocabulary(row["s"], prep.vocabulary(row["s"], name="words"), name="ids")
        return {"y": prep.mean(ids, name="mean_id") + prep.sum(fixed, name="total")}

    first, second = prep.phases(features, {"x": [1.0], "s": ["a"]})
    assert [name.split("/")[0] for name in first.analyzers] == ["words", "total"]
    assert [name.split("/")[0] for name in second.analyzers] == ["mean_id"]
    assert (first.ready_tables, first.new_tables) == (("fixed",), ("ids/lookup",))
    assert second.ready_tables == ("fixed", "ids/lookup")


def test_an_analyzer_that_depends_on_its_own_result_is_refused():
    def features(x):
        return hr.while_loop(
            lambda i, _: i < 2,
            lambda i, y: (i + 1, hr.subtract(y, prep.mean(y, name="m"), name="rest")),
            (0, x),
        )[1]

    with pytest.raises(
        hr.GraphError,
        match=r"depends on its own result: '.*m/moments' -> .*rest' -> .* -> '.*m/moments'",
    ):
        fitted(features, x=X)


def test_an_analyzer_of_a_loops_state_is_refused():
    def features(x):
        return hr.while_loop(
            lambda i, *_: i < 2, lambda i, a, b: (i + 1, a * 2, b + prep.mean(a)), (0, x, x)
        )[2]

    with pytest.raises(hr.GraphError, match="depends on the state of its loop"):
        fitted(features, x=X)


def test_a_table_that_depends_on_a_row_is_refused():
    def features(s, x):
        return hr.Table(hr.strings.upper(s, name="upper"), x).lookup(s, 0.0, name="find")

    with pytest.raises(hr.GraphError, match=r"table 'find' depend on a row: 'x' -> .*'find'"):
        fitted(features, s=["a"], x=[1.0])


def test_a_table_can_be_filled_by_analyzers():
    def mean_of_key(x, key):
        return hr.Table(*prep.mean(x, key=key)).lookup(key, -1.0)

    assert result(mean_of_key, {"key": ["b", "a", "c"]}, x=X, key=list("aabb")).tolist() == [
        8.5,
        1.5,
        -1,
    ]


def test_a_generator_is_refused_before_it_runs_dry():
    with pytest.raises(hr.DataError, match="only once, but 4 passes"):
        prep.analyze(lambda row: {"y": deep(row["x"])}, ({"x": X} for _ in range(2)))


def test_a_fitted_graph_joins_a_model_either_way(tmp_path):
    model = hr.Graph()
    model.outputs = {"score": model.placeholder("v", "float32", [None]) * 10}
    g = fitted(prep.scale_to_0_1, x=X)
    outer = hr.Graph()
    doubled = outer.placeholder("half", "float64", [None]) * 2
    assert (
        outer.run({"half": [3]}, hr.edit.call(outer, g, {"x": doubled}, "y"), backend="numpy")
        == 0.5
    )

    g.outputs = hr.edit.call(g, model, {"v": g.outputs["y"]})
    g.save(tmp_path / "both.hr")
    assert hr.load(tmp_path / "both.hr").run({"x": 6}, "score", backend="numpy") == 5
