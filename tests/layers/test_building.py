"""`hr.layers` in new models, against plain NumPy."""

import functools

import numpy as np
import pytest
import scipy.special

import headrace as hr
from comparing import assert_same, floats

X = floats(2, 5, 3)


@pytest.fixture
def x():
    return hr.Graph(seed=0).placeholder("x", "float32", [2, None, 3])


def lstm_by_hand(g, name, x):
    kernel, recurrent, bias = (
        g[f"{name}/{key}"].value for key in ("kernel", "recurrent_kernel", "bias")
    )
    h = c = np.zeros((len(x), len(recurrent)), "f")
    outputs = []
    for step in x.swapaxes(0, 1):
        i, f, candidate, o = np.split(step @ kernel + h @ recurrent + bias, 4, -1)
        c = scipy.special.expit(f) * c + scipy.special.expit(i) * np.tanh(candidate)
        outputs.append(h := scipy.special.expit(o) * np.tanh(c))
    return np.stack(outputs, 1)


def test_layers_name_their_variables_and_outputs(x, backend):
    with x.graph.scope("net"):
        y = hr.layers.dense(
            hr.layers.dense(x, 4, activation=hr.sin), 2, name="head", trainable=False
        )
    w = {name: v.value for name, v in x.graph.variables.items()}
    assert (y.name, list(w)) == (
        "net/head",
        [f"net/{a}/{b}" for a in ("dense", "head") for b in ("kernel", "bias")],
    )
    expected = np.sin(X @ w["net/dense/kernel"]) @ w["net/head/kernel"]
    assert_same(x.graph.run({x: X}, y, backend=backend), expected)
    assert list(x.graph.run_with_gradients({x: X}, of=y)[1]) == list(w)[:2]


def test_a_layer_that_fails_leaves_nothing_behind(x):
    with pytest.raises(hr.UnsupportedError, match="'sideways'"):
        hr.layers.lstm(x, 4, sideways=True)
    assert len(x.graph.nodes) == 1


def test_a_bidirectional_lstm_is_two_native_loops_with_their_inputs_hoisted(x, backend):
    g, lstm = x.graph, functools.partial(hr.layers.lstm, units=4, return_sequences=True)
    y = hr.layers.bidirectional(x, lstm, name="both")
    forward = lstm_by_hand(g, "both/forward_layer", X)
    backward = lstm_by_hand(g, "both/backward_layer", X[:, ::-1])[:, ::-1]
    assert_same(g.run({x: X}, y, backend=backend), np.concatenate([forward, backward], -1))
    plan = g.explain({x: X}, y)
    assert not plan.fallbacks
    assert sorted(step.depth for step in plan.steps if "matmul" in step.ops) == [0, 0, 1, 1]


def test_a_stateful_layer_goes_on_until_it_is_reset(x, backend):
    g, y = x.graph, hr.layers.lstm(x, 4, stateful=True, name="memory")
    expected = lstm_by_hand(g, "memory", X)
    for _ in range(2):
        assert_same(g.run({x: X[:, :2]}, y, backend=backend), expected[:, 1])
        assert_same(g.run({x: X[:, 2:]}, y, backend=backend), expected[:, 4])
        hr.layers.reset_states(g)
    with pytest.raises(hr.GraphError, match="no stateful layer named 'other'"):
        hr.layers.reset_states(g, "other")


def test_masks_flow_to_a_recurrent_layer(x, backend):
    holed = X * np.float32([1, 0, 1, 1, 0])[:, None]
    y = hr.layers.lstm(hr.layers.activation(hr.layers.masking(x), "tanh"), 4, name="rnn")
    expected = lstm_by_hand(x.graph, "rnn", np.tanh(X[:, [0, 2, 3]]))[:, -1]
    assert_same(x.graph.run({x: holed}, y, backend=backend), expected)


def test_recurrent_dropout_acts_in_training_only(x):
    g, y = x.graph, hr.layers.lstm(x, 4, dropout=0.5, recurrent_dropout=0.5, name="rnn")
    assert_same(g.run({x: X}, y), lstm_by_hand(g, "rnn", X)[:, -1])
    assert not np.allclose(g.run({x: X}, y, training=True), g.run({x: X}, y))


def test_spectral_normalization_divides_by_the_largest_singular_value_in_training(x):
    g, dense = x.graph, functools.partial(hr.layers.dense, units=2)
    y = hr.layers.spectral_normalization(x, dense, power_iterations=40, name="sn")
    g.set_value("sn/layer/kernel", kernel := floats(3, 2) * np.float32([3, 1]))
    assert_same(g.run({x: X}, y), X @ kernel)
    assert_same(g.run({x: X}, y, training=True), X @ kernel / np.linalg.norm(kernel, 2))
