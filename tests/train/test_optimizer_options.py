"""Rates for groups, accumulated gradients, moving averages, and rates that fall on a plateau."""

import json

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import resaved
from train.models import (
    CLASSES,
    POINTS,
    assert_values,
    descended,
    fit,
    flat,
    line,
    network,
    stop_at,
    values,
)

ALL = slice(None)


def first_step(optimizer, g=None):
    """Of `line`, relative to a plain step at the rate 1."""
    before = flat(g := g or line())
    hr.fit_batch(g, POINTS, optimizer=optimizer, backend="numpy")
    return (flat(g) - before) / (descended([ALL], 1, before[:3], before[3])[0] - before)


def test_each_group_has_the_rate_of_the_first_key_that_selects_it():
    rates = {"b": hr.optim.ByEpoch(hr.optim.CosineDecay(0.3, 9)), "*": 0.2}
    assert first_step(hr.optim.SGD(0.1, rates=rates)) == pytest.approx([0.2] * 3 + [0.3], 1e-5)
    assert first_step(hr.optim.SGD(0.1, rates={"w": 0})) == pytest.approx([0] * 3 + [0.1], 1e-5)


def test_a_group_outlives_saving_and_renaming():
    first_step(hr.optim.SGD(0.1, rates={"b": hr.optim.StepDecay(0.3, 1, 0.5)}), g := line())
    hr.edit.rename(g, "b", "offset")
    assert first_step(None, resaved(g)) == pytest.approx([0.1] * 3 + [0.15], 1e-4)


def test_a_changed_group_takes_effect():
    first_step(sgd := hr.optim.SGD(0.1, rates={"b": 0.3}), g := line())
    sgd.rates["b"] = 0.2
    assert first_step(sgd, g) == pytest.approx([0.1] * 3 + [0.2], 1e-4)


def test_accumulated_batches_make_the_step_of_a_large_one():
    small, large = line(), line()
    options = {"shuffle": False, "epochs": 3, "clip_global_norm": 1.0, "weight_decay": 0.1}
    common = {key: options.pop(key) for key in ("shuffle", "epochs")}
    adam = hr.optim.Adam(0.1, accumulation_steps=5, **options)
    fit(small, optimizer=adam, batch_size=2, **common)
    fit(large, optimizer=hr.optim.Adam(0.1, **options), batch_size=10, **common)
    assert flat(small) == pytest.approx(flat(large), abs=1e-6)


def test_a_fit_ends_with_the_moving_average_and_a_single_step_does_not(capsys):
    g, sgd = line(), hr.optim.SGD(0.1, ema_momentum=0.75)
    first, second = (descended([ALL] * count, 0.1)[0] for count in (1, 2))
    for _ in range(2):
        hr.fit_batch(g, POINTS, optimizer=sgd, backend="numpy")
    assert flat(g) == pytest.approx(second, 1e-5)
    fit(g, epochs=0, progress=True)
    assert flat(g) == pytest.approx(first * 0.75 + second * 0.25, 1e-5)
    assert "moving averages" in capsys.readouterr().err


def test_an_embedding_that_moves_by_rows_is_averaged_whole():
    g = hr.Graph()
    table = g.variable("table", np.zeros(2, np.float32))
    loss = hr.sum(hr.take(table, g.placeholder("ids", "int32", [None])))
    sgd = hr.optim.SGD(1, ema_momentum=0.5, ema_from_start=True)
    fit(g, {"ids": [0, 1]}, loss=loss, optimizer=sgd, batch_size=1, shuffle=False)
    assert table.value.tolist() == [-0.75, -0.5]


def everything():
    rates = {"first": hr.optim.CosineRestarts(0.05, 4)}
    return hr.optim.Adam(0.02, rates=rates, accumulation_steps=2, ema_momentum=0.9)


def plateau():
    return hr.listeners.ReduceOnPlateau("loss", factor=0.5, patience=2, min_delta=99)


@pytest.mark.parametrize(("steps", "name"), [(None, "9"), (7, "7")])
def test_a_checkpoint_goes_on_to_the_same_bits(tmp_path, steps, name):
    """After epoch 3, the rate has just fallen, and a gradient waits for the next."""
    saving = hr.listeners.Checkpoint(tmp_path / "{step}.hr", steps=steps)
    fit(g := network(), CLASSES, optimizer=everything(), epochs=6, listeners=[saving, plateau()])
    resumed = hr.load(tmp_path / f"{name}.hr")
    fit(resumed, CLASSES, epochs=6 - resumed.progress.epochs, listeners=[plateau()])
    assert_values(resumed, values(g))


def test_a_failed_step_leaves_the_sums_and_the_averages(backend):
    whole, g, bad = line(), line(), POINTS | {"x": POINTS["x"] * np.nan}
    for graph in (whole, g):
        sgd = hr.optim.SGD(0.1, accumulation_steps=2, ema_momentum=0.5)
        for _ in range(4):
            if graph is g:
                with pytest.raises(hr.RunError):
                    hr.fit_batch(g, bad, optimizer=sgd, backend=backend)
            hr.fit_batch(graph, POINTS, optimizer=sgd, backend=backend)
        fit(graph, epochs=0)
    assert_values(g, values(whole))


def test_a_plateau_lowers_every_rate_down_to_the_least(capsys):
    g, sgd = line(), hr.optim.SGD(0.01, rates={"b": 0.1})
    falling = hr.listeners.ReduceOnPlateau(patience=1, min_delta=99, min_rate=0.005)
    fit(g, optimizer=sgd, validation=POINTS, epochs=2, listeners=[falling], progress=True)
    assert "The learning rate falls to 0.005." in capsys.readouterr().err
    assert first_step(sgd, g) == pytest.approx([0.005] * 3 + [0.01], 1e-3)
    assert sgd.learning_rate == 0.01
    assert first_step(sgd) == pytest.approx([0.01] * 3 + [0.1], 1e-4)
    sgd.learning_rate = 0.02
    assert first_step(sgd, g) == pytest.approx([0.02] * 3 + [0.1], 1e-3)


def test_a_history_and_an_evaluation_are_dicts():
    history = fit(g := line(), optimizer=hr.optim.SGD(), epochs=2)
    assert json.loads(json.dumps(history)) == {"loss": history.loss, "error": history["error"]}
    assert list(json.loads(json.dumps(hr.evaluate(g, POINTS, backend="numpy")))) == ["error"]


def test_the_log_tells_of_a_stop_and_of_the_restored_epoch(capsys):
    stopping = hr.listeners.EarlyStopping("loss", patience=1, min_delta=99)
    options = {"optimizer": hr.optim.SGD(), "epochs": 9}
    fit(line(), listeners=[stopping], **options)
    assert not capsys.readouterr().err
    fit(line(), listeners=[stopping], progress=True, **options)
    *_, stop, best = capsys.readouterr().err.splitlines()
    assert stop == "EarlyStopping stopped the fit after epoch 2 of 9."
    assert best.startswith("The best epoch was 1, with loss") and best.endswith("are restored.")
    fit(line(), listeners=[stop_at(4)], progress=True, **options)
    assert "On stopped the fit in epoch 2 of 9." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rates": {"typo": 0.1}}, "rates: No variable has .* 'typo'"),
        ({"rates": {"w": -1}}, "rate for 'w'"),
        ({"rates": [0.1]}, "is a dict"),
        ({"accumulation_steps": 0}, "an integer from 1"),
        ({"accumulation_steps": 2, "lazy": True}, "Leave out lazy"),
        ({"ema_momentum": 2}, "lie in 0..1"),
        ({"ema_overwrite_every": 2}, "ema_momentum="),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(hr.GraphError, match=message):
        fit(line(), optimizer=hr.optim.SGD(**options))
