"""`hr.debug.check` on graphs whose first NaN is known by construction."""

import numpy as np
import pytest

import headrace as hr
from headrace.debug import check


@pytest.fixture
def g():
    return hr.Graph(seed=0)


@pytest.fixture
def x(g):
    return g.placeholder("x", "float32", [None])


def test_finite_numbers_are_no_fault(g, x):
    hr.log(hr.exp(x))
    report = check(g, {x: [1, 2]}, backward=True)
    assert (report.first, report.faults, report.spoilt) == (None, (), ())
    assert str(check(g, {x: [1, 2]})) == "No NaN or infinity in 2 nodes."


def test_it_names_the_maker_and_not_those_that_pass_it_on(g, x):
    hr.tanh(hr.log(hr.negative(x, name="minus"), name="log") * 2, name="y")
    report = check(g, {x: [-1, -2, 3, 0, 5]})
    assert [fault.tensor for fault in report.faults] == ["log"]
    np.testing.assert_array_equal(dict(report.first.inputs)["minus"], [1, 2, -3, 0, -5])
    assert str(report).splitlines() == [
        "'log' (log) makes NaN",
        "  at [2]: log(-3) = nan",
        "  input 'minus': float32[5] from -5 to 2, 1 zero",
        "  output 'log': float32[5] from 0 to 0.6931, 2 NaN, 1 infinite, 1 zero",
        "Results with NaN or infinity: 'y'.",
    ]


def test_an_overflow_comes_before_the_nan_that_follows_from_it(g, x):
    e = hr.exp(x, name="e")
    hr.divide(e, hr.sum(e), name="share")
    report = check(g, {x: [1, 100]})
    assert [fault.tensor for fault in report.faults] == ["e", "share"]
    assert (report.first.tensor, report.first.index, report.first.operands) == ("e", (1,), (100,))


def test_a_fault_that_reaches_a_result_comes_before_a_harmless_one(g, x):
    harmless = hr.where(x > 0, hr.log(x, name="guarded"), 0.0)
    y = hr.sqrt(harmless - 5, name="root")
    assert check(g, {x: [0, 1]}, y).first.tensor == "root"
    alone = check(g, {x: [0, 1]}, harmless)
    assert (alone.first.tensor, alone.spoilt) == ("guarded", ())
    assert str(alone).endswith("All results are finite.")


def test_a_mask_is_no_fault_until_it_is_all_that_there_is(g, x):
    masked = hr.where(x > 0, x, g.constant(-np.inf, "float32", name="mask"))
    y = hr.exp(hr.subtract(masked, hr.max(masked), name="shifted"))
    assert check(g, {x: [0, 1]}, y).first is None
    assert check(g, {x: [0, 0]}, y).first.tensor == "shifted"
    assert check(g, {x: [0, 1]}, masked).first.tensor == "mask"


def test_a_feed_or_a_weight_can_be_the_source(g, x):
    w = g.variable("w", np.float32([1, 2]))
    best = hr.argmax(x * w)
    assert str(check(g, {x: [1, np.nan]}, best).first).startswith("The feed 'x' holds NaN")
    g.set_value(w, [np.inf, 2])
    assert check(g, {x: [1, 2]}, best).first.tensor == "w"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64"])
def test_each_kind_of_float_is_checked(g, dtype):
    x = g.placeholder("x", dtype, [6])
    hr.divide(x, x, name="y")
    report = check(g, {x: np.arange(5, -1, -1).astype(x.dtype)})
    assert (report.first.index, "divide(0" in str(report)) == ((5,), True)


def test_it_gives_each_loop_and_its_iteration(g, x):
    def outer(i, total):
        def inner(j, total):
            return j + 1, total + hr.divide(1.0, (7 - 3 * i - j).astype("float32"), name="pole")

        return i + 1, hr.while_loop(lambda j, _: j < 3, inner, (0, total), name="inner")[1]

    _, y = hr.while_loop(lambda i, _: i < 4, outer, (0, x), name="outer")
    report = check(g, {x: [0]}, y)
    assert report.first.loops == (("'outer' (while_loop)", 2), ("'inner' (while_loop)", 1))
    assert len(report.faults) == 1 and report.spoilt == (y.name,)


def test_a_fault_is_followed_through_lists_and_branches(g, x):
    start = hr.sum(hr.where(x > 0, hr.log(x), 0.0))
    _, ys = hr.scan(lambda state, item: (state, hr.sqrt(item + state, name="root")), start, x)
    y = hr.cond(start > -1, lambda: ys * 2, lambda: ys)
    first = check(g, {x: [1, 1, -1, 1]}, y).first
    assert (first.op, first.loops[0][1]) == ("sqrt", 2)


def test_a_gradient_is_named_by_its_forward_node(g, x):
    w = g.variable("w", np.float32([1, 2]))
    g.losses = [hr.sqrt(hr.sum(hr.square(x - w)), name="distance")]
    before = g.nodes
    assert check(g, {x: [1, 2]}).first is None
    report = check(g, {x: [1, 2]}, backward=True)
    assert report.first.backward and report.spoilt == ("gradient by w",)
    assert report.first.node == "'distance' (sqrt) in the backward pass"
    assert check(g, {x: [1, 2]}, wrt="x").spoilt == ("gradient by x",)
    assert g.nodes == before


def test_a_frozen_model_of_integers_has_a_backward_pass_by_its_weights(g):
    table = g.constant(np.float32([0, 4]), name="table")
    hr.sqrt(hr.take(table, g.placeholder("ids", "int32", [None])))
    assert check(g, {"ids": [0]}, backward=True).spoilt == ("gradient by table",)


def test_a_backward_loop_counts_as_the_forward_one(g, x):
    def outer(i, total):
        def inner(j, total):
            return j + 1, total + hr.sqrt(hr.square(x - (10 * i + j).astype("float32")), name="r")

        return i + 1, hr.while_loop(lambda j, _: j < 5, inner, (0, total), name="inner")[1]

    _, y = hr.while_loop(lambda i, _: i < 4, outer, (0, x), name="outer")
    first = check(g, {x: [21]}, y, backward=True).first
    assert first.backward and "(sqrt)" in first.node
    assert first.loops == (("'outer' (while_loop)", 2), ("'inner' (while_loop)", 1))


def test_a_failure_after_a_fault_is_reported_with_it(g, x):
    y = hr.take(x, hr.log(x, name="log").astype("int32") - 7)
    report = check(g, {x: [-1]}, y)
    assert report.first.tensor == "log" and "The run then failed." in str(report)
    with pytest.raises(hr.RunError):
        check(g, {x: [1]}, y)


def test_it_draws_as_the_next_run_and_assigns_nothing(g, x):
    count = g.variable("count", 0.0)
    y = hr.log(hr.random.uniform(hr.shape(x)) - 0.5) + hr.assign(count, count + 1)
    feeds = {x: np.zeros(40)}
    g.run(feeds, y, backend="numpy")
    report = check(g, feeds, y)
    assert g.run({}, count, backend="numpy") == 1
    spoilt = np.isnan(g.run(feeds, y, backend="numpy"))
    np.testing.assert_array_equal(np.isnan(report.first.value), spoilt)


def test_wrong_requests_are_refused(g, x):
    with pytest.raises(hr.GraphError, match="No result is a float"):
        check(g, {x: [1]}, hr.argmax(x), backward=True)
    with pytest.raises(hr.GraphError, match="no gradient by any"):
        check(g, {x: [1]}, hr.stop_gradient(x), backward=True)
    with pytest.raises(hr.GraphError, match=r"hr\.load"):
        check("model.pb")
