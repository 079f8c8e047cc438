"""Copying, pruning, extracting and comparing."""

import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import headrace as hr
from editing import HIDDEN, W, X, dense, nested, nested_in_numpy, refused

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.pb"


def test_a_copy_is_independent(backend):
    g = dense()
    hr.assign(g["dense/w"], 0 * W, name="clear")
    copy = hr.edit.copy(g)
    assert isinstance(copy, hr.Graph) and hr.edit.difference(g, copy, names=True) is None
    copy.run({}, "clear", backend=backend)
    assert not copy["dense/w"].value.any()
    assert_allclose(g.run({"x": X}, "y", backend=backend), 2 * HIDDEN)


def test_a_copy_of_loops_and_branches(backend):
    copy = hr.edit.copy(nested())
    assert_allclose(copy.run({"x": X[0]}, backend=backend)["y"], nested_in_numpy(X[0]))


def test_pruning_keeps_what_is_needed():
    g = dense()
    g.inputs, g.outputs = ["x"], ["dense/hidden"]
    g.losses = [hr.sum(g["dense/hidden"], name="loss")]
    hr.assign(g["dense/w"], W, name="reset")
    y, f = g["y"], g.function(["x"], "y", backend="numpy")
    f(X)
    hr.edit.prune(g, keep="reset")
    assert [name in g for name in ("loss", "reset", "y", "two")] == [True, True, False, False]
    assert y not in g
    for use in (lambda: f(X), lambda: -y, lambda: g.run({"x": X}, y)):
        with pytest.raises(hr.GraphError, match="'y' was removed"):
            use()


def test_pruning_drops_state_and_results_that_nothing_needs(backend):
    g = nested()
    plain = hr.edit.copy(g)
    hr.grad(g.outputs["y"], [g["x"]])
    assert len(g.node("loop").outputs) > 2
    hr.edit.prune(g)
    assert hr.edit.difference(g, plain) is None
    assert_allclose(g.run({"x": X[0]}, "y", backend=backend), nested_in_numpy(X[0]))


def test_pruning_keeps_a_custom_gradient():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [])
    y = hr.custom_gradient(hr.round(x), x, lambda dy: dy * 7)
    hr.edit.prune(g)
    assert g.run({x: 0.2}, hr.grad(y, [x])) == [7]


def test_a_random_op_after_pruning_draws_its_own_numbers():
    g = hr.Graph(seed=0)
    for unused in range(40):
        g.constant(unused)
    g.outputs = [hr.random.uniform([4], graph=g)]
    hr.edit.prune(g)
    for _ in range(40):
        probe = hr.edit.copy(g)
        later = hr.random.uniform([4], graph=probe)
        first, second = probe.run({}, [*probe.outputs, later], backend="numpy")
        assert (first != second).all()
        g.constant(0)


def test_extracting_between_tensors(backend):
    g = dense()
    head, body = hr.edit.extract(g, "dense/hidden"), hr.edit.extract(g, outputs="dense/hidden")
    assert {x.name for x in head.tensors} == {"dense/hidden", "two", "y"}
    assert repr(head.inputs["dense/hidden"]) == "<Tensor 'dense/hidden' float32[batch, 2]>"
    result = head.run(body.run({"x": X}, backend=backend), backend=backend)
    assert_allclose(result["y"], 2 * HIDDEN)
    assert hr.edit.difference(g, dense(), names=True) is None


def test_extracting_at_one_of_several_results(backend):
    g = hr.Graph()
    a, b = hr.split(g.placeholder("x", "float32", [4]), 2, name="halves")
    part = hr.edit.extract(g, {"whole": "x", "left": a}, {"sum": a + b})
    feeds = {"whole": [1, 2, 3, 4], "halves:0": [10, 20]}
    assert_allclose(part.run(feeds, backend=backend)["sum"], [13, 24])


def test_a_part_of_a_file_keeps_its_aliases_and_can_be_saved():
    g, file = hr.load(DIGITS), io.BytesIO()
    hr.edit.extract(g, "image", "scores").save(file)
    feeds = {"image": np.ones((2, 8, 8, 1))}
    part = hr.load(io.BytesIO(file.getvalue()))
    assert_allclose(part.run(feeds)["scores"], g.run(feeds, "scores"))


def test_cuts_that_are_refused():
    g = dense()
    with refused(g, "Give 'x' too"):
        hr.edit.extract(g, ["two"])
    with refused(g := nested(), "inside the loop 'loop'"):
        hr.edit.extract(g, outputs="in")


def arithmetic(build, shape=(2,)):
    g = hr.Graph(seed=0)
    g.outputs = {"out": build(*(g.placeholder(name, "float32", shape) for name in "ab"))}
    return g


@pytest.mark.parametrize(
    ("left", "right", "told"),
    [
        (lambda a, b: a + b, lambda a, b: a * b, "add against multiply"),
        (lambda a, b: a - b, lambda a, b: b - a, "'a' does not correspond to 'b'"),
        (lambda a, b: a + 1, lambda a, b: a + 2, "their values"),
        (lambda a, b: hr.stack([a, b]), lambda a, b: hr.stack([a, b], axis=1), "0 against 1"),
        (lambda a, b: hr.split(a, 2)[0], lambda a, b: hr.split(a, 2)[1], "not correspond"),
        (lambda a, b: (c := -a) * c, lambda a, b: -a * -a, "not correspond"),
        (lambda a, b: a, lambda a, b: (-b, a)[1], "Only the second graph has"),
        (
            lambda a, b: hr.cond(a[0] > 0, lambda: -a, lambda: b),
            lambda a, b: hr.cond(a[0] > 0, lambda: abs(a), lambda: b),
            "negative against abs",
        ),
    ],
)
def test_the_first_difference_is_named(left, right, told):
    assert hr.edit.difference(arithmetic(left), arithmetic(left), names=True) is None
    assert told in hr.edit.difference(arithmetic(left), arithmetic(right))


def test_what_a_comparison_can_leave_aside():
    def backwards(a, b):
        right = hr.exp(b, name="e")
        return (a + 2) * right

    one, other = arithmetic(lambda a, b: (a + 1) * hr.exp(b)), arithmetic(backwards)
    assert hr.edit.difference(one, other, values=False) is None
    assert "their names" in hr.edit.difference(one, other, values=False, names=True)
    assert "float32[2] against float32[3]" in hr.edit.difference(one, arithmetic(backwards, [3]))
    tied, free = arithmetic(hr.add, ["n"]), arithmetic(hr.add, [None])
    assert "sizes that they share" in hr.edit.difference(tied, free)
