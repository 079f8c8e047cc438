"""`==` and `!=` compare elements, while containers find tensors by identity."""

import datetime

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import resaved

A, B = np.float32([1, 2, 3]), np.float32([1, 0, 3])
FEEDS, NUMPY = {"a": A, "b": B}, {"backend": "numpy"}


def pair():
    g = hr.Graph()
    return g, *(g.placeholder(name, "float32", [None]) for name in "ab")


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, a, b: a == b,
        lambda xp, a, b: a != b,
        lambda xp, a, b: a != a,
        lambda xp, a, b: 2 == a,  # noqa: SIM300
        lambda xp, a, b: B != a,  # noqa: SIM300
        lambda xp, a, b: a == [1, 1, 3],
        lambda xp, a, b: ~(a == b) | ((a > 1) & (a == b)),
        lambda xp, a, b: (a == b) == (b != 0),
        lambda xp, a, b: (a == b).astype("float32") * 2,
        lambda xp, a, b: 1 + 4 * (a == b),
        lambda xp, a, b: a * (a != b),
        lambda xp, a, b: (a == b)[1:],
        lambda xp, a, b: xp.where(a == b, a, -a),
        lambda xp, a, b: xp.stack([a == b, a != b]),
        lambda xp, a, b: xp.all(a == b),
    ],
)
def test_as_in_numpy(formula, backend):
    g, a, b = pair()
    result = g.run(FEEDS, formula(hr, a, b), backend=backend)
    assert result.tolist() == formula(np, A, B).tolist()


def test_as_an_output_that_is_saved():
    g, a, b = pair()
    g.outputs = {"same": (same := a == b)}
    assert g.outputs["same"] is same is g[same.name]
    assert resaved(g).run(FEEDS, "same", **NUMPY).tolist() == [True, False, True]


def test_in_preprocessing():
    def function(row):
        return {"cash": row["pay"] == "Cash", "other": row["pay"] != row["paid"]}

    data = {"pay": ["Cash", "Card"], "paid": ["Cash", "Cash"]}
    results = hr.prep.analyze(function, data).run(data, **NUMPY)
    assert {key: x.tolist() for key, x in results.items()} == {"cash": [1, 0], "other": [0, 1]}


def test_as_the_condition_of_a_loop_and_a_branch(backend):
    g = hr.Graph()
    n = g.placeholder("n", "int32", [])
    count = hr.while_loop(lambda i: i != n, lambda i: i + 1, g.constant(0))
    chosen = hr.cond(count == n, lambda: count * 2, lambda: count)
    assert g.run({n: 4}, chosen, backend=backend) == 8


def test_it_belongs_where_it_was_written():
    g, a, b = pair()
    same = a == b
    _, rows = hr.scan(lambda _, x: (None, hr.where(same, x, 0)), None, a)  # built twice
    found = g.run(FEEDS, [rows, same], **NUMPY)
    assert [x.tolist() for x in found] == [np.outer(A, A == B).tolist(), [True, False, True]]


def test_it_never_reads_a_later_value():
    g, a, _ = pair()
    same = (v := g.variable("v", A)) == a
    hr.assign(v, B)
    with pytest.raises(hr.GraphError, match=r"after an assignment.*hr\.equal"):
        g.run(FEEDS, same)


def test_containers_go_by_identity_and_add_no_nodes():
    g, a, b = pair()
    assert b in [a, b] and b not in (a, None, "b", a.producer) and [a, b].index(b) == 1
    assert (a, b) == (a, b) != (b, a) and {a: 1, b: 2}[b] == 2
    assert len(g.nodes) == 2


@pytest.mark.parametrize(("dtype", "value"), [("int32", 0), ("string", "Cash"), ("bool", True)])
def test_python_cannot_branch_on_it(dtype, value):
    x = hr.Graph().placeholder("x", dtype, [])
    for truth in (lambda: bool(x == value), lambda: bool(x != value), lambda: x in [value]):
        with pytest.raises(hr.GraphError, match="cannot branch"):
            truth()


def test_a_number_is_not_compared_with_text():
    _, a, b = pair()
    with pytest.raises(hr.ShapeError):
        hr.where(a == "Cash", a, b)


def test_a_tensor_of_strings_is_a_key_of_data():
    g = hr.Graph()
    word = g.placeholder("word", "string", [None])
    scores = hr.stack([word == "a", word == "b"], axis=1).astype("float32") * g.variable("w", 1.0)
    hr.loss.sparse_softmax_cross_entropy(g.placeholder("label", "int32", [None]), scores)
    g.outputs, g.classes = [scores], ["A", "B"]
    data, count = {word: ["a", "b"], "label": ["A", "A"]}, len(g.nodes)
    options = {"optimizer": hr.optim.SGD(), "metrics": ["accuracy"], "progress": False, **NUMPY}
    assert hr.fit(g, data, validation=data, **options)["validation_accuracy"] == [0.5]
    assert len(g.nodes) == count


@pytest.mark.parametrize("other", [None, datetime.datetime(2024, 1, 1), {1.0}], ids=repr)
def test_a_comparison_with_what_is_no_operand_is_not_taken_for_false(other):
    _, a, b = pair()
    assert other not in [a, b]
    for condition in (a == other, a != other):
        with pytest.raises(hr.GraphError, match="Cannot compare the elements of 'a'"):
            hr.where(condition, a, b)


def test_ragged_and_sparse_values_are_not_compared_as_tuples_with_a_cell():
    _, a, b = pair()
    for x in (hr.Ragged.from_lengths(a, [1, 2]), hr.Sparse.from_dense(a)):
        assert x in [a.name, x._replace()]
        assert {x: 1}[x._replace()] == 1
        with pytest.raises(hr.GraphError, match=r"x\.values == 1"):
            hr.where(x != 1, a, b)
