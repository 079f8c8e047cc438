"""The initialisers: their distributions and their seeds."""

import math

import numpy as np
import pytest
import scipy.stats

import headrace as hr

SHAPE, FAN_IN, FAN_OUT = (3, 3, 20, 50), 180, 450
CUT_OFF = scipy.stats.truncnorm(-2, 2)


def drawn(init, shape=SHAPE, *, seed=0, name="w", dtype=None):
    return hr.Graph(seed=seed).variable(name, shape=shape, init=init, dtype=dtype).value


def uniform_of(variance):
    limit = math.sqrt(3 * variance)
    return scipy.stats.uniform(-limit, 2 * limit)


def truncated_of(variance):
    return scipy.stats.truncnorm(-2, 2, scale=math.sqrt(variance) / CUT_OFF.std())


@pytest.mark.parametrize(
    ("init", "distribution"),
    [
        (hr.init.uniform(1, 3), scipy.stats.uniform(1, 2)),
        (hr.init.normal(1, 3), scipy.stats.norm(1, 3)),
        (hr.init.truncated_normal(1, 3), scipy.stats.truncnorm(-2, 2, 1, 3)),
        (hr.init.glorot_uniform(), uniform_of(2 / (FAN_IN + FAN_OUT))),
        (hr.init.glorot_normal(), truncated_of(2 / (FAN_IN + FAN_OUT))),
        (hr.init.he_uniform(), uniform_of(2 / FAN_IN)),
        (hr.init.he_normal(), truncated_of(2 / FAN_IN)),
        (hr.init.lecun_uniform(), uniform_of(1 / FAN_IN)),
        (hr.init.lecun_normal(), truncated_of(1 / FAN_IN)),
    ],
)
def test_distributions(init, distribution):
    values = drawn(init)
    assert (values.dtype, values.shape) == (np.float32, SHAPE)
    assert scipy.stats.kstest(values.ravel(), distribution.cdf).pvalue > 0.01


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_zeros_and_ones_of_any_dtype(dtype):
    np.testing.assert_array_equal(drawn(hr.init.zeros(), [2], dtype=dtype), np.zeros(2, dtype))
    np.testing.assert_array_equal(drawn(hr.init.ones(), [2], dtype=dtype), np.ones(2, dtype))


def test_a_constant_broadcasts():
    assert drawn(hr.init.constant([1, 2]), [2, 2]).tolist() == [[1, 2], [1, 2]]
    with pytest.raises(hr.ShapeError, match=r"\[3\].*\[2, 2\]"):
        drawn(hr.init.constant([1, 2, 3]), [2, 2])


@pytest.mark.parametrize("shape", [(6, 4), (4, 6), (2, 3, 4)])
def test_orthogonal(shape):
    matrix = drawn(hr.init.orthogonal(2), shape).reshape(-1, shape[-1])
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_values_follow_from_the_graphs_seed_and_the_name():
    init = hr.init.normal()
    assert np.array_equal(drawn(init), drawn(init))
    assert not np.array_equal(drawn(init), drawn(init, seed=1))
    assert not np.array_equal(drawn(init), drawn(init, name="other"))
    assert not np.array_equal(drawn(init, seed=None), drawn(init, seed=None))


def test_an_initialisers_own_seed_decides_alone():
    init = hr.init.he_normal(seed=5)
    assert np.array_equal(drawn(init), drawn(init, seed=1, name="other"))
