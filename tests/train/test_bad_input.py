"""A fit that cannot go on says why, and leaves the weights of a whole step."""

import signal
import threading

import numpy as np
import pytest

import headrace as hr
from train.models import CLASSES, POINTS, On, X, assert_values, fit, line, network, stop_at, values

BAD_DATA = [
    ({"x": X}, "no column 'label'"),
    ({"x": X, "label": [0, 1]}, "'x' has 10, 'label' has 2"),
    ({"x": X[:0], "label": []}, "no rows"),
    ({"x": X, "label": [0] * 9 + [3]}, r"'label' has 3 in row 9, .* 0\.\.2"),
    ({"x": X, "label": [0] * 9 + [-1]}, "'label' has -1 in row 9"),
    ({"x": X, "label": [0] * 9 + [0.5]}, "'label'"),
    ({"x": X, "label": ["cat"] * 10}, "'label'"),
    ({"x": X[:, :2], "label": [0] * 10}, r"'x' must be float32\[\?, 3\]"),
    ([], "no (rows|batches)"),
    (X, "dict of arrays"),
]


@pytest.mark.parametrize("role", ["data", "validation"])
@pytest.mark.parametrize(("data", "message"), BAD_DATA)
def test_bad_data_changes_nothing(data, message, role):
    g = network()
    before = values(g)
    with pytest.raises(hr.Error, match=message):
        fit(g, **{"data": CLASSES, role: data}, optimizer=hr.optim.SGD(), shuffle=False)
    assert_values(g, before)


@pytest.mark.parametrize(("batch", "message"), [*BAD_DATA[:2], ({"x": X, "label": [3] * 10}, "3")])
def test_a_stream_fails_at_its_batch(batch, message, backend):
    g, expected = network(), network()
    fit(expected, [CLASSES] * 2, optimizer=hr.optim.Adam(), backend=backend)
    with pytest.raises(hr.Error, match=f"(?i)batch 2.*{message}"):
        fit(g, [CLASSES, CLASSES, batch], optimizer=hr.optim.Adam(), backend=backend)
    assert_values(g, values(expected))


def test_an_iterator_serves_for_one_epoch_only():
    g = line()
    with pytest.raises(hr.DataError, match="once"):
        fit(g, iter([POINTS]), optimizer=hr.optim.SGD(), epochs=2)
    assert not g["w"].value.any()
    assert fit(g, iter([POINTS]), optimizer=hr.optim.SGD()).epochs == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": None}, "no optimiser"),
        ({"optimizer": "adam"}, r"such as hr\.optim\.Adam\(\)"),
        ({"epochs": 1.5}, "epochs must be an integer"),
        ({"batch_size": 0}, "batch_size must be a positive integer"),
        ({"l2": -1}, "l2 must be a number from 0"),
        ({"variables": "nothing*"}, "No variable has the name"),
        ({"loss": "y"}, "depends on no variable"),
        ({"loss": []}, "no loss to fit"),
        ({"listeners": [print]}, "is not a listener"),
        ({"listeners": print}, "is not a listener"),
        ({"validation": 0.2}, r"hr\.data\.split\(data, 0\.2\)"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(hr.Error, match=message):
        fit(line(), **{"optimizer": hr.optim.SGD()} | options)


def test_a_loss_that_is_not_finite_keeps_the_last_good_state(backend):
    g, expected = network(), network()
    options = {"shuffle": False, "backend": backend}
    fit(expected, CLASSES, optimizer=hr.optim.Adam(), **options, listeners=[stop_at(2)])
    spoilt = CLASSES | {"x": np.where(np.arange(10)[:, None] == 9, np.nan, X)}
    with pytest.raises(hr.RunError, match=r"Step 3 .*the loss is nan"):
        fit(g, spoilt, optimizer=hr.optim.Adam(), **options)
    assert_values(g, values(expected))
    for each in (g, expected):
        fit(each, CLASSES, **options)
    assert_values(g, values(expected))


def test_a_gradient_that_is_not_finite_names_its_variable(backend):
    g = line()
    loss = g["error"] + hr.sqrt(g["b"])
    with pytest.raises(hr.RunError, match=r"Step 1 .*the gradient of 'b' is not finite"):
        fit(g, loss=loss, optimizer=hr.optim.SGD(), backend=backend)
    assert not g["w"].value.any()


def test_a_gradient_whose_square_overflows_spoils_nothing(backend):
    g, unscaled = line(), {name: x * 1e12 for name, x in POINTS.items()}
    with pytest.raises(hr.RunError, match=r"Step 1 .*the gradient of 'w' overflows"):
        fit(g, unscaled, optimizer=hr.optim.Adam(), backend=backend)
    assert not g["w"].value.any()
    fit(g, unscaled, optimizer=hr.optim.Adam(0.5, clip_norm=1), batch_size=10)
    np.testing.assert_allclose(abs(g["w"].value), 0.5, rtol=1e-3)


def test_a_mapped_column_is_needed_even_where_its_input_has_a_default():
    g = line()
    hr.edit.set_default(g, share := g.placeholder("share", "float32", []), 1.0)
    with pytest.raises(hr.FeedError, match="no column 'weigth'"):
        fit(g, loss=g["error"] * share, optimizer=hr.optim.SGD(), columns={"weigth": share})


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_amid_the_updates_leaves_a_whole_step():
    class Impatient(hr.listeners.Listener):
        def on_node_end(self, event):
            if event.node.kind == "assign" and g.progress.steps == 1:
                signal.raise_signal(signal.SIGINT)

    g, expected, handler = network(), network(), signal.getsignal(signal.SIGINT)
    fit(expected, CLASSES, optimizer=hr.optim.Adam(), listeners=[stop_at(2)])
    with pytest.raises(KeyboardInterrupt):
        fit(g, CLASSES, optimizer=hr.optim.Adam(), listeners=[Impatient()])
    assert signal.getsignal(signal.SIGINT) is handler
    assert_values(g, values(expected))
    for each in (g, expected):
        fit(each, CLASSES)
    assert_values(g, values(expected))


@pytest.mark.parametrize("culprit", ["data", "listener"])
def test_an_exception_reaches_the_caller_and_leaves_no_thread(culprit):
    def batches():
        yield from [POINTS] * (2 if culprit == "data" else 100)
        raise LookupError("data")

    def fail(event):
        if event.step == 3:
            raise LookupError("listener")

    before = threading.enumerate()
    with pytest.raises(LookupError, match=culprit):
        fit(line(), batches(), optimizer=hr.optim.SGD(), listeners=[On(fail)])
    assert threading.enumerate() == before
