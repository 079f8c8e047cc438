"""Small models and data for the tests of `hr.fit`."""

import numpy as np

import headrace as hr

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(10, 3)).astype(np.float32)
POINTS = {"x": X, "y": (X @ np.float32([1, -2, 3]) + 0.5)}
CLASSES = {"x": X, "label": np.arange(10) % 3}


def line():
    """y = x @ w + b, from zeros, with the loss 'error'."""
    g = hr.Graph(seed=0)
    x = g.placeholder("x", "float32", [None, 3])
    y = hr.add(x @ g.variable("w", np.zeros(3, np.float32)), g.variable("b", 0.0), name="fitted")
    hr.loss.squared_error(g.placeholder("y", "float32", [None]), y, name="error")
    return g


def descended(batches, rate, w=(0, 0, 0), b=0, l1=0, l2=0):
    """The weights of `line` after plain descent on these rows of POINTS, and each step's loss."""
    weights, losses = np.array([*w, b], float), []
    for rows in batches:
        x = np.column_stack([X[rows], np.ones(len(X[rows]))])
        errors = x @ weights - POINTS["y"][rows]
        losses.append(np.mean(errors**2) + l1 * abs(weights).sum() + l2 * weights @ weights)
        weights -= rate * (2 * errors @ x / len(x) + l1 * np.sign(weights) + 2 * l2 * weights)
    return weights, losses


def network():
    """It has all that a step can change or draw: weights, moving statistics and dropout."""
    g = hr.Graph(seed=0)
    y = hr.layers.dense(g.placeholder("x", "float32", [None, 3]), 4, name="first")
    y = hr.layers.dropout(hr.layers.batch_normalization(y, momentum=0.5, name="norm"), 0.25)
    logits = hr.identity(hr.layers.dense(y, 3, name="last"), name="logits")
    hr.loss.sparse_softmax_cross_entropy(g.placeholder("label", "int32", [None]), logits)
    return g


def fit(g, data=POINTS, **options):
    return hr.fit(g, data, **{"batch_size": 4, "progress": False, "backend": "numpy"} | options)


def values(g):
    return {name: np.array(x.value) for name, x in g.variables.items()}


def flat(g):
    return np.concatenate([x.ravel() for x in values(g).values()])


def assert_values(g, expected):
    np.testing.assert_equal(values(g), expected)


class On(hr.listeners.Listener):
    """Calls a function of the event after each step."""

    def __init__(self, function):
        self.function = function

    def on_step(self, event):
        self.function(event)


def stop_at(step):
    return On(lambda event: event.step == step and event.stop())
