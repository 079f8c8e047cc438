"""What the tests of edits share."""

from contextlib import contextmanager

import numpy as np
import pytest

import headrace as hr

X = np.float32([[1, -2, 3], [0.5, 4, -1]])
W = np.float32([[1, 2], [-3, 0.5], [0.25, -1]])
B = np.float32([0.5, -0.25])
HIDDEN = np.maximum(X @ W + B, 0)


def dense():
    """y = 2 * relu(x @ w + b), where w is a variable and b a constant."""
    g = hr.Graph(seed=0)
    x = g.placeholder("x", "float32", ["batch", 3])
    with g.scope("dense"):
        hidden = hr.nn.relu(x @ g.variable("w", W) + g.constant(B, name="b"), name="hidden")
    hr.multiply(hidden, g.constant(2.0, name="two"), name="y")
    return g


def nested():
    """Three times, v becomes v * factor if its sum is positive, and else 1 - v."""
    g = hr.Graph(seed=0)
    x = g.placeholder("x", "float32", [None])
    factor = g.constant(-2.0, name="factor")

    def body(i, v):
        return i + 1, hr.cond(
            hr.sum(v) > 0, lambda: hr.multiply(v, factor, name="in"), lambda: 1 - v
        )

    _, last = hr.while_loop(lambda i, v: i < 3, body, (0, x), name="loop")
    g.outputs = {"y": last}
    return g


def nested_in_numpy(v, factor=-2):
    for _ in range(3):
        v = v * factor if v.sum() > 0 else 1 - v
    return v


@contextmanager
def refused(g, match):
    """The edit inside must fail, and leave the graph as it was."""

    def state():
        tensors = [(x, x.name, x.type, x.readers, g[x.name]) for x in g.tensors]
        return tensors, [(n, n.op, n.inputs, n.block) for n in g.nodes], dict(g.outputs)

    copy, before = hr.edit.copy(g), state()
    with pytest.raises(hr.Error, match=match):
        yield
    assert state() == before
    assert hr.edit.difference(g, copy, names=True) is None
