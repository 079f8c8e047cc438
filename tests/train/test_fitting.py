"""What a fit computes, against plain NumPy."""

import io
import sys

import numpy as np
import pytest

import headrace as hr
from headrace.runtime import plans
from train.models import CLASSES, POINTS, On, X, descended, fit, flat, line, network, values

BATCHES = [slice(0, 4), slice(4, 8), slice(8, 10)]


def test_epochs_with_a_short_last_batch(backend):
    g = line()
    history = fit(g, optimizer=hr.optim.SGD(0.1), epochs=2, shuffle=False, backend=backend)
    weights, losses = descended(BATCHES * 2, 0.1)
    np.testing.assert_allclose(flat(g), weights, rtol=1e-5)
    means = np.average(np.reshape(losses, (2, 3)), axis=1, weights=[4, 4, 2])
    assert history.loss == history["error"] == pytest.approx(means, rel=1e-5)
    assert (history.epochs, len(history.seconds), g.progress) == ([1, 2], 2, (6, 2))


def test_one_batch():
    g, sgd = line(), hr.optim.SGD(0.1)
    losses = [hr.fit_batch(g, POINTS, optimizer=sgd, backend="numpy")["loss"] for _ in range(2)]
    weights, expected = descended([slice(None)] * 2, 0.1)
    np.testing.assert_allclose([*flat(g), *losses], [*weights, *expected], rtol=1e-5)


def test_shuffling_follows_the_seed_and_differs_by_epoch():
    def order(seed):
        seen = []
        (watcher := On(lambda event: seen.extend(event.values["y"]))).tensors = ["y"]
        fit(line(), optimizer=hr.optim.SGD(), epochs=2, seed=seed, listeners=[watcher])
        return seen

    assert (first := order(1)) == order(1) != order(2)
    assert first[:10] != first[10:]
    assert sorted(first[:10]) == sorted(first[10:]) == sorted(POINTS["y"])


def test_penalties_are_followed_and_reported():
    g = line()
    g.set_value("w", [1, -2, 3])
    g.set_value("b", 4)
    history = fit(g, optimizer=hr.optim.SGD(0.1), batch_size=10, l1=0.1, l2=0.01)
    weights, losses = descended([slice(None)], 0.1, (1, -2, 3), 4, l1=0.1, l2=0.01)
    np.testing.assert_allclose([*flat(g), *history.loss], [*weights, *losses], rtol=1e-5)
    assert history["penalty"] == pytest.approx([0.1 * 10 + 0.01 * 30])


def test_several_losses_with_mapped_columns_a_mask_and_weights():
    g = hr.Graph()
    a, b, keep, weight = (g.placeholder(name, "float32", [None]) for name in ("a", "b", "k", "w"))
    level = g.variable("level", 0.0)
    hr.loss.squared_error(a, hr.zeros_like(a) + level, mask=keep, name="near")
    hr.loss.absolute_error(b, hr.zeros_like(b) + level, weights=weight, name="far")
    data = {"first": [1, np.nan, 3], "second": [1, 1, -1], "k": [1, 0, 1], "w": [1, 2, 9]}
    history = fit(g, data, optimizer=hr.optim.SGD(1.0), columns={"first": a, "second": "b"})
    assert dict(history) == {"loss": [9], "near": [5], "far": [4]}
    assert level.value == pytest.approx(4 - 2)
    assert list(fit(g, data, loss="far")) == ["loss", "far"]


def test_only_chosen_variables_that_the_loss_needs_are_trained():
    g = line()
    g.variable("unused", 5.0)
    fit(g, optimizer=hr.optim.AdamW(0.1, weight_decay=0.5), variables=["b", "unused"], l2=0.1)
    assert not g["w"].value.any() and g["b"].value != 0 and g["unused"].value == 5


def test_validation_and_metrics_at_a_frequency():
    g, held_out = network(), {name: x[:7] for name, x in CLASSES.items()}
    options = {"validation": held_out, "validate_every": 2, "metrics": ["accuracy"]}
    history = fit(g, CLASSES, optimizer=hr.optim.Adam(0.1), epochs=3, **options)
    assert np.isnan(history.validation_loss).tolist() == [True, False, False]
    logits = g.run({"x": held_out["x"]}, "logits", backend="numpy")
    chosen = logits[range(7), held_out["label"]]
    expected = np.mean(np.log(np.exp(logits).sum(1)) - chosen)
    assert history.validation_loss[-1] == pytest.approx(expected, rel=1e-5)
    assert history["validation_accuracy"][-1] == np.mean(chosen == logits.max(1))
    assert repr(history).split()[:3] == ["epoch", "loss", "accuracy"]
    assert [axes.get_title() for axes in history.plot().axes] == ["loss", "accuracy"]


def test_moving_statistics_change_only_in_a_fit_of_their_layer():
    g = network()
    before = values(g)
    g.run(CLASSES, training=True, backend="numpy")
    fit(g, CLASSES, optimizer=hr.optim.SGD(), variables=["first", "last"])
    assert all((x == before[name]).all() for name, x in values(g).items() if "norm" in name)
    hidden = X @ g["first/kernel"].value + g["first/bias"].value
    fit(g, CLASSES, batch_size=10)
    np.testing.assert_allclose(g["norm/moving_mean"].value, hidden.mean(0) / 2, rtol=1e-4)
    np.testing.assert_allclose(g["norm/moving_variance"].value, (1 + hidden.var(0)) / 2, rtol=1e-4)


@pytest.mark.parametrize("kind", [hr.optim.SGD, hr.optim.Adagrad])
def test_an_embedding_is_updated_by_rows(kind, backend):
    rows = 1 << 16
    g = hr.Graph()
    table = g.variable("table", np.ones((rows, 2), np.float32))
    loss = hr.sum(hr.take(table, g.placeholder("token", "int32", [None]), axis=0))
    data, optimizer = {"token": [5, 9, 5]}, kind(0.5)
    fit(g, data, loss=loss, optimizer=optimizer, backend=backend)
    counts = np.bincount(data["token"], minlength=rows)[:, None].repeat(2, 1)
    steps = counts if kind is hr.optim.SGD else counts / np.sqrt(0.1 + counts**2 + 1e-7)
    np.testing.assert_allclose(table.value, 1 - 0.5 * steps, rtol=1e-5)

    whole = set()

    class Watcher(hr.listeners.Listener):
        def on_node_end(self, event):
            if any(np.size(x) >= rows for x in event.outputs):
                whole.add(event.node.kind)

    fit(g, data, loss=loss, optimizer=optimizer, listeners=[Watcher()])
    assert whole == {"variable", "assign"}


def test_another_fit_plans_nothing(monkeypatch):
    g, adam = line(), hr.optim.Adam()
    options = {"optimizer": adam, "backend": "native", "validation": POINTS}
    fit(g, **options)
    monkeypatch.setattr(plans, "make_plan", None)
    assert fit(g, batch_size=3, **options).epochs == [2]
    hr.fit_batch(g, POINTS, optimizer=adam)
    with pytest.raises(TypeError, match="not callable"):
        fit(g, **options | {"optimizer": hr.optim.SGD()})


def test_a_run_sees_the_new_weights_and_an_old_value_stays(backend):
    g = line()
    run = g.function("x", "fitted", backend=backend)
    fit(g, optimizer=hr.optim.SGD(0.1), backend=backend)
    run(X)
    held, copied = g["w"].value, np.array(g["w"].value)
    fit(g, backend=backend)
    np.testing.assert_array_equal(held, copied)
    np.testing.assert_allclose(run(X), X @ g["w"].value + g["b"].value, rtol=1e-5)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_a_bar_only_on_a_terminal(terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    screen.isatty = lambda: terminal
    monkeypatch.setattr("headrace.terminal._REDRAW_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "99")
    history = fit(line(), optimizer=hr.optim.SGD(), epochs=2, progress=True)
    assert ("\x1b" in screen.getvalue()) == ("1/3" in screen.getvalue()) == terminal
    lines = [x.split("\x1b[2K")[-1] for x in screen.getvalue().splitlines() if x.endswith(" s)")]
    shown = [line.split()[:4] for line in lines]
    assert shown == [["epoch", f"{n}/2", "loss", f"{history.loss[n - 1]:.4g}"] for n in (1, 2)]
