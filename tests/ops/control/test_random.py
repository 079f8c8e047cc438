"""`hr.random`: distributions, seeds, and new numbers in each run and iteration."""

import numpy as np
import pytest
import scipy.stats

import headrace as hr
from comparing import assert_same


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (hr.random.uniform, scipy.stats.uniform(1, 2)),
        (hr.random.normal, scipy.stats.norm(1, 3)),
        (hr.random.truncated_normal, scipy.stats.truncnorm(-2, 2, 1, 3)),
    ],
)
def test_distributions(backend, draw, distribution, dtype):
    g = hr.Graph(seed=1)
    values = g.run({}, draw([100, 100], 1, 3, dtype=dtype, graph=g), backend=backend)
    assert (values.dtype, values.shape) == (dtype, (100, 100))
    assert scipy.stats.kstest(values.ravel(), distribution.cdf).pvalue > 0.01
    assert distribution.pdf(values).all()


def test_integers(backend):
    g = hr.Graph(seed=1)
    n = g.placeholder("n", "int32", [])
    values = g.run({n: 5000}, hr.random.integers([n], -2, 3), backend=backend)
    found, counts = np.unique(values, return_counts=True)
    assert (values.dtype, found.tolist()) == (np.int32, [-2, -1, 0, 1, 2])
    assert scipy.stats.chisquare(counts).pvalue > 0.01


def test_an_empty_range_of_integers_is_an_error():
    with pytest.raises(hr.GraphError, match="no integers from 3 up to 3"):
        hr.random.integers([2], 3, 3, graph=hr.Graph())


def draws(backend, graph_seed, op_seed=None):
    """Two runs of a loop in a loop that draws at two nodes."""
    g = hr.Graph(seed=graph_seed)

    def pair(*_):
        return None, [hr.random.uniform([], seed=seed, graph=g) for seed in (op_seed, None)]

    _, ys = hr.scan(lambda _, row: hr.scan(pair, None, row), None, g.constant(np.zeros((3, 4))))
    return np.array([g.run({}, ys, backend=backend) for _ in range(2)])


def test_each_run_iteration_and_node_draws_anew(backend):
    assert np.unique(draws(backend, 1)).size == 2 * 2 * 3 * 4


def test_the_seeds_decide(backend):
    assert_same(draws(backend, 1), draws("numpy", 1))
    assert not np.isin(draws(backend, 1), draws(backend, 2)).any()
    assert_same(draws(backend, 1, op_seed=7)[:, 0], draws(backend, 2, op_seed=7)[:, 0])


def test_all_readers_of_a_draw_see_the_same_numbers(backend):
    g = hr.Graph()
    x = hr.random.normal([50], graph=g)
    drawn, negated = g.run({}, [x, -x], backend=backend)
    assert drawn.tolist() == (-negated).tolist()


def test_dropout_acts_only_in_training(backend):
    g, ones = hr.Graph(seed=1), np.ones(4000, "f")
    y = hr.random.dropout(g.placeholder("x", shape=[None]), 0.75)
    assert_same(g.run({"x": ones}, y, backend=backend), ones)
    thinned = g.run({"x": ones}, y, training=True, backend=backend)
    assert set(thinned) == {0, 4}
    assert scipy.stats.binomtest(np.count_nonzero(thinned), 4000, 0.25).pvalue > 0.01
