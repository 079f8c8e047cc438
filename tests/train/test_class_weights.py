"""`class_weight=` scales the training loss as sample weights by the labels' classes would."""

import numpy as np
import pytest
from scipy.special import log_softmax

import headrace as hr
from formats.hr.saved import resaved
from train.models import X, assert_values, fit, flat, values

LABELS = np.array([0, 0, 0, 0, 0, 0, 1, 2, 2, 2])
WEIGHTS = np.array([0.5, 4, 1])
BALANCED = 10 / (3 * np.bincount(LABELS))


def classifier(one_hot=False, **options):
    g = hr.Graph(seed=0)
    logits = hr.layers.dense(g.placeholder("x", "float32", [None, 3]), 3, name="logits")
    if one_hot:
        labels = g.placeholder("label", "float32", [None, 3])
        hr.loss.softmax_cross_entropy(labels, logits, name="error", **options)
    else:
        labels = g.placeholder("label", "int32", [None])
        hr.loss.sparse_softmax_cross_entropy(labels, logits, name="error", **options)
    return g


def trained(g, data, **options):
    history = fit(g, data, optimizer=hr.optim.SGD(0.1), shuffle=False, **options)
    return [*history.loss, *flat(g)]


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "weighted_mean"])
@pytest.mark.parametrize(
    ("given", "table"),
    [({0: 0.5, "1": 4}, WEIGHTS), (WEIGHTS, WEIGHTS), ("balanced", BALANCED)],
)
def test_they_act_as_the_rows_weights_would(one_hot, reduction, given, table):
    data = {
        "x": X,
        "label": np.eye(3)[LABELS] if one_hot else LABELS,
        "sample_weight": X[:, 0] ** 2,
    }
    by_rows = data | {"sample_weight": data["sample_weight"] * table[LABELS]}
    found = trained(classifier(one_hot, reduction=reduction), data, class_weight=given)
    assert found == pytest.approx(trained(classifier(one_hot, reduction=reduction), by_rows), 1e-5)


def test_only_the_training_loss_is_weighted(backend):
    g, data = classifier(), {"x": X, "label": LABELS}
    terms = -log_softmax(g.run({"x": X}, "logits", backend="numpy"), 1)[np.arange(10), LABELS]
    options = {"optimizer": hr.optim.SGD(0), "batch_size": 10, "backend": backend}
    history = fit(g, data, class_weight=WEIGHTS, validation=data, **options)
    assert history.loss == pytest.approx([np.mean(terms * WEIGHTS[LABELS])], 1e-5)
    assert history.validation_loss == pytest.approx([terms.mean()], 1e-5)
    assert hr.evaluate(g, data, backend="numpy")["error"] == pytest.approx(terms.mean(), 1e-5)
    again, plain = (hr.fit_batch(g, data, class_weight=x, backend="numpy") for x in (None, {}))
    assert again["loss"] == pytest.approx(history.loss[0])
    assert plain["loss"] == pytest.approx(terms.mean())
    assert hr.fit_batch(g, data, backend="numpy") == plain


def test_a_saved_fit_goes_on_with_them():
    data, whole, g = {"x": X, "label": LABELS}, classifier(), classifier()
    fit(whole, data, optimizer=hr.optim.Adam(), class_weight="balanced", epochs=2)
    fit(g, data, optimizer=hr.optim.Adam(), class_weight="balanced")
    fit(g := resaved(g), data)
    assert_values(g, values(whole))


def test_steps_have_their_own_class_and_masked_ones_do_not_count():
    g, labels = hr.Graph(), np.array([[0, 1, -1], [1, 1, -1]])
    y = g.placeholder("label", "int32", [None, 3])
    logits = g.placeholder("x", "float32", [None, 3, 2]) + g.variable("b", [0.0, np.log(3)])
    hr.loss.sparse_softmax_cross_entropy(y, logits, mask=y >= 0)
    history = fit(
        g,
        {"x": np.zeros((2, 3, 2)), "label": labels},
        optimizer=hr.optim.SGD(),
        class_weight="balanced",
    )
    assert history.loss == pytest.approx([-(np.log(0.25) + np.log(0.75)) / 2])


def test_each_yes_or_no_is_a_class():
    g = hr.Graph()
    logits = g.placeholder("x", "float32", [None, 2]) * g.variable("a", 1.0)
    hr.loss.sigmoid_cross_entropy(g.placeholder("label", "float32", [None, 2]), logits)
    data = {"x": np.zeros((2, 2)), "label": [[1, 1], [0, 1]]}
    history = fit(g, data, optimizer=hr.optim.SGD(), class_weight={1: 5})
    assert history.loss == pytest.approx([np.log(2) * 16 / 4])
    with pytest.raises(hr.GraphError, match="class 2, but the classes are 0 to 1"):
        fit(g, data, class_weight={2: 5})


@pytest.mark.parametrize("one_hot", [False, True])
def test_classes_go_by_their_vocabulary(one_hot):
    data = {"x": np.zeros((4, 2), "f"), "churn": ["yes", "yes", "yes", "no"]}
    g = hr.prep.analyze(
        lambda row: {"x": row["x"], "y": hr.prep.compute_and_apply_vocabulary(row["churn"])}, data
    )
    logits, y = hr.layers.dense(g.outputs["x"], 2), g.outputs["y"]
    if one_hot:
        hr.loss.softmax_cross_entropy(hr.nn.one_hot(y, 2), logits)
    else:
        hr.loss.sparse_softmax_cross_entropy(y, logits)
    history = fit(g, data, optimizer=hr.optim.SGD(0), class_weight={"no": 9})
    assert history.loss == pytest.approx([np.log(2) * 12 / 4])
    with pytest.raises(hr.GraphError, match=r"'maybe'.*by name 'yes'.*'no'"):
        fit(g, data, class_weight={"maybe": 2})
    g.outputs = {"p": hr.nn.softmax(logits)}
    result = hr.evaluate(resaved(g), data, ["confusion", "roc"], backend="numpy")
    assert result["confusion"].classes == result["roc"].classes == ("yes", "no")


def test_a_lookup_layer_names_the_classes_too():
    g, names = hr.Graph(), ("cat", "dog")
    labels = hr.layers.string_lookup(
        g.placeholder("kind", "string", [None]), names, num_oov_indices=0
    )
    g.outputs = {"logits": (logits := g.placeholder("x", "float32", [None, 2]) * 1)}
    hr.loss.sparse_softmax_cross_entropy(labels, logits)
    result = hr.evaluate(g, {"x": np.eye(2), "kind": names}, "confusion", backend="numpy")
    assert result["confusion"].classes == names


def test_losses_with_different_labels_are_told_apart_by_name():
    g, data = classifier(), {"x": X, "label": LABELS, "size": X}
    hr.loss.squared_error(g.placeholder("size", "float32", [None, 3]), g["logits"], name="other")
    with pytest.raises(hr.GraphError, match=r"class_weight=\{'error'"):
        trained(g, data, class_weight=[2, 2, 2])
    plain, weighted = (
        hr.fit_batch(g, data, optimizer=hr.optim.SGD(0), class_weight=x, backend="numpy")
        for x in (None, {"error": [2, 2, 2]})
    )
    assert [weighted["error"], weighted["other"]] == pytest.approx(
        [plain["error"] * 2, plain["other"]]
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1, 2], "2 weights, for 3 classes"),
        ({3: 1}, "classes are 0 to 2"),
        ({0: -1}, "a number from 0"),
        ({0: np.nan}, "a number from 0"),
        ("auto", "or 'balanced'"),
        ({"typo": [1, 1, 1]}, "the losses are 'error'"),
    ],
)
def test_bad_weights_change_nothing(given, message):
    before = values(g := classifier())
    with pytest.raises(hr.GraphError, match=message):
        trained(g, {"x": X, "label": LABELS}, class_weight=given)
    assert_values(g, before)
