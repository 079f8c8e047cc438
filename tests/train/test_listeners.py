import csv

import numpy as np
import pytest

import headrace as hr
from train.models import POINTS, On, X, assert_values, fit, line, stop_at, values

# A fit passes these on its way, so the held-out loss falls and then rises.
HALFWAY = {"x": X, "y": POINTS["y"] / 2}


def slowly(g, **options):
    return fit(g, optimizer=hr.optim.SGD(0.03), validation=HALFWAY, **options)


def test_the_order_of_events():
    seen = []

    class Diary(hr.listeners.Listener):
        pass

    for moment in ("start", "step", "validation", "epoch", "end"):
        setattr(Diary, f"on_{moment}", lambda _, e, m=moment: seen.append((m, e.epoch, e.step)))
    slowly(line(), epochs=2, batch_size=10, validate_every=2, listeners=[Diary()])
    first, second = [("step", 1, 1), ("epoch", 1, 1)], ["step", "validation", "epoch", "end"]
    assert seen == [("start", 0, 0), *first, *((moment, 2, 2) for moment in second)]


def test_tensors_have_their_values_from_before_the_update(backend):
    g, seen, after = line(), [], []
    asking = On(lambda event: (seen.append(event.values["w"]), after.append(values(g)["w"])))
    asking.tensors = ["w"]
    fit(g, optimizer=hr.optim.SGD(), listeners=[asking], backend=backend)
    np.testing.assert_array_equal(seen, [np.zeros(3), *after[:-1]])
    assert after[0].all()


def test_a_listener_stops_the_fit():
    g = line()
    assert slowly(g, epochs=5, listeners=[stop_at(4)]).epochs == [1, 2]
    assert g.progress == (4, 1)


def test_early_stopping_restores_the_best_weights(backend, tmp_path):
    g, best = line(), line()
    stopping = hr.listeners.EarlyStopping(patience=2)
    saving = hr.listeners.Checkpoint(tmp_path / "best.hr", monitor="validation_loss")
    history = slowly(g, epochs=50, listeners=[stopping, saving], backend=backend)
    assert 1 < stopping.best_epoch == np.argmin(history.validation_loss) + 1
    assert history.epochs[-1] == stopping.best_epoch + 2
    slowly(best, epochs=stopping.best_epoch, backend=backend)
    assert_values(g, values(best))
    assert_values(hr.load(tmp_path / "best.hr"), values(best))


@pytest.mark.parametrize(
    ("metric", "maximize", "choose"),
    [("r2", None, np.argmax), ("mae", None, np.argmin), ("r2", False, np.argmin)],
)
def test_a_metric_says_which_way_is_better(metric, maximize, choose):
    stopping = hr.listeners.EarlyStopping("validation_mine", patience=9, maximize=maximize)
    history = slowly(line(), epochs=9, metrics={"mine": metric}, listeners=[stopping])
    assert stopping.best_epoch == choose(history["validation_mine"]) + 1


@pytest.mark.parametrize("kind", [hr.listeners.Checkpoint, hr.listeners.CsvLog])
def test_a_path_that_cannot_be_written_costs_no_training(kind, tmp_path):
    g = line()
    (tmp_path / "file").touch()
    with pytest.raises(hr.FormatError, match=r"Cannot save .*run\.hr"):
        slowly(g, listeners=[kind(tmp_path / "file" / "run.hr")])
    assert not g["w"].value.any()


def test_monitoring_a_score_that_is_not_there():
    with pytest.raises(hr.GraphError, match=r"no score 'validation_loss'.*Is there a validation"):
        fit(line(), optimizer=hr.optim.SGD(), listeners=[hr.listeners.EarlyStopping()])


def test_a_log_has_each_epoch_once_after_resuming(tmp_path):
    log = hr.listeners.CsvLog(tmp_path / "log.csv")
    first = slowly(
        line(), epochs=3, listeners=[log, hr.listeners.Checkpoint(tmp_path / "{epoch}.hr")]
    )
    second = fit(hr.load(tmp_path / "2.hr"), epochs=2, listeners=[log])
    with open(tmp_path / "log.csv") as file:
        rows = list(csv.DictReader(file))
    assert [(row["epoch"], row["step"]) for row in rows] == [
        (f"{n}", f"{3 * n}") for n in (1, 2, 3, 4)
    ]
    assert [float(row["loss"]) for row in rows] == first.loss[:2] + second.loss
    assert [bool(row["validation_loss"]) for row in rows] == [True, True, False, False]
