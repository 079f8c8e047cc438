"""Scores agree with the loss's own labels and mask, whatever the batches."""

import numpy as np
import pytest

import headrace as hr
from train.models import CLASSES, X, fit, flat, network

KEPT, WEIGHTS = np.arange(10) < 5, np.arange(10) + 1.0
MASKED = {"x": X, "label": np.where(KEPT, CLASSES["label"], -1), "kept": KEPT, "weight": WEIGHTS}


def logits():
    g = hr.Graph()
    z = g.placeholder("x", "float32", [None, 3]) * g.variable("w", 1.0)
    g.outputs = {"scores": hr.nn.softmax(z)}
    return g, z


@pytest.mark.parametrize("reduction", ["mean", "weighted_mean"])
def test_scores_under_a_mask_are_those_of_all_the_data(reduction, tmp_path):
    g, z = logits()
    hr.loss.sparse_softmax_cross_entropy(
        g.placeholder("label", "int32", [None]),
        z,
        mask=g.placeholder("kept", "bool", [None]),
        weights=g.placeholder("weight", "float32", [None]),
        reduction=reduction,
    )
    g.save(tmp_path / "g.hr")
    g = hr.load(tmp_path / "g.hr")
    terms = (np.log(np.exp(X).sum(1)) - X[range(10), CLASSES["label"]]) * WEIGHTS
    loss = terms[KEPT].sum() / (5 if reduction == "mean" else WEIGHTS[KEPT].sum())
    accuracy = (X.argmax(1) == CLASSES["label"])[KEPT].mean()
    result = hr.evaluate(g, MASKED, ["loss", "accuracy"], batch_size=4, backend="numpy")
    history = fit(g, MASKED, optimizer=hr.optim.SGD(0.0), validation=MASKED, metrics="accuracy")
    for name, expected in {"loss": loss, "accuracy": accuracy}.items():
        found = result[name], *history[name], *history[f"validation_{name}"]
        assert found == pytest.approx([expected] * 3, rel=1e-5)


@pytest.mark.parametrize("name", ["loss", "error"])
def test_a_masked_loss_and_the_penalty_add_up(name):
    g, z = logits()
    hr.loss.squared_error(0.0, z, mask=g.placeholder("kept", "bool", [None]), name=name)
    history = fit(g, MASKED, optimizer=hr.optim.SGD(0.0), l2=2.0)
    assert history.loss == pytest.approx([np.square(X[KEPT]).mean() + 2], rel=1e-5)


def test_a_metric_reads_the_labels_that_prep_computes():
    data = {"x": [0.0, 0.0, 1.0], "label": [1, 1, 0]}  # the commoner class gets the id 0

    def features(row):
        return {"x": row["x"], "id": hr.prep.compute_and_apply_vocabulary(row["label"])}

    g = hr.prep.analyze(features, data)
    z = hr.stack([1 - g.outputs["x"], g.outputs["x"]], axis=1)
    hr.loss.sparse_softmax_cross_entropy(g.outputs["id"], z)
    g.outputs = {"z": z}
    assert hr.evaluate(g, data, "accuracy", backend="numpy")["accuracy"] == 1


@pytest.mark.parametrize(
    ("loss", "label", "bounds"),
    [("sigmoid_cross_entropy", -1, "0..1"), ("log_loss", 1.5, "0..1"), ("hinge", 2, "-1..1")],
)
def test_binary_labels_out_of_range_are_named(loss, label, bounds):
    g, z = logits()
    getattr(hr.loss, loss)(g.placeholder("y", "float32", [None]), z[:, 0])
    with pytest.raises(hr.FeedError, match=f"'y' has {label} in row 9, .* {bounds}"):
        fit(g, {"x": X, "y": [0] * 9 + [label]}, optimizer=hr.optim.SGD(0.1))


@pytest.mark.parametrize("labels", [CLASSES["label"] * 1.0, CLASSES["label"][:, None]])
def test_labels_may_be_whole_floats_or_have_an_axis_of_one(labels):
    g, plain = network(), network()
    fit(g, {"x": X, "label": labels}, optimizer=hr.optim.SGD(0.1), seed=0)
    fit(plain, CLASSES, optimizer=hr.optim.SGD(0.1), seed=0)
    np.testing.assert_array_equal(flat(g), flat(plain))


@pytest.mark.parametrize("form", [dict, hr.data.table])
def test_labels_may_be_the_names_of_the_classes(form):
    g, plain = network(), network()
    g.classes = ("owl", "cat", "émeu")
    names = [g.classes[label] for label in CLASSES["label"]]
    options = {"optimizer": hr.optim.SGD(0.1), "seed": 0, "shuffle": False, "metrics": "accuracy"}
    history = fit(g, form({"x": X, "label": names}), **options)
    assert dict(history) == dict(fit(plain, CLASSES, **options))
    with pytest.raises(hr.DataError, match="'dog', which is none of the model's classes"):
        hr.evaluate(g, form({"x": X, "label": ["dog"] * 10}), "accuracy")


def test_class_numbers_for_one_hot_labels_are_not_taken_for_one_row():
    g, z = logits()
    hr.loss.softmax_cross_entropy(g.placeholder("label", "float32", [None, 3]), z)
    with pytest.raises(hr.FeedError, match=r"has the shape \[4\]\.$"):
        fit(g, CLASSES, optimizer=hr.optim.SGD(0.1))


def test_a_masked_cell_is_missing():
    g, _ = logits()
    scores = hr.predict(g, {"x": np.ma.masked_equal(X, X[0, 0])}, "scores", backend="numpy")
    assert np.isnan(scores).any(1).tolist() == [True] + [False] * 9


def test_an_export_does_not_ask_for_the_labels(tmp_path):
    g, z = logits()
    hr.loss.sparse_softmax_cross_entropy(g.placeholder("label", "int32", [None]), z)
    g.save(tmp_path / "g.onnx")
    assert list(hr.load(tmp_path / "g.onnx").inputs) == ["x"]
    assert list(g.inputs) == ["x", "label"]


@pytest.mark.parametrize(
    ("combine", "expected"),
    [
        (lambda loss, other, w: hr.identity(loss), 34),
        (lambda loss, other, w: loss.astype("float64"), 34),
        (lambda loss, other, w: 3 * loss / 2, 51),
        (lambda loss, other, w: loss + 0.5 * w * w, 34.5),
        (lambda loss, other, w: loss - 2 * other, 26),
    ],
)
def test_a_masked_loss_within_a_sum_is_that_of_all_the_data(combine, expected):
    g = hr.Graph()
    x, kept = g.placeholder("x", "float32", [None]), g.placeholder("kept", "bool", [None])
    p = x * (w := g.variable("w", 1.0))
    parts = hr.loss.squared_error(0.0, p, mask=kept), hr.loss.absolute_error(0.0, p, mask=kept)
    g.losses = {"total": combine(*parts, w)}
    data = {"x": [10.0, 5.0, 1.0, 1.0], "kept": [True, False, True, True]}
    options = {"batch_size": 2, "backend": "numpy"}
    history = hr.fit(g, data, optimizer=hr.optim.SGD(0.0), shuffle=False, progress=False, **options)
    found = hr.evaluate(g, data, "loss", **options)["loss"], *history.loss
    assert found == pytest.approx([expected] * 2)


def test_an_evaluation_names_a_label_out_of_range():
    g, z = logits()
    hr.loss.sigmoid_cross_entropy(g.placeholder("y", "float32", [None]), z[:, 0])
    with pytest.raises(hr.FeedError, match=r"'y' has -1 in row 9, .* 0..1"):
        hr.evaluate(g, {"x": X, "y": [0] * 9 + [-1]}, backend="numpy")


@pytest.mark.parametrize("weights", [np.ones(10), np.ones(X.shape)])
def test_weights_of_rows_for_a_flattened_loss_are_explained(weights, backend):
    g, z = logits()
    hr.loss.squared_error(0.0, hr.reshape(z, [-1]))
    with pytest.raises(hr.Error, match="'sample_weight' does not fit the first axes"):
        hr.evaluate(g, {"x": X, "sample_weight": weights}, backend=backend)
