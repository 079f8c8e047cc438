"""A fit that is broken off, saved or edited goes on as an unbroken one."""

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import resaved
from train.models import CLASSES, POINTS, assert_values, fit, line, network, stop_at, values


def adam():
    return hr.optim.Adam(hr.optim.WarmUp(hr.optim.StepDecay(0.1, 2, 0.8), 2), clip_norm=1.0)


@pytest.mark.parametrize("step", [3, 7])
def test_a_checkpoint_ends_with_the_same_weights(step, backend, tmp_path):
    unbroken = network()
    saving = hr.listeners.Checkpoint(tmp_path / "new" / "{step}.hr", steps=step)
    fit(unbroken, CLASSES, optimizer=adam(), epochs=3, l2=0.01, listeners=[saving], backend=backend)
    g = hr.load(tmp_path / "new" / f"{step}.hr")
    assert g.progress == (step, step // 3)
    fit(g, CLASSES, epochs=3 - g.progress.epochs, backend=backend)
    assert_values(g, values(unbroken))


@pytest.mark.parametrize("data", [CLASSES, [CLASSES] * 3], ids=["arrays", "stream"])
def test_a_stopped_fit_goes_on_in_mid_epoch(data):
    unbroken, g = network(), network()
    fit(unbroken, data, optimizer=adam(), epochs=2, seed=5)
    fit(g, data, optimizer=adam(), epochs=2, seed=5, listeners=[stop_at(4)])
    assert g.progress == (4, 1)
    fit(g, data)
    assert_values(g, values(unbroken))


def test_a_file_keeps_the_defaults_with_or_without_the_state(tmp_path):
    data, g = {"input": POINTS["x"], "y": POINTS["y"]}, line()
    options = {"columns": {"input": "x"}, "l1": 0.1}
    fit(g, data, optimizer=adam(), **options)
    g.save(tmp_path / "bare.hr", optimizer_state=False)
    loaded = [hr.load(tmp_path / "bare.hr"), resaved(g, optimizer_state=False)]
    fit(g, data, optimizer=adam(), **options)
    for other in loaded:
        assert other.progress == (0, 0)
        fit(other, data)
        assert_values(other, values(g))


def test_edits_between_fits_keep_the_state_of_the_other_variables():
    plain, edited = line(), line()
    for g in (plain, edited):
        fit(g, optimizer=adam())
    hr.edit.freeze(edited, "b")
    hr.edit.rename(edited, "w", "slopes")
    fit(plain, variables="w")
    fit(edited)
    np.testing.assert_array_equal(edited["slopes"].value, plain["w"].value)
    hr.edit.unfreeze(edited, "b")
    for g in (plain, edited):
        fit(g)
    assert_values(edited, {"slopes": plain["w"].value, "b": plain["b"].value})


def test_a_variable_that_joins_late_takes_a_first_step_of_its_own():
    g, optimizer = line(), hr.optim.Adam(0.01)
    fit(g, optimizer=optimizer, variables="w", epochs=3)
    fit(g, optimizer=optimizer, batch_size=10)
    assert abs(g["b"].value) == pytest.approx(0.01, rel=1e-3)
