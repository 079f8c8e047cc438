"""The metrics, against scikit-learn's stored answers."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

import headrace as hr

m = hr.metrics
with np.load(Path(__file__).parent / "fixtures/metrics.npz") as stored:
    S = dict(stored)
S |= {
    "one_hot": np.eye(4)[S["label"]],
    "chosen": S["logits"].argmax(1),
    "label_column": S["label"][:, None],
    "probability_column": S["probability"][:, None],
    "pair": np.stack([1 - S["probability"], S["probability"]], 1),
    "first_target": S["target"][:, 0],
    "first_estimate": S["estimate"][:, :1],
}

CASES = [
    ("accuracy", m.Accuracy, "label", "logits", {}),
    ("accuracy", m.Accuracy, "one_hot", "probabilities", {}),
    ("accuracy", m.Accuracy, "label_column", "logits", {}),
    ("accuracy", m.Accuracy, "label_column", "chosen", {}),
    ("top_2", m.TopK, "label", "logits", {"k": 2}),
    ("confusion", m.ConfusionMatrix, "label", "logits", {}),
    ("confusion", m.ConfusionMatrix, "label", "chosen", {}),
    ("f1 macro", m.F1, "label", "chosen", {}),
    ("binary accuracy", m.Accuracy, "yes", "probability_column", {}),
    ("binary accuracy", m.Accuracy, "yes", "logit", {"from_logits": True}),
    ("binary f1 at 0.3", m.F1, "yes", "probability", {"threshold": 0.3}),
    ("binary f1 at 0.3", m.F1, "yes", "pair", {"threshold": 0.3}),
    ("tags accuracy", m.Accuracy, "tags", "tag_scores", {"multilabel": True}),
    ("mse", m.MSE, "target", "estimate", {}),
    ("mae", m.MAE, "target", "estimate", {}),
    ("r2", m.R2, "target", "estimate", {}),
    ("first r2", m.R2, "first_target", "first_estimate", {}),
]
for name, kind in {"roc": m.ROC, "pr": m.PR}.items():
    CASES += [(name, kind, "label", "probabilities", {})]
    CASES += [(name, kind, "label", "logits", {"from_logits": True})]
    CASES += [(f"binary {name}", kind, "yes", x, {}) for x in ("probability", "logit", "pair")]
    CASES += [(f"tags {name}", kind, "tags", "tag_scores", {"multilabel": True})]
for name, kind in {"precision": m.Precision, "recall": m.Recall, "f1": m.F1}.items():
    CASES += [(f"binary {name}", kind, "yes", x, {}) for x in ("probability", "pair")]
    for average in ("macro", "micro", "weighted", "none"):
        options = {"average": average}
        CASES += [(f"{name} {average}", kind, "label", "logits", options)]
        options = {"average": average, "multilabel": True}
        CASES += [(f"tags {name} {average}", kind, "tags", "tag_scores", options)]


def measured(metric, labels, predictions, batch_size=16, **more):
    predictions = np.asarray(predictions)
    g = hr.Graph()
    g.outputs = [g.placeholder("p", predictions.dtype, [None, *predictions.shape[1:]])]
    data = {"label": labels, "p": predictions, **more}
    (result,) = hr.evaluate(g, data, metric, batch_size=batch_size, backend="numpy").values()
    return result


@pytest.mark.parametrize(("answer", "kind", "labels", "predictions", "options"), CASES)
def test_as_scikit_learn(answer, kind, labels, predictions, options):
    # Lightest first, so that a whole batch is hidden.
    order = np.argsort(S["weight"])
    labels, predictions, weight = (S[key][order] for key in (labels, predictions, "weight"))
    for key, mask in [(answer, None), (f"weighted {answer}", "w")]:
        result = measured(kind(mask=mask, **options), labels, predictions, w=weight)
        np.testing.assert_allclose(getattr(result, "area", result), S[key], rtol=1e-9)


def test_a_later_batch_may_show_more_classes():
    assert measured(m.Recall(average="none"), [0, 1, 3], [0, 2, 3], 1).tolist() == [1, 0, 0, 1]


def test_the_curves_themselves():
    roc, pr = (measured(kind(), S["yes"], S["probability"]).curves[1] for kind in (m.ROC, m.PR))
    np.testing.assert_allclose(roc[:3], S["roc curve"])
    np.testing.assert_allclose([pr.y, pr.x], S["pr curve"][:, ::-1])


@pytest.mark.parametrize(
    ("answer", "labels", "scores"),
    [("binary calibration", "yes", "probability"), ("calibration", "label", "probabilities")],
)
def test_calibration(answer, labels, scores):
    result = measured(m.Calibration(bins=10), S[labels], S[scores])
    true, stated = S[answer]
    np.testing.assert_allclose([result.frequencies, result.probabilities], [true, stated])
    bins = np.ceil(S[scores].reshape(150, -1).max(1) * 10)
    counts = np.unique(bins, return_counts=True)[1]
    assert float(result) == pytest.approx(np.average(abs(true - stated), weights=counts))


def test_a_curve_of_many_rows_is_bounded_and_close():
    rng = np.random.default_rng(0)
    yes = rng.random(600_000) < 0.01
    scores = rng.normal(size=yes.shape) + yes
    order = np.argsort(scores + rng.normal(size=yes.shape))  # the scores drift
    result = measured(m.ROC(), yes[order], scores[order], 2_000)
    exact = mannwhitneyu(scores[yes], scores[~yes]).statistic / yes.sum() / (~yes).sum()
    assert len(result.curves[1].x) <= 2**18 + 1
    assert result.area == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "labels", "predictions", "junk"),
    [
        (m.Accuracy, "label", "logits", -100),
        (m.ROC, "label", "probabilities", -100),
        (m.MSE, "target", "estimate", np.nan),
        (m.R2, "target", "estimate", np.nan),
    ],
)
def test_a_mask_hides_the_padding_of_sequences(kind, labels, predictions, junk):
    def padded(x, fill):
        steps = x.reshape(30, 5, *x.shape[1:])
        return np.concatenate([steps, np.full_like(steps[:, :2], fill)], 1)

    mask = padded(np.ones(150, bool), False)
    result = measured(
        kind(mask="m"), padded(S[labels], junk), padded(S[predictions], np.nan), m=mask
    )
    assert float(result) == pytest.approx(S[kind().name], rel=1e-9)


def test_classes_that_never_occur():
    scores = np.eye(5)[[0, 1, 1, 3]]
    assert measured(m.F1(), [0, 1, 0, 0], scores) == pytest.approx((1 / 2 + 2 / 3 + 0) / 3)
    assert list(measured(m.ROC(), [0, 1, 0, 0], scores).curves) == [0, 1]
    assert "all labels are the same" in repr(measured(m.ROC(), [1, 1], [0.2, 0.7]))


def test_equal_scores_earn_no_credit():
    labels, scores = np.arange(4), np.zeros((4, 4))
    assert measured(m.TopK(k=1), labels, scores) == measured(m.Accuracy(), labels, scores) == 0.25


def test_a_constant_label():
    assert measured(m.R2(), [0.1] * 7, [0.1] * 7, 3) == 1
    assert measured(m.R2(), [0.1] * 7, [0.2] * 7, 3) == 0


@pytest.mark.parametrize(
    ("metric", "labels", "predictions", "message"),
    [
        (
            m.Accuracy(),
            [0, 1, 3],
            np.eye(3),
            r"Batch 1 \(rows 2 to 2\).*label 3 is not a class from 0 to 2",
        ),
        (m.Accuracy(), [0.5], [[0.1, 0.9]], "label 0.5 is not a class"),
        (m.Accuracy(), ["cat"], [[0.1, 0.9]], "real numbers, but one is 'cat'"),
        (m.Accuracy(), [1], [[np.nan, 0.9]], "predictions is NaN"),
        (m.Accuracy(), [1], [2.5], "2.5 is not a probability.*from_logits=True"),
        (m.Accuracy(), [[1, 1, 0]], [[0.1, 0.9, 0.3]], "sums to 2.*multilabel=True"),
        (m.Accuracy(), [[1, 0]], [[0.1, 0.9, 0.3]], r"\[1, 2\] do not fit.*\[1, 3\]"),
        (m.Calibration(), [1], [[-1.0, 2.0]], "not a probability"),
        (m.ROC(), [1], [1], "needs the classes' scores"),
        (m.MSE(), [1.0, 2.0], np.eye(2), "do not fit"),
        (m.MSE(), [np.nan], [1.0], "labels is NaN"),
        (m.MSE("label", mask="label"), [0.0], [1.0], "hides every example"),
        (m.MSE("label", mask="label"), [-1.0], [1.0], "weights must be 0 or more"),
    ],
)
def test_what_does_not_fit_is_named(metric, labels, predictions, message):
    with pytest.raises(hr.DataError, match=message):
        measured(metric, labels, predictions, 2)


def test_bad_options():
    for make in (lambda: m.TopK(k=0), lambda: m.F1(average="mean"), lambda: m.F1(threshold=2)):
        with pytest.raises(hr.GraphError):
            make()
