"""The pattern matcher, on expressions that are written as nested tuples."""

from headrace.analysis.patterns import Matcher, Named

MATCHER = Matcher(
    inputs_of=lambda x, op: x[1:] if isinstance(x, tuple) and x[0] == op else None,
    is_number=lambda x, number: x == number,
    commutative=("add",),
)


def matches(pattern, x):
    return list(MATCHER.matches(pattern, x, {}))


def test_only_a_commutative_op_is_tried_in_both_orders():
    assert matches(("add", "x", 1), ("add", 1, "a")) == [{"x": "a"}]
    assert matches(("sub", "x", 1), ("sub", 1, "a")) == []


def test_a_name_that_recurs_is_one_value():
    assert matches(("sub", "x", "x"), ("sub", "a", "a")) == [{"x": "a"}]
    assert matches(("sub", "x", "x"), ("sub", "a", "b")) == []


def test_an_inner_value_is_named_and_further_inputs_need_an_ellipsis():
    inner = ("conv", "a", "w", "bias")
    assert matches(("neg", ("conv", "x", "w")), ("neg", inner)) == []
    pattern = ("neg", Named("y", ("conv", "x", ...)))
    assert matches(pattern, ("neg", inner)) == [{"y": inner, "x": "a"}]
