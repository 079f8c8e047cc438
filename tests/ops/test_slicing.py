"""Seeded property tests of indexing, against NumPy's."""

import random

import numpy as np
import pytest

import headrace as hr
from comparing import assert_builds, assert_same, floats


def random_key(rng, shape):
    def bound():
        return rng.choice([None, rng.randint(-7, 7)])

    key = [
        rng.randrange(-size, size)
        if size and rng.random() < 0.3
        else slice(bound(), bound(), rng.choice([None, 1, 2, 3, -1, -2]))
        for size in shape
    ]
    start = rng.randint(0, len(key))
    key[start : rng.randint(start, len(key))] = [...]
    for _ in range(rng.randint(0, 2)):
        key.insert(rng.randint(0, len(key)), None)
    return tuple(key)


@pytest.mark.parametrize("seed", range(30))
def test_random_keys(backend, seed):
    rng = random.Random(seed)
    x = floats(*rng.choices([0, 1, 2, 4, 5, 6, 6], k=rng.randint(1, 4)))
    key = random_key(rng, x.shape)
    assert_builds(backend, lambda x: x[key], x[key], x)


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_every_pair_of_bounds_that_are_data(backend, step):
    g = hr.Graph()
    x = g.placeholder("x", shape=[None])
    start, stop = (g.placeholder(name, "int32", []) for name in ("start", "stop"))
    cut = g.function(outputs=[x[start:stop:step], x[start::step], x[:stop:step]], backend=backend)
    for values in (floats(0), floats(1), floats(5)):
        for a in range(-7, 8):
            for b in range(-7, 8):
                both, tail, head = cut(values, a, b)
                assert both.tolist() == values[a:b:step].tolist()
                assert tail.tolist() == values[a::step].tolist()
                assert head.tolist() == values[:b:step].tolist()


def test_bounds_at_the_ends_of_int64(backend):
    g = hr.Graph()
    x, bounds = g.placeholder("x", shape=[None]), g.placeholder("bounds", "int64", [2])
    cuts = [x[bounds[0] : bounds[1]], x[bounds[1] : bounds[0] : -1], x[-(10**30) : 10**30]]
    limits = np.iinfo(np.int64)
    results = g.run({x: floats(4), bounds: [limits.min, limits.max]}, cuts, backend=backend)
    for result, expected in zip(results, [floats(4), floats(4)[::-1], floats(4)], strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ((0, 0, 0), "3 indices are too many"),
        (2, "index 2 is outside axis 0"),
        ((..., 0, ...), "only one '...'"),
        (slice(None, None, 0), "other than 0"),
        ([0, 1], "hr.take"),
        (1.0, "Cannot index with 1.0"),
        (True, "Cannot index with True"),
    ],
)
def test_bad_keys_fail_on_their_line(key, message):
    x = hr.Graph().placeholder("x", shape=[2, 3])
    with pytest.raises(hr.GraphError, match=message):
        x[key]


def test_a_column_of_integers_without_rows_and_of_unknown_width(backend):
    g = hr.Graph()
    column = g.placeholder("x", "int64", [0, None])[:, 0]
    assert g.run({"x": np.zeros((0, 2), "int64")}, column, backend=backend).shape == (0,)
