"""Which column feeds what, and the column of sample weights."""

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import resaved

NUMPY = {"backend": "numpy"}
X, Y, W = np.float32([[1, 2], [3, 0], [2, 2]]), np.float32([[0, 1], [1, 1], [0, 0]]), [2, 0, 0.5]
DATA = {"x": X, "y": Y, "sample_weight": W}
TERMS = (X - Y) ** 2 * np.array(W)[:, None]


def scaling(shape=(None, 2)):
    g = hr.Graph()
    x, y = (g.placeholder(name, "float32", shape) for name in "xy")
    g.outputs = {"p": (p := x * g.variable("a", 1.0))}
    return g, y, p


def fit(g, data, **options):
    return hr.fit(g, data, optimizer=hr.optim.SGD(0.1), progress=False, **NUMPY | options)


@pytest.mark.parametrize("shape", [(None, 2), None])
@pytest.mark.parametrize(
    ("reduction", "divisor"), [("mean", 6), ("weighted_mean", 5), ("sum", 1), ("none", 6)]
)
def test_sample_weights_scale_the_loss_and_its_gradient(shape, reduction, divisor, backend):
    g, y, p = scaling(shape)
    loss = hr.loss.squared_error(y, p, reduction=reduction)
    scores = hr.fit_batch(g, DATA, loss=loss, optimizer=hr.optim.SGD(0.1), backend=backend)
    assert scores["loss"] == pytest.approx(TERMS.sum() / divisor)
    slope = (2 * (X - Y) * X * np.array(W)[:, None]).sum() / divisor
    assert g["a"].value == pytest.approx(1 - 0.1 * slope, abs=1e-6)


@pytest.mark.parametrize("weights", [W, np.array(W)[:, None], np.tile(np.array(W)[:, None], 2)])
def test_sample_weights_count_once_and_only_where_given(weights):
    g, y, p = scaling()
    hr.loss.squared_error(y, p, name="error")
    for graph in (g, g, resaved(g)):
        weighted = hr.evaluate(graph, DATA | {"sample_weight": weights}, batch_size=2, **NUMPY)
        assert weighted["error"] == pytest.approx(TERMS.mean())
        assert graph.run({"x": X, "y": Y}, "error", **NUMPY) == pytest.approx(np.mean((X - Y) ** 2))


def test_held_out_data_has_weights_of_its_own():
    g, y, p = scaling()
    hr.loss.squared_error(y, p)
    history = fit(g, {"x": X, "y": X}, validation=DATA)
    assert history["validation_loss"] == [pytest.approx(TERMS.mean())]


def test_a_later_loss_and_a_sum_of_losses_are_weighted():
    g, y, p = scaling()
    first = hr.loss.squared_error(y, p)
    hr.evaluate(g, DATA, **NUMPY)
    total = first + hr.loss.squared_error(y, p) * 2
    assert fit(g, DATA, loss=total)["loss"] == [pytest.approx(3 * TERMS.mean())]


def test_a_loss_in_a_loop_is_weighted():
    g, y, p = scaling()
    step = lambda i, total: (i + 1, total + hr.loss.squared_error(y, p))  # noqa: E731
    _, total = hr.while_loop(lambda i, _: i < 2, step, (g.constant(0), 0.0))
    assert fit(g, DATA, loss=total)["loss"] == [pytest.approx(2 * TERMS.mean())]


def test_a_placeholder_of_that_name_gets_the_column():
    g, y, p = scaling()
    hr.loss.squared_error(y, p, weights=g.placeholder("sample_weight", "float32", [None]))
    assert fit(g, DATA)["loss"] == [pytest.approx(TERMS.mean())]


def test_a_loss_that_cannot_be_weighted_is_refused():
    g, y, p = scaling()
    terms = hr.loss.squared_error(y, p, reduction="none")
    with pytest.raises(hr.FeedError, match="cannot be weighted"):
        fit(g, DATA, loss=hr.mean(terms * hr.exp(terms)))


def test_sample_weights_are_no_labels():
    g, _, _ = scaling()
    assert hr.evaluate(g, DATA, ["mse"], **NUMPY)["mse"] == pytest.approx(np.mean((X - Y) ** 2))


def priced():
    g = hr.Graph()
    price = hr.multiply(g.placeholder("x", "float32", [None, 1]), 2, name="price")
    g.outputs = {"estimate": price[:, 0]}
    return g


def test_a_column_feeds_an_inner_tensor_only_when_told():
    data = {"price": np.float32([[1], [2]])}
    with pytest.raises(hr.FeedError, match=r"no column 'x'.*only if columns="):
        hr.predict(priced(), data, **NUMPY)
    fed = hr.predict(priced(), data, "estimate", columns={"price": "price"}, **NUMPY)
    assert fed.tolist() == [1, 2]


def test_a_layer_does_not_stand_in_for_absent_labels():
    with pytest.raises(hr.Error, match="no column 'price'"):
        hr.evaluate(priced(), {"x": [[1], [2]]}, [hr.metrics.R2("price")], **NUMPY)


@pytest.mark.parametrize(
    "scores",
    [
        hr.nn.log_softmax,
        lambda x: hr.log(hr.nn.softmax(x)),
        lambda x: hr.exp(hr.nn.log_softmax(x)),
        lambda x: hr.nn.softmax(x / 3),
    ],
)
def test_accuracy_keeps_the_mask_of_a_scaled_loss(scores):
    g = hr.Graph()
    x, tag = g.placeholder("x", "float32", [None, 2]), g.placeholder("tag", "int32", [None])
    g.outputs = [scores(logits := x * 2)]
    g.losses = [hr.loss.sparse_softmax_cross_entropy(tag, logits, mask=tag >= 0) * 0.5]
    data = {"x": np.eye(2)[[0, 0, 1]], "tag": [0, -1, 0]}
    assert hr.evaluate(g, data, ["accuracy"], **NUMPY)["accuracy"] == 0.5


def test_a_recorder_records_in_a_fit():
    g = hr.Graph()
    x, w = g.placeholder("x", "float32", [None]), g.variable("w", 2.0)
    step = lambda i, h: (i + 1, hr.multiply(h, w, name="h"))  # noqa: E731
    _, last = hr.while_loop(lambda i, h: i < 3, step, (0, x))
    hr.loss.squared_error(x, last)
    recorder = hr.listeners.Recorder([g["h"], last])
    fit(g, {"x": [1]}, listeners=[recorder])
    assert np.ravel(recorder["h"]).tolist() == [2, 4, 8] and recorder[last] == [8]


def test_labels_under_any_key_keep_the_mask_of_their_loss():
    g = hr.Graph()
    x, tag = g.placeholder("x", "float32", [None, 2]), g.placeholder("tag", "int32", [None])
    g.outputs = [logits := x * g.variable("a", 1.0)]
    hr.loss.sparse_softmax_cross_entropy(tag, logits, mask=g.placeholder("m", "bool", [None]))
    data = {"x": np.eye(2), "labels": [0, 0], "m": [True, False]}
    fit(g, data, columns={"labels": tag})
    assert hr.evaluate(g, data, ["accuracy"], **NUMPY)["accuracy"] == 1


def test_labels_out_of_bounds_fail_in_a_stream_and_in_one_batch():
    g, y, p = scaling()
    hr.loss.sigmoid_cross_entropy(y, p)
    with pytest.raises(hr.FeedError, match=r"Step 2.*'y' has 2.0 in row 0.*0\.\.1"):
        fit(g, iter([{"x": X, "y": Y}, {"x": X, "y": Y * 2}]), batch_size=3, shuffle=False)
    with pytest.raises(hr.FeedError, match="'y' has 2 in row 0"):
        hr.fit_batch(g, {"x": [[1, 1]], "y": [[0, 2]]}, **NUMPY)


def with_head():
    g = hr.Graph(seed=0)
    head = hr.sngp.head(
        g.placeholder("x", "float32", [None, 2]), 2, random_features=64, length_scale=1
    )
    return g, head, g.placeholder("label", "int32", [None])


@pytest.mark.parametrize("way", ["mask", "weights", "sample_weight"])
def test_a_row_that_does_not_count_stays_uncertain(way):
    variances = []
    for rows in (2, 1):
        g, head, label = with_head()
        options = {} if way == "sample_weight" else {way: g.placeholder(way, "float32", [None])}
        hr.loss.sparse_softmax_cross_entropy(label, head.logits, **options)
        data = {"x": [[0, 0], [9, 9]], "label": [0, 1], way: [1, 0]}
        fit(g, {key: values[:rows] for key, values in data.items()})
        variances.append(g.run({"x": data["x"]}, head.variance, **NUMPY))
    np.testing.assert_allclose(*variances, rtol=1e-5)


def test_solving_weights_a_row_as_its_repeats():
    logits = []
    for rows, more in (([0, 1, 2], {"sample_weight": [2, 0, 1]}), ([0, 0, 2], {})):
        g, head, _ = with_head()
        hr.sngp.solve(g, {"x": X[rows], "label": np.array([0, 0, 1])[rows]} | more, **NUMPY)
        logits.append(g.run({"x": X}, head.logits, **NUMPY))
    np.testing.assert_allclose(*logits, atol=0.02)
