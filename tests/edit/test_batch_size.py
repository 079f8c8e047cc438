"""A freed batch gives the rows that single runs gave, or the edit is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import headrace as hr
from editing import refused

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(3, 4, 6)).astype(np.float32)
K = RANDOM.normal(size=(6, 6)).astype(np.float32)
EDGES = np.float32([-1, 0, 1])
ROW = np.ones((1, 6), np.float32)


def fixed(build):
    g = hr.Graph()
    g.outputs = {"y": build(g.placeholder("x", "float32", [1, 4, 6]))}
    return g


def recurrent(x):
    def step(i, h, ys):
        h = hr.tanh(hr.concat([x[:, i], h], axis=1) @ np.concatenate([K, K]))
        return i + 1, h, hr.lists.write(ys, i, h)

    ys = x.graph.tensor_list("float32", 4, element_shape=[1, 6])
    *_, ys = hr.while_loop(lambda i, *_: i < 4, step, (0, x.graph.constant(ROW), ys))
    return hr.permute_dims(hr.lists.stack(ys, element_shape=[1, 6]), [1, 0, 2])


def recurrent_in_numpy(x):
    states = [ROW]
    for i in range(4):
        states.append(np.tanh(x[:, i] @ K + states[-1] @ K))
    return np.stack(states[1:], axis=1)


def through_a_table(x):
    words = hr.strings.join(["is", hr.strings.from_number((x > 0).astype("int32"))])
    return hr.Table(["IS1"], np.float32([7])).lookup(hr.strings.upper(words), -1)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: hr.reshape(x, [1, 24]), lambda x: x.reshape(3, 24)),
        (lambda x: hr.reshape(x, [1, -1, 2]), lambda x: x.reshape(3, 12, 2)),
        (lambda x: hr.reshape(x, [hr.shape(x)[0], -1]), lambda x: x.reshape(3, 24)),
        (lambda x: hr.reshape(hr.reshape(x, [4, 6]) @ K, [1, 4, 6]), lambda x: x @ K),
        (lambda x: hr.reshape(hr.reshape(x, [-1, 6]) @ K, [1, -1, 6]), lambda x: x @ K),
        (lambda x: x - hr.mean(x, 1, keepdims=True), lambda x: x - x.mean(1, keepdims=True)),
        (lambda x: hr.broadcast_to(x[:, :1], [1, 2, 6]), lambda x: x[:, [0, 0]]),
        (lambda x: hr.concat([ROW[None], x], axis=1), lambda x: np.insert(x, 0, 1, axis=1)),
        (lambda x: x + hr.ones_like(x), lambda x: x + 1),
        (lambda x: hr.random.dropout(x, 0.5), lambda x: x),
        (recurrent, recurrent_in_numpy),
        (lambda x: hr.nn.conv_transpose(x, K[None], strides=2)[:, ::2], lambda x: x @ K.T),
        (lambda x: hr.real(hr.fft.rfft(x)), lambda x: np.fft.rfft(x).real),
        (lambda x: hr.linalg.solve(x @ x.mT, x), lambda x: np.linalg.solve(x @ x.mT, x)),
        (lambda x: hr.searchsorted(EDGES, x).astype("f"), lambda x: np.searchsorted(EDGES, x)),
        (through_a_table, lambda x: np.where(x > 0, 7, -1)),
    ],
)
def test_a_batch_gives_the_rows_of_single_runs(build, expected, backend):
    g = fixed(build)
    hr.edit.free_batch(g)
    assert str(g.outputs["y"].type).startswith("float32[batch, ")
    assert_allclose(g.run({"x": ROWS}, "y", backend=backend), expected(ROWS), atol=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x - hr.mean(x),
        lambda x: hr.nn.softmax(hr.reshape(x, [24])),
        lambda x: hr.squeeze(x),
        lambda x: hr.squeeze(x, 0),
        lambda x: x[0],
        lambda x: x[:1],
        lambda x: x[::-1],
        lambda x: hr.concat([x, x]),
        lambda x: hr.tile(x, [2, 1, 1]),
        lambda x: hr.split(hr.reshape(x, [4, 6]), 4)[1],
        lambda x: hr.reshape(hr.permute_dims(x, [1, 0, 2]), [-1]),
        lambda x: x[:, 0] @ x[:, 1].T,
        lambda x: x / hr.shape(x)[0].astype("float32"),
        lambda x: x + x.graph.constant(K)[hr.shape(x)[0]],
        lambda x: x + np.ones((3, 4, 6), np.float32),
        lambda x: hr.cond(x[:, 0, 0] > 0, lambda: x, lambda: -x),
        lambda x: hr.cond(x.graph.training, lambda: x[:, 0], lambda: ROW),
        lambda x: hr.boolean_mask(x, x > 0),
        lambda x: hr.fft.fft(x.astype("complex64"), axis=0),
        lambda x: hr.linalg.solve(np.eye(4, dtype="f"), x[:, :, 0].T),
        lambda x: hr.searchsorted(x[:, 0, 0], x[:, 0, 1]),
        lambda x: hr.Table(x[:, 0, 0].astype("int32"), x[:, 0, 1]).lookup(x.astype("int32"), 0),
        lambda x: hr.numpy_function(np.sort, outputs=[("float32", [1, 4, 6])])(x),
    ],
)
def test_a_graph_that_would_mix_rows_is_refused(build):
    g = fixed(build)
    with refused(g, "Cannot free the batch size: node '"):
        hr.edit.free_batch(g)


def test_another_axis_and_several_inputs(backend):
    g = hr.Graph()
    a, b = (g.placeholder(name, "float32", [3, 1, 4]) for name in "ab")
    y = hr.reshape(a * b, [3, 1, 2, 2], name="y")
    with refused(g, r"'a' is float32\[3, 1, 4\]"):
        hr.edit.free_batch(g)
    hr.edit.free_batch(g, axis=1, name="n")
    assert str(y.type) == "float32[3, n, 2, 2]" and list(g.outputs) == ["y"]
    x = ROWS.mT
    assert_allclose(g.run({a: x, b: x}, y, backend=backend), (x * x).reshape(3, 6, 2, 2))
