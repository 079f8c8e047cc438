"""Small float models with the kinds of layers that quantisers treat in ways of their own."""

import numpy as np

import headrace as hr
from headrace import layers

_rng = np.random.default_rng(0)
IMAGES = {"image": _rng.standard_normal((16, 8, 8, 6), "float32")}
TOKENS = {"ids": _rng.integers(0, 50, (16, 6))}


def convnet():
    g, rng = hr.Graph(seed=0), np.random.default_rng(1)
    x = layers.conv(g.placeholder("image", "float32", [None, 8, 8, 6]), 8, 3, padding="same")
    x = layers.max_pooling(hr.nn.relu6(layers.batch_normalization(x, name="norm")), 2)
    inner = layers.depthwise_conv(x, 3, depth_multiplier=2, padding="same", activation="relu")
    x = hr.nn.relu(x + layers.conv(inner, 8, 1), name="block")
    x = layers.conv(layers.zero_padding(x, 1), 8, 3, groups=2, activation="swish")
    y = layers.dense(layers.dropout(layers.global_average_pooling(x), 0.5), 5, name="scores")
    for name, variable in g.variables.items():
        if variable.ndim == 1:
            low = 0.5 if name.endswith(("gamma", "variance")) else -0.2
            g.set_value(variable, rng.uniform(low, low + 0.5, variable.shape))
    g.outputs = {"y": y}
    return g


def encoder():
    """One channel of its norm holds outliers, as in a trained transformer."""
    g = hr.Graph(seed=0)
    x = layers.embedding(g.placeholder("ids", "int64", [None, None]), 50, 40) * 20
    x = layers.layer_normalization(x, name="norm")
    g.set_value("norm/gamma", [20] + [1] * 39)
    g.outputs = {"y": layers.dense(layers.dense(x, 48, activation="gelu"), 40)}
    return g


def result(g, feeds):
    return next(iter(g.run(feeds, backend="numpy").values()))


def distance(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
