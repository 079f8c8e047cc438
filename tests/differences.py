"""Holds gradients against finite differences in float64."""

import numpy as np

import headrace as hr
from comparing import DECLARATIONS, floats

STEP = 1e-6


def doubles(*shape):
    return floats(*shape, dtype="float64")


def weighted_sum(y):
    """A loss in which every element counts differently."""
    flat = hr.reshape(y, [-1])
    return hr.sum(flat * hr.cos(hr.arange(hr.shape(flat)[0]).astype(y.dtype) + 0.5))


def assert_gradients(backend, build, *feeds, declared="sizes", order=2):
    """The gradients of `build(*tensors)` by its float inputs are right, and theirs too.

    Gives the graph, for a look at what was differentiated.
    """
    g = hr.Graph(seed=0)
    shape_for = DECLARATIONS[declared]
    inputs = [g.placeholder(f"x{i}", x.dtype, shape_for(x.shape)) for i, x in enumerate(feeds)]
    fed = dict(zip(inputs, feeds, strict=True))
    sources = [x for x in inputs if x.dtype == np.float64]
    loss = weighted_sum(hr.sin(build(*inputs)))
    for _ in range(order):
        gradients = hr.grad(loss, sources, unconnected="zeros")
        value, *slopes = g.run(fed, [loss, *gradients], backend=backend)
        np.testing.assert_allclose(value, g.run(fed, loss, backend="numpy"), 1e-9, 1e-9)
        for x, actual in zip(sources, slopes, strict=True):
            assert (actual.dtype, actual.shape) == (fed[x].dtype, fed[x].shape)
            for direction in directions(actual.shape):
                ahead, behind = (
                    g.run({**fed, x: fed[x] + step * direction}, loss, backend="numpy")
                    for step in (STEP, -STEP)
                )
                expected = (ahead - behind) / (2 * STEP)
                np.testing.assert_allclose(np.sum(actual * direction), expected, 1e-5, 1e-6)
        loss = sum(map(weighted_sum, gradients))
    return g


def directions(shape):
    """Random ones miss a wrong element only by chance, and cost a few runs for any size."""
    return np.random.default_rng(0).standard_normal((2, *shape))
