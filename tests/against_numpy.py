"""Holds the native back end against the NumPy one."""

import numpy as np

import headrace as hr


def assert_backends_agree(build, *feeds, open_axes=(), tolerance=2e-5):
    """`build(*tensors)` runs as generated code, and is right on one thread and on two.

    `open_axes` are the axes of the first feed whose sizes the graph does not declare.
    """
    g = hr.Graph()
    inputs = [
        g.placeholder(
            f"x{i}",
            x.dtype,
            [None if i == 0 and axis in open_axes else size for axis, size in enumerate(x.shape)],
        )
        for i, x in enumerate(feeds)
    ]
    output, fed = build(*inputs), dict(zip(inputs, feeds, strict=True))
    assert not g.explain(fed, output).fallbacks
    expected = g.run(fed, output, backend="numpy")
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    results = [g.run(fed, output, threads=threads) for threads in (1, 2)]
    assert (results[0].dtype, results[0].shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(results[0], expected, rtol=tolerance, atol=tolerance * scale)
    else:
        np.testing.assert_array_equal(results[0], expected)
    np.testing.assert_array_equal(results[1], results[0])
    return g.explain(fed, output)


def around(size):
    """Sizes below, at and above a tile's, and several tiles with a rest."""
    return sorted({1, max(size - 1, 1), size, size + 1, 3 * size + 2})


def some_axes(rng, rank):
    return tuple(axis for axis in range(rank) if rng.random() < 0.3)
