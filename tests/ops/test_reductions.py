"""Reductions and the matrix product, against NumPy."""

import numpy as np
import pytest

import headrace as hr
from comparing import assert_builds, assert_same, computed, floats, integers


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "min", "var", "std"])
def test_reductions_over_some_axes(backend, name):
    def reductions(xp, x):
        reduce = getattr(xp, name)
        return reduce(x), reduce(x, -1), reduce(x, (0, 2), keepdims=True)

    x = floats(3, 2, 5)
    assert_builds(backend, lambda x: reductions(hr, x), reductions(np, x), x)


@pytest.mark.parametrize("name", ["any", "all"])
def test_reductions_of_booleans(backend, name):
    def reductions(xp, x):
        return getattr(xp, name)(x), getattr(xp, name)(x, 1), getattr(xp, name)(x[:0], 0)

    x = np.array([[True, True], [True, False], [False, False]])
    assert_builds(backend, lambda x: reductions(hr, x), reductions(np, x), x)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
def test_integer_reductions_keep_their_dtype(backend, name):
    x = integers(4, 30, dtype="int8") * 9
    expected = getattr(np, name)(x, 1).astype(np.int8)
    assert_same(computed(backend, lambda x: getattr(hr, name)(x, 1), x), expected)


@pytest.mark.parametrize("name", ["sum", "max", "min", "argmax", "argmin"])
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_and_infinity_reach_the_result(backend, name, axis):
    x = floats(4, 37)
    x[0, 3], x[0, 20], x[1, 36], x[2, 0] = np.nan, np.nan, np.inf, -np.inf
    assert_same(
        computed(backend, lambda x: getattr(hr, name)(x, axis), x), getattr(np, name)(x, axis)
    )


@pytest.mark.parametrize(
    ("name", "neutral"),
    [("sum", 0), ("prod", 1), ("max", -np.inf), ("min", np.inf), ("mean", np.nan)],
)
def test_no_elements_give_the_neutral_value(backend, name, neutral):
    reduce = getattr(hr, name)
    expected = np.full(3, neutral, "f"), floats(0)
    assert_builds(backend, lambda x: (reduce(x, 1), reduce(x, 0)), expected, floats(3, 0))


def test_no_axes_reduce_nothing(backend):
    assert_builds(backend, lambda x: hr.sum(x, ()), floats(2, 3), floats(2, 3))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_keeps_its_digits(backend, axis):
    x = np.moveaxis(np.full((300_000, 2), 0.1, "f"), 0, axis)
    assert_same(computed(backend, lambda x: hr.sum(x, axis), x), np.full(2, 30_000, "f"))


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_of_equal_extremes_is_found(backend, name):
    def positions(xp, x):
        find = getattr(xp, name)
        return find(x), find(x, 0), find(x, -1, keepdims=True), find(x, keepdims=True)

    x = integers(5, 40)
    assert_builds(backend, lambda x: positions(hr, x), positions(np, x), x, needs_rank=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 4), (4, 5)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((2, 3, 4), (4, 5)),
        ((3, 0), (0, 2)),
        ((0, 4), (4, 2)),
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((3, 4), (4,)),
    ],
)
def test_matmul(backend, left, right):
    a, b = floats(*left), floats(*right)
    needs_rank = 1 in (a.ndim, b.ndim)
    assert_builds(backend, hr.matmul, a @ b, a, b, needs_rank=needs_rank)


@pytest.mark.parametrize("dtype", ["int32", "float16", "float64", "complex64"])
def test_matmul_by_weights_of_each_kind(backend, dtype):
    a, b = integers(3, 4, dtype=dtype), integers(4, 2, dtype=dtype)
    assert_builds(backend, lambda a: a @ b, a @ b, a)


@pytest.mark.parametrize(("dtype", "count"), [("float32", 300_000), ("float16", 5000)])
def test_a_long_segment_keeps_its_digits(dtype, count, backend):
    g, terms = hr.Graph(), np.full(count, 0.1, dtype)
    x, ids = g.placeholder("x", dtype, [None]), g.placeholder("ids", "int32", [None])
    fetches = [hr.segment_sum(x, ids), hr.bincount(ids, x), hr.segment_mean(x, ids)]
    results = g.run({x: terms, ids: np.zeros(count, "int32")}, fetches, backend=backend)
    total = terms.sum(dtype="float64")
    for y, right in zip(results, [total, total, terms[0]], strict=True):
        assert y.dtype == dtype
        np.testing.assert_allclose(y, right, rtol=np.finfo(dtype).eps)
