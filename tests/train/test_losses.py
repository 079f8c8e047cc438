"""`hr.loss`, against SciPy and the textbook formulas."""

import numpy as np
import pytest
from scipy import special
from scipy.spatial import distance

import headrace as hr

RANDOM = np.random.default_rng(0)
P = RANDOM.normal(size=(4, 3)) * 2
Y = RANDOM.dirichlet(np.ones(3), 4)
BITS, CLASS, SHARE = (Y > 0.3) * 1.0, Y.argmax(1), special.expit(P)


def value(name, labels, predictions, backend="numpy", **options):
    g = hr.Graph()
    x = g.placeholder("x", predictions.dtype, [None, predictions.shape[1]])
    loss = getattr(hr.loss, name)(labels, x, **options)
    return g.run({x: predictions}, [loss, hr.grad(loss, x)], backend=backend)


def binary(y, x):
    return -y * special.log_expit(x) - (1 - y) * special.log_expit(-x)


def categorical(y, x):
    return -(y * special.log_softmax(x, 1)).sum(1)


@pytest.mark.parametrize(
    ("name", "labels", "predictions", "options", "expected"),
    [
        ("squared_error", Y, P, {}, (P - Y) ** 2),
        ("absolute_error", Y, P, {}, abs(P - Y)),
        ("huber", Y, P, {"delta": 0.7}, special.huber(0.7, P - Y)),
        ("hinge", BITS, P, {}, np.maximum(0, 1 - (2 * BITS - 1) * P)),
        ("log_loss", BITS, SHARE, {"label_smoothing": 0.2}, binary(BITS * 0.8 + 0.1, P)),
        ("poisson", BITS, SHARE, {"epsilon": 0}, SHARE - BITS * np.log(SHARE)),
        ("cosine_distance", Y, P, {}, list(map(distance.cosine, Y, P))),
        ("sigmoid_cross_entropy", Y, P, {"label_smoothing": 0.2}, binary(Y * 0.8 + 0.1, P)),
        ("softmax_cross_entropy", Y, P, {"label_smoothing": 0.3}, categorical(Y * 0.7 + 0.1, P)),
        ("sparse_softmax_cross_entropy", CLASS, P, {}, categorical(np.eye(3)[CLASS], P)),
        (
            "sparse_softmax_cross_entropy",
            CLASS,
            P,
            {"label_smoothing": 0.3},
            categorical(np.eye(3)[CLASS] * 0.7 + 0.1, P),
        ),
    ],
)
def test_the_terms(name, labels, predictions, options, expected):
    terms, _ = value(name, labels, predictions, reduction="none", **options)
    np.testing.assert_allclose(terms, expected, rtol=1e-6)


def test_large_logits(backend):
    x, y = (P * 1e4).astype(np.float32), np.eye(3)[CLASS]
    for name, labels, terms, slopes in [
        ("sigmoid_cross_entropy", y, binary(y, x), special.expit(x) - y),
        ("softmax_cross_entropy", y, categorical(y, x), special.softmax(x, 1) - y),
        ("sparse_softmax_cross_entropy", CLASS, categorical(y, x), special.softmax(x, 1) - y),
    ]:
        loss, gradient = value(name, labels, x, backend, reduction="sum")
        np.testing.assert_allclose(loss, terms.sum(), rtol=1e-5)
        np.testing.assert_allclose(gradient, slopes, atol=1e-6)


@pytest.mark.parametrize(("reduction", "divisor"), [("sum", 1), ("mean", 9), ("weighted_mean", 21)])
def test_reductions_with_weights_and_a_mask(reduction, divisor):
    weights, mask = np.array([1.0, 2, 3, 4]), np.array([True, True, False, True])
    loss, _ = value("squared_error", Y, P, weights=weights, mask=mask, reduction=reduction)
    assert loss == pytest.approx(((P - Y) ** 2).sum(1) @ (weights * mask) / divisor)


def test_a_mask_that_keeps_nothing_gives_zeros():
    labels = np.full(4, -1)
    loss, gradient = value("sparse_softmax_cross_entropy", labels, P, mask=labels >= 0)
    assert loss == 0 and not gradient.any()
