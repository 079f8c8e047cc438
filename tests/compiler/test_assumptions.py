"""Branches that leave a rank open are decided by the sizes of the feeds."""

import numpy as np
import pytest

import headrace as hr


def squeezed_if_single(x):
    return hr.cond(hr.equal(hr.shape(x)[1], 1), lambda: hr.squeeze(x, 1), lambda: x)


def test_each_outcome_has_one_plan_with_generated_code():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, None])
    y = squeezed_if_single(x) + 1
    function = g.function([x], y)
    for shape, expected in [((3, 1), (3,)), ((3, 2), (3, 2)), ((4, 1), (4,)), ((1, 5), (1, 5))]:
        value = np.zeros(shape, np.float32)
        assert function(value).shape == g.run({x: value}, y).shape == expected
        assert not g.explain({x: value}, y).fallbacks
    assert len(g.session.plans._plans) == 2


def test_a_branch_that_does_not_fit_fails_only_when_it_is_taken():
    g = hr.Graph()
    x, flag = g.placeholder("x", "float32", [None, None]), g.placeholder("flag", "bool", [])
    y = hr.cond(flag, lambda: hr.ensure_shape(squeezed_if_single(x), [None]), lambda: x[0])
    assert g.run({x: [[1, 2]], flag: False}, y).tolist() == [1, 2]
    assert g.run({x: [[1], [2]], flag: True}, y).tolist() == [1, 2]
    with pytest.raises(hr.RunError, match="must have rank 1"):
        g.run({x: [[1, 2]], flag: True}, y)
