"""The focal, Dice and CTC losses, against their definitions."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, softmax

import headrace as hr
from formats.hr.saved import resaved

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(size=(4, 4, 3)) * 2
CLASSES = RANDOM.integers(3, size=(4, 4))
ONE_HOT = np.eye(3)[CLASSES]


def value_and_slope(loss, labels, x=LOGITS, backend="numpy", **options):
    g = hr.Graph()
    y = g.placeholder("y", np.asarray(labels).dtype, [None] * np.ndim(labels))
    logits = g.placeholder("x", x.dtype, [None] * (x.ndim - 1) + [x.shape[-1]])
    total = loss(y, logits, **options)
    hr.identity(hr.grad(total, logits), name="slope")
    return resaved(g).run({"y": labels, "x": x}, [total.name, "slope"], backend=backend)


def assert_follows(formula, loss, labels, x=LOGITS, **options):
    value, slope = value_and_slope(loss, labels, x, **options)
    step = RANDOM.normal(size=x.shape) * 1e-6
    assert value == pytest.approx(formula(x), 1e-9)
    assert (slope * step).sum() == pytest.approx((formula(x + step) - formula(x - step)) / 2, 1e-5)


def test_sigmoid_focal(backend):
    def formula(x):
        p = np.where(ONE_HOT, expit(x), expit(-x))
        return np.mean(np.where(ONE_HOT, 0.3, 0.7) * (1 - p) ** 1.5 * -np.log(p))

    assert_follows(formula, hr.loss.sigmoid_focal, ONE_HOT, gamma=1.5, alpha=0.3, backend=backend)


@pytest.mark.parametrize("labels", [CLASSES, ONE_HOT])
def test_softmax_focal(labels):
    def formula(x):
        p = softmax(x, -1)[ONE_HOT == 1]
        return np.mean((CLASSES.ravel() + 1) * (1 - p) ** 2 * -np.log(p))

    assert_follows(formula, hr.loss.softmax_focal, labels, alpha=[1, 2, 3])


@pytest.mark.parametrize("loss", [hr.loss.sigmoid_focal, hr.loss.softmax_focal])
@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_losses_take_huge_logits(loss, gamma):
    x = np.float32([[1e4, -1e4], [-1e4, 1e4]])
    value, slope = value_and_slope(loss, np.float32([[1, 0], [1, 0]]), x, gamma=gamma)
    assert value == pytest.approx(5e3 if loss is hr.loss.sigmoid_focal else 1e4)
    assert np.isfinite(slope).all() and not slope[0].any()


@pytest.mark.parametrize(("axis", "axes"), [(None, (1, 2)), (1, 1)])
def test_dice(axis, axes):
    def formula(p):
        return np.mean(1 - (2 * (p * ONE_HOT).sum(axes) + 1) / ((p + ONE_HOT).sum(axes) + 1))

    assert_follows(formula, hr.loss.dice, ONE_HOT, expit(LOGITS), axis=axis, smooth=1)


def spelt_out(x, rows, steps=(4,) * 4, blank=0):
    """The mean CTC loss, from every path."""
    losses = []
    for p, labels, count in zip(softmax(x, -1), rows, steps, strict=False):
        paths = itertools.product(range(3), repeat=count)
        spelling = (
            x for x in paths if [k for k, _ in itertools.groupby(x) if k != blank] == labels
        )
        losses.append(-np.log(sum(p[range(count), list(path)].prod() for path in spelling)))
    return np.mean(losses)


def test_ctc_sums_all_paths():
    labels, rows = [[1, 2, 1], [2, 2, 0], [1, -1, -1], [0, 0, 0]], [[1, 2, 1], [2, 2], [1], []]
    assert_follows(lambda x: spelt_out(x, rows), hr.loss.ctc, labels)


def test_ctc_with_lengths_a_mask_and_a_last_blank():
    labels, steps = [[0, 1, 9], [0, 0, 9], [1, 9, 9], [9, 9, 9]], [2, 3, 4, 0]
    options = {"label_lengths": [2, 2, 1, 3], "logit_lengths": steps, "mask": [1, 1, 1, 0]}

    def formula(x):
        return spelt_out(x, [[0, 1], [0, 0], [1]], steps, blank=2)

    assert_follows(formula, hr.loss.ctc, labels, blank=-1, **options)
    padded = np.where(np.arange(4)[:, None] < np.reshape(steps, (4, 1, 1)), LOGITS, np.nan)
    value, slope = value_and_slope(hr.loss.ctc, labels, padded, blank=-1, **options)
    assert value == pytest.approx(formula(LOGITS)) and np.isfinite(slope).all()


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([[1, 1, 1]], {}, "needs a step for each label"),
        ([[0, 1, 2]], {}, "Pad rows at the end"),
        ([[1, 3, 0]], {}, "3"),
        ([[1, 2, 0]], {"logit_lengths": [5]}, "a length lies outside"),
        ([[1.0, 2.0]], {}, "are integers"),
        ([[1, 2]], {"blank": 3}, "with the blank 3 among"),
    ],
)
def test_ctc_refuses_labels_that_no_path_spells(labels, options, message):
    with pytest.raises(hr.Error, match=message):
        value_and_slope(hr.loss.ctc, labels, LOGITS[:1], **options)


@pytest.mark.parametrize("loss", [hr.loss.ctc, hr.loss.dice])
def test_rows_count_by_their_sample_weights_whatever_the_batch_size(loss):
    labels = np.int32([[1, 2], [2, 0], [1, 1], [0, 0]]) if loss is hr.loss.ctc else ONE_HOT
    g, x, weights = hr.Graph(), expit(LOGITS), np.array([1, 0, 2, 5])
    y = g.placeholder("y", labels.dtype, [None, *labels.shape[1:]])
    loss(y, g.placeholder("x", "float64", [None, 4, 3]), name="total")
    each = [value_and_slope(loss, labels[i : i + 1], x[i : i + 1])[0] for i in range(4)]
    data = {"x": x, "y": labels, "sample_weight": weights}
    found = hr.evaluate(g, data, batch_size=3, backend="numpy")["total"]
    assert found == pytest.approx(np.mean(weights * each))
