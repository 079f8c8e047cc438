"""Random graphs over sizes that only the run knows. Both back ends agree, or both refuse."""

import contextlib

import numpy as np
import pytest

import headrace as hr
from comparing import assert_allows, floats


def random_node(rng, tensors, n):
    """One more tensor. `n` is a fed integer, so sizes and positions can depend on data."""
    x, y = (tensors[-1 - int(rng.integers(min(len(tensors), 4)))] for _ in range(2))
    axis = int(rng.integers(x.ndim or 1))
    size = [n, n + 1, -n, hr.shape(y)[0] if y.ndim else 2, 1, -1][rng.integers(6)]
    lead = (slice(None),) * axis
    choices = [
        lambda: hr.tanh(x) * 2,
        lambda: x + y,
        lambda: hr.where(x > 0, x, hr.mean(y)),
        lambda: x - hr.max(x, axis, keepdims=True),
        lambda: hr.sum(x, [a for a in range(x.ndim or 0) if rng.random() < 0.5]),
        lambda: hr.nn.softmax(x, axis),
        lambda: x @ x.mT,
        lambda: x @ y,
        lambda: hr.nn.relu(x[..., None] @ floats(1, 3) + floats(3)),
        lambda: hr.nn.conv(x[None, ..., None], floats(*[2] * (x.ndim or 0), 1, 3))[0, ..., 1],
        lambda: hr.nn.max_pool(x[None, ..., None], 2, padding="same")[0, ..., 0],
        lambda: hr.cumulative_sum(x, axis=axis),
        lambda: hr.sort(x, axis=axis),
        lambda: hr.grad(hr.sum(hr.tanh(x)), tensors[0]) + 1,
        lambda: x.T,
        lambda: x[(*lead, size)],
        lambda: x[(*lead, slice(size, None, int(rng.choice([1, 2, -1]))))],
        lambda: x[(*lead, slice(n - 1, size))],
        lambda: hr.reshape(x, [size, -1]),
        lambda: hr.reshape(x, hr.shape(y)),
        lambda: hr.squeeze(x),
        lambda: hr.concat([x, y], axis=axis),
        lambda: hr.stack([x, y], axis=axis),
        lambda: hr.split(x, [size, -1], axis=axis)[rng.integers(2)],
        lambda: hr.tile(x, [size if a == axis else 1 for a in range(x.ndim or 0)]),
        lambda: hr.pad(x, hr.broadcast_to(n, [x.ndim or 0, 2]), mode="reflect"),
        lambda: hr.broadcast_to(x, hr.concat([hr.stack([n]), hr.shape(x)])),
        lambda: hr.take(x, hr.arange(n), axis=axis),
        lambda: hr.argmax(x, axis).astype("f") * 0 + hr.prod(hr.shape(x)).astype("f"),
        lambda: hr.lists.stack(hr.lists.append(hr.lists.unstack(x), x[0])),
        lambda: hr.cond(n > 1, lambda: x * 3, lambda: y),
        lambda: hr.scan(lambda total, row: (total + row, total), hr.sum(x, 0), x)[1],
        lambda: hr.while_loop(
            lambda i, *_: i < n, lambda i, a, b: (i + 1, b - 1, a[..., ::-1]), (0, x, y)
        )[1],
    ]
    return choices[rng.integers(len(choices))]()


def outcome(g, feeds, fetches, backend):
    try:
        return g.run(feeds, fetches, backend=backend)
    except (hr.ShapeError, hr.RunError):
        return None


@pytest.mark.parametrize("seed", range(25))
def test_both_back_ends_agree_or_both_refuse(seed):
    rng, g = np.random.default_rng(seed), hr.Graph()
    shapes = [[[None, "n", 3][rng.integers(3)] for _ in range(rng.integers(1, 4))] for _ in "ab"]
    inputs = [
        g.placeholder(name, "float32", shape) for name, shape in zip("ab", shapes, strict=True)
    ]
    n, tensors = g.placeholder("count", "int32", []), list(inputs)
    while len(tensors) < 7:
        with contextlib.suppress(hr.GraphError):
            tensors.append(random_node(rng, tensors, n))

    for _ in range(6):
        named = int(rng.integers(1, 4))
        sizes = [[{None: rng.integers(4), "n": named, 3: 3}[d] for d in shape] for shape in shapes]
        feeds = {x: floats(*size) for x, size in zip(inputs, sizes, strict=True)}
        feeds[n] = rng.integers(4)
        for fetches in (tensors[2:4], tensors[2:]):
            expected, actual = (outcome(g, feeds, fetches, name) for name in ("numpy", "native"))
            assert (expected is None) == (actual is None)
            for x, want, got in zip(fetches, expected or (), actual or (), strict=False):
                assert_allows(x.shape, want.shape)
                np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4, strict=True)
