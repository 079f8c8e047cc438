"""`hr.evaluate` and `hr.predict`: what they read, give, print and draw."""

import threading

import numpy as np
import pytest
from PIL import Image
from scipy.special import log_softmax

import headrace as hr

m = hr.metrics
rng = np.random.default_rng(0)
W = rng.normal(size=(4, 3)).astype("f")
X = rng.normal(size=(70, 4)).astype("f")
LABEL = (X @ W + rng.normal(size=(70, 3))).argmax(1)
DATA = {"x": X, "label": LABEL}
ACCURACY = ((X @ W).argmax(1) == LABEL).mean()


def classifier(batch=None):
    g = hr.Graph()
    hr.matmul(g.placeholder("x", "float32", [batch, 4]), g.variable("w", W), name="logits")
    return g


@pytest.fixture
def g():
    """A built graph whose only unread result is its loss."""
    g = classifier()
    label = g.placeholder("label", "int32", [None])
    hr.loss.sparse_softmax_cross_entropy(label, g["logits"], name="loss")
    return g


def test_a_loss_is_a_mean_over_rows_and_not_over_batches(g, backend):
    result = hr.evaluate(g, DATA, ["loss", "accuracy"], backend=backend)
    loss = -log_softmax(X @ W, 1)[np.arange(70), LABEL].mean()
    assert result == {"loss": pytest.approx(loss, rel=1e-6), "accuracy": ACCURACY}
    assert result.rows == 70
    assert list(hr.evaluate(g, DATA, backend=backend)) == ["loss"]


def test_loss_stands_for_the_sum_of_losses_with_other_names():
    g = classifier()
    g.outputs = [logits := g["logits"]]
    hr.loss.squared_error(0.0 * logits, logits, name="a")
    hr.loss.absolute_error(0.0 * logits, logits, name="b")
    result = hr.evaluate(g, DATA, ["loss", "b", "accuracy"], backend="numpy")
    a, b = np.mean((X @ W) ** 2), np.mean(abs(X @ W))
    assert result.scalars() == pytest.approx({"loss": a + b, "a": a, "b": b, "accuracy": ACCURACY})


def test_several_outputs_in_one_pass():
    g = classifier()
    g.outputs = {"a": g["logits"], "b": g["logits"] + 2}
    batches = ({"f": X[i : i + 10], "a": X[i : i + 10] @ W} for i in range(0, 70, 10))
    metrics = [m.MAE("a", "a"), m.MAE("a", "b"), m.MSE(g.outputs["a"], "b")]
    result = hr.evaluate(g, batches, metrics, columns={"f": "x"}, backend="numpy")
    assert result.scalars() == pytest.approx({"a/mae": 0, "b/mae": 2, "mse": 4}, abs=1e-6)


def test_columns_may_have_tensors_as_keys(g):
    data = {g["x"]: X, g["label"]: LABEL}
    metrics = {"one": m.Accuracy(), "two": m.Accuracy(g["label"]), "three": m.Accuracy("label")}
    assert set(hr.evaluate(g, data, metrics, backend="numpy").values()) == {ACCURACY}


def test_a_folder_names_its_classes(tmp_path):
    for name, grey in [("dark/a", 0), ("dark/b", 200), ("light/c", 255)]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (5, 7), grey).save(tmp_path / f"{name}.png")
    g = hr.Graph()
    hr.mean(g.placeholder("pixels", "float32", [None, 2, 2, 1]), (1, 2))
    images = hr.data.images(tmp_path, pixel_range="0..1")
    assert repr(hr.evaluate(g, images, ["accuracy", "confusion"], backend="numpy")) == (
        "accuracy   0.6667\n"
        "confusion  true \\ predicted  dark  light\n"
        "           dark                 1      1\n"
        "           light                0      1"
    )


def test_a_large_matrix_prints_its_commonest_errors():
    g = hr.Graph()
    g.outputs = [g.placeholder("p", "int64", [None])]
    result = hr.evaluate(g, {"p": [30, 30, 2], "y": [4, 4, 2]}, "confusion", backend="numpy")
    assert repr(result["confusion"]) == "31 classes, 2 errors\n'4' taken for '30': 2"


def test_results_are_drawn(g):
    from matplotlib import pyplot

    scored = [kind(from_logits=True) for kind in (m.ROC, m.PR, m.Calibration)]
    result = hr.evaluate(g, DATA, ["confusion", *scored, "f1"], backend="numpy")
    figure = result.plot()
    pyplot.close(figure)
    assert [x.get_title() for x in figure.axes] == ["confusion", "roc", "pr", "calibration", ""]
    assert figure.axes[1].lines[2].get_ydata().tolist() == result["roc"].curves[2].y.tolist()
    assert [bar.get_width() for bar in figure.axes[4].patches] == [result["f1"]]


def test_a_metric_of_ones_own(g):
    class Largest(m.Metric):
        def summarise(self, labels, predictions, mask):
            return labels.max()

        merge = staticmethod(max)
        finish = staticmethod(int)

    assert hr.evaluate(g, DATA, Largest(), backend="numpy") == {"largest": 2}


def test_predictions_have_the_form_of_a_run(g, backend):
    expected = pytest.approx(X @ W, abs=1e-5)
    assert hr.predict(g, {"x": X}, "logits", backend=backend) == expected
    assert hr.predict(g, {"x": X}, backend=backend) == {"logits": expected}
    assert hr.predict(g, DATA, ["logits", "x"], backend=backend)[1].tolist() == X.tolist()


def test_a_model_that_is_fixed_at_one_row():
    assert hr.evaluate(classifier(1), DATA, "accuracy", backend="numpy")["accuracy"] == ACCURACY


def test_results_of_varying_size_come_batch_by_batch():
    g = hr.Graph()
    x = g.placeholder("x", "int64", [None, None])
    batches = [{"x": [[1, 2]]}, {"x": [[3], [4]]}]
    each = hr.predict(g, batches, x * 2, by_batch=True, backend="numpy")
    assert [y.tolist() for y in each] == [[[2, 4]], [[6], [8]]]
    for fetch in (x, hr.sum(x)):
        with pytest.raises(hr.ShapeError, match=r"cannot be joined row by row\. Give by_batch"):
            hr.predict(g, batches, fetch, backend="numpy")


def test_listeners_see_tensors_and_nodes_and_can_stop(g):
    class Watcher(hr.listeners.Listener):
        tensors = ("x",)

        def on_step(self, event):
            seen.append((event.task, event.step, len(event.values["x"])))
            if event.step == 2:
                event.stop()

        def on_end(self, event):
            seen.append(dict(event.scores))

    seen, recorder = [], hr.listeners.Recorder(g["logits"])
    result = hr.evaluate(g, DATA, "accuracy", listeners=[Watcher(), recorder], backend="numpy")
    assert seen == [("evaluate", 1, 32), ("evaluate", 2, 32), dict(result)]
    assert result.rows == 64 and len(recorder["logits"]) == 2
    assert len(hr.predict(g, DATA, "logits", listeners=[Watcher()], backend="numpy")) == 64


def test_a_failure_names_its_batch_and_leaves_no_thread(g):
    before = threading.active_count()
    batches = iter([DATA, {"x": X[:, :3], "label": LABEL}, DATA])
    with pytest.raises(hr.FeedError, match=r"Batch 1 \(rows 70 to 139\): The feed for 'x'"):
        hr.evaluate(g, batches, backend="numpy")
    assert threading.active_count() == before


@pytest.mark.parametrize(
    ("data", "metrics", "message"),
    [
        ({"label": LABEL}, "accuracy", "no column 'x'"),
        ({"x": X}, "accuracy", "Cannot find the labels.*All columns are inputs"),
        ({"x": X, "a": LABEL, "b": LABEL}, "accuracy", "could be 'a', 'b'"),
        (DATA, m.Accuracy("class"), "no column 'class'"),
        (DATA, "acuracy", "'acuracy' is not a metric"),
        (DATA, [m.Accuracy], "is not a metric"),
        (DATA, [m.F1(), m.F1(average="micro")], "Two metrics are named 'logits/f1'"),
        (DATA, None, "nothing to evaluate"),
    ],
)
def test_bad_requests(data, metrics, message):
    with pytest.raises(hr.Error, match=message):
        hr.evaluate(classifier(), data, metrics)
