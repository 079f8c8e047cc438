"""Seeded random graphs of array functions, against the same calls to NumPy.

Planning fuses, folds and shares across nodes, which no test of a single op meets. The values are
small whole numbers, so results are compared exactly.
"""

import random

import numpy as np
import pytest

import headrace as hr
from comparing import DECLARATIONS, assert_allows, integers


def random_step(rng, a, b):
    """A function of (library, a, b) that suits these two arrays."""
    axis, order = rng.randrange(a.ndim), rng.sample(range(a.ndim), a.ndim)
    cut = slice(rng.choice([None, 1, -2]), None, rng.choice([1, 2, -1]))
    widths = [(rng.randint(0, 1), rng.randint(0, 1)) for _ in a.shape]
    weights, bias = integers(a.shape[-1], 3, dtype=a.dtype) // 4, integers(3, dtype=a.dtype)
    steps = [
        lambda xp, a, b: xp.maximum(a * 2 - 1, -3) % 7,
        lambda xp, a, b: a - xp.sum(b) % 5,
        lambda xp, a, b: xp.where(a > 0, a, xp.sum(a, axis, keepdims=True) % 3),
        lambda xp, a, b: xp.sum(a, tuple(order[:2]), keepdims=True) % 11,
        lambda xp, a, b: xp.permute_dims(a, order),
        lambda xp, a, b: xp.reshape(a, [-1, 1]),
        lambda xp, a, b: a[(slice(None),) * axis + (cut,)],
        lambda xp, a, b: xp.concat([a, -a], axis=axis),
        lambda xp, a, b: xp.pad(a, widths),
        lambda xp, a, b: ((a @ weights + bias) * bias - 1) % 9,
        lambda xp, a, b: (a @ a.mT) % 5,
    ]
    if a.shape[axis]:
        steps.append(lambda xp, a, b: xp.take(a, [-1, 0], axis=axis))
        steps.append(lambda xp, a, b: a - xp.max(a, axis, keepdims=True))
    if a.ndim < 4:
        steps.append(lambda xp, a, b: xp.stack([a, a + 1], axis=axis))
    if all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False)):
        steps += [lambda xp, a, b: (a * b + a) % 13] * 4
    return rng.choice(steps)


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs(backend, seed):
    rng, g = random.Random(seed), hr.Graph()
    shape_for = DECLARATIONS[rng.choice(list(DECLARATIONS))]
    shapes = [rng.choices([0, *range(1, 6), 17], k=rng.randint(2, 3)) for _ in range(3)]
    arrays = [integers(*shape, dtype="float32") for shape in shapes]
    tensors = [g.placeholder("x", shape=shape_for(shapes[0]))]
    tensors += [g.constant(arrays[1]), g.variable("v", arrays[2])]
    while len(arrays) < 14:
        i, j = rng.choice([0, *range(len(arrays))[-3:]]), rng.randrange(len(arrays))
        step = random_step(rng, arrays[i], arrays[j])
        if (result := step(np, arrays[i], arrays[j])).size < 5000 and result.shape[-2] < 200:
            arrays.append(result)
            tensors.append(step(hr, tensors[i], tensors[j]))
    fed, fetched = [0, rng.randrange(14)], [13, *rng.choices(range(14), k=3)]
    feeds = {tensors[i]: arrays[i] for i in fed}
    results = g.run(feeds, [tensors[i] for i in fetched], backend=backend)
    for i, result in zip(fetched, results, strict=True):
        np.testing.assert_array_equal(result, arrays[i], strict=True)
        assert_allows(tensors[i].shape, result.shape)
