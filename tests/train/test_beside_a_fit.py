"""Other threads see a graph as it is between two steps of a fit."""

import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from headrace.concurrency.locks import Lock
from headrace.ops.state.storage import VariableStorage
from headrace.train.step.build import TrainStep

ROWS = {"x": np.ones((3, 4), "float32")}


def twins():
    """Each step of SGD(1) lowers every element of both variables by 1."""
    g = hr.Graph()
    x = g.placeholder("x", shape=[None, 4])
    a, b = (g.variable(name, np.zeros(4, "float32")) for name in "ab")
    g.outputs = {"first": x * a, "second": x * b}
    g.losses = {"total": hr.sum(x * a + x * b)}
    return g


def fit(g, backend, **options):
    return hr.fit(g, ROWS, batch_size=1, progress=False, backend=backend, **options)


def reloaded(g, path):
    g.save(path)
    return hr.load(path)


def from_memory(g, _):
    g.save(file := io.BytesIO())
    return hr.load(io.BytesIO(file.getvalue()))


DUPLICATES = {
    "save": from_memory,
    "pickle": lambda g, _: pickle.loads(pickle.dumps(g)),
    "copy": lambda g, _: hr.edit.copy(g),
    "export": lambda g, folder: reloaded(g, folder / "m.onnx"),
}


def during(monkeypatch, owner, method, work, look):
    """What `look` gives, if it starts in another thread right after `work` first calls a method."""
    real, looks, held_up = getattr(owner, method), [], threading.Event()
    is_blocked, worker = Lock._is_blocked, threading.get_ident()

    def noting(lock):
        if blocked := is_blocked(lock):
            held_up.set()
        return blocked

    def interrupted(*args):
        result = real(*args)
        if not looks and threading.get_ident() == worker:
            looks.append(pool.submit(look))
            looks[0].add_done_callback(lambda _: held_up.set())
            assert held_up.wait(120)
        return result

    monkeypatch.setattr(Lock, "_is_blocked", noting)
    monkeypatch.setattr(owner, method, interrupted)
    with ThreadPoolExecutor(1) as pool:
        work()
    return looks[0].result()


def levels(g, backend="numpy"):
    return [float(x[0, 0]) for x in g.run(ROWS, backend=backend).values()]


@pytest.mark.parametrize("kind", DUPLICATES)
def test_a_duplicate_has_the_weights_and_progress_of_one_step(backend, kind, monkeypatch, tmp_path):
    g = twins()
    seen = during(
        monkeypatch,
        *((VariableStorage, "replace") if backend == "numpy" else (TrainStep, "run")),
        lambda: fit(g, backend, optimizer=hr.optim.SGD(1.0)),
        lambda: DUPLICATES[kind](g, tmp_path),
    )
    assert levels(seen) == [-1, -1]
    assert levels(g) == [-3, -3]
    if kind != "export":
        assert seen.progress == (1, 0)
        fit(seen, backend)  # the rest of the epoch
        assert (levels(seen), seen.progress, levels(g)) == ([-3, -3], (3, 1), [-3, -3])


def test_a_run_never_sees_half_a_step_of_numpy(backend, monkeypatch):
    g = twins()
    first, second = during(
        monkeypatch,
        VariableStorage,
        "replace",
        lambda: fit(g, "numpy", optimizer=hr.optim.SGD(1.0)),
        lambda: levels(g, backend),
    )
    assert first == second


def test_a_numpy_run_keeps_the_values_that_it_began_with(backend):
    g = twins()

    class Fitting(hr.listeners.Listener):
        def on_node_end(self, event):
            if event.node.name == "a":
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(fit, g, backend, optimizer=hr.optim.SGD(1.0)).result()

    assert not any(x.any() for x in g.run(ROWS, listeners=[Fitting()]).values())
    assert levels(g) == [-3, -3]


def test_a_copy_shares_no_memory_that_a_later_step_writes(backend):
    g = twins()
    fit(g, backend, optimizer=hr.optim.SGD(1.0))
    duplicate = hr.edit.copy(g)
    fit(g, backend)
    assert (levels(duplicate), levels(g)) == ([-3, -3], [-6, -6])
