"""Listeners, in plain graphs and in loops."""

import io

import numpy as np
import pytest

import headrace as hr


class Log(hr.listeners.Listener):
    def __init__(self):
        self.events = []

    def on_node_start(self, event):
        self.events.append(("start", event.node.name, [x.tolist() for x in event.inputs]))

    def on_node_end(self, event):
        self.events.append(("end", event.node.name, [x.tolist() for x in event.outputs]))


@pytest.fixture
def g():
    g = hr.Graph()
    x = g.placeholder("x", "int32", [None])
    hr.add(hr.negative(x, name="minus"), hr.square(x, name="square"), name="y")
    return g


def test_a_listener_sees_each_node_start_and_end_with_its_values(g, backend):
    log = Log()
    assert g.run({"x": [3]}, "y", listeners=[log], backend=backend).tolist() == [6]
    assert log.events == [
        ("start", "minus", [[3]]),
        ("end", "minus", [[-3]]),
        ("start", "square", [[3], [3]]),
        ("end", "square", [[9]]),
        ("start", "y", [[-3], [9]]),
        ("end", "y", [[6]]),
    ]


def test_a_listener_of_the_graph_sees_every_run_while_it_is_attached(g, backend):
    f, recorder = g.function(backend=backend), hr.listeners.Recorder([g["minus"]])
    f(np.int32([1]))
    g.listeners.append(recorder)
    f(np.int32([2]))
    g.run({"x": [3]}, backend=backend)
    g.listeners.remove(recorder)
    f(np.int32([4]))
    assert recorder["minus"] == [-2, -3]


def test_a_listener_can_stop_the_run(g, backend):
    class Guard(Log):
        def on_node_end(self, event):
            if (event.outputs[0] < 0).any():
                event.stop("It is negative.")

    guard = Guard()
    with pytest.raises(hr.Stopped, match=r"at 'minus'\. It is negative\."):
        g.run({"x": [3]}, listeners=[guard], backend=backend)
    assert [name for _, name, _ in guard.events] == ["minus"]


def test_what_a_listener_keeps_is_its_own(g, backend):
    recorder, feed = hr.listeners.Recorder(g["y"]), np.int32([3])
    g.run({"x": feed}, "y", listeners=[recorder], backend=backend)[:] = 0
    (kept,) = recorder["y"]
    assert (kept.tolist(), kept.flags.writeable) == ([6], False)


def test_the_memory_probe(g, backend):
    probe = hr.listeners.MemoryProbe()
    y = -hr.sum(g["y"])
    g.run({"x": np.zeros(100, np.int32)}, y, listeners=[probe], backend=backend)
    assert (probe.most_tensors, probe.fewest_tensors, probe.peak_bytes) == (3, 2, 1200)


def test_the_tracer_prints_each_node(g, backend):
    file = io.StringIO()
    g.run({"x": range(5)}, listeners=[hr.listeners.Tracer(file)], backend=backend)
    assert [line.split(" (")[0] for line in file.getvalue().splitlines()] == [
        "minus = negative: int32[5] from -4 to 0",
        "square = multiply: int32[5] from 0 to 16",
        "y = add: int32[5] from 0 to 12",
    ]


def test_the_recorder_tells_each_loop_and_iteration(backend):
    def outer(i):
        def inner(j):
            j = hr.cond(j > 0, lambda: hr.abs(j, name="positive"), lambda: j)
            return hr.add(j, 1, name="next")

        counted = hr.while_loop(lambda j: j < i, inner, i * 0, name="inner")
        return hr.add(counted, 1, name="following")

    g = hr.Graph()
    last = hr.while_loop(lambda i: i < 3, outer, g.constant(0), name="outer")
    recorder = hr.listeners.Recorder([g["following"], g["next"], g["positive"]])
    assert g.run({}, last, listeners=[recorder], backend=backend) == 3
    assert recorder[g["following"]] == [1, 2, 3]
    assert recorder.records["next"] == [
        ((("outer", 1), ("inner", 0)), 1),
        ((("outer", 2), ("inner", 0)), 1),
        ((("outer", 2), ("inner", 1)), 2),
    ]
    assert recorder.records["positive"] == [((("outer", 2), ("inner", 1)), 1)]


def test_the_recorder_takes_only_tensors(g):
    with pytest.raises(hr.GraphError, match=r"g\[name\]"):
        hr.listeners.Recorder(["y"])


def test_listeners_see_lists_and_the_state_of_a_loop(backend):
    g, file = hr.Graph(), io.StringIO()
    _, squares = hr.scan(lambda n, x: (n, x * x), 0, g.constant([2, 3]), name="walk")
    g.run({}, squares, listeners=[hr.listeners.Tracer(file)], backend=backend)
    assert "walk[1] list_write = list_write: a list of 2" in file.getvalue()
    assert "walk[1] state = state: int64[] [1]" in file.getvalue()
