"""Waiting, timeouts and cancelling. The clock of the timeouts is a fake."""

import asyncio
import ctypes
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import headrace as hr
from comparing import floats
from headrace.backends.cpu import executable
from headrace.backends.cpu.llvm.target import current_target
from headrace.concurrency import deadlines
from headrace.runtime import plans

PATIENCE = 120  # seconds, after which a test that hangs fails


@pytest.fixture
def ticking(monkeypatch):
    """Each look at the clock takes a second."""
    monkeypatch.setattr(deadlines, "time", SimpleNamespace(monotonic=itertools.count().__next__))


class Gate:
    """Holds up the thread that passes it."""

    def __init__(self):
        self.reached, self.opened, self.passes = threading.Event(), threading.Event(), 0

    def __call__(self, value=None):
        self.passes += 1
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return value

    @contextmanager
    def holding(self, call):
        with ThreadPoolExecutor(2) as pool:
            held = pool.submit(call)
            try:
                assert self.reached.wait(PATIENCE)
                yield pool
            finally:
                self.opened.set()
            held.result()


def test_planning_holds_up_only_those_who_want_that_plan(backend, monkeypatch, ticking):
    g, gate, make_plan = hr.Graph(), Gate(), plans.make_plan
    x = g.placeholder("x", shape=[])
    warm, cold, slow = x + g.variable("one", 1.0), x + 2, x + 3
    g.run({x: 1}, warm, backend=backend)

    def gated(request, *args):
        return make_plan(gate(request) if request.fetches[0] is slow else request, *args)

    monkeypatch.setattr(plans, "make_plan", gated)
    with gate.holding(lambda: g.run({x: 1}, slow, backend=backend)) as pool:
        second = pool.submit(g.run, {x: 2}, slow, backend=backend)
        assert [g.run({x: 1}, y, backend=backend) for y in (warm, cold)] == [2, 3]
        with pytest.raises(hr.Timeout):
            g.run({x: 1}, slow, backend=backend, timeout=3)
    assert (second.result(), gate.passes) == (5, 1)


def test_a_timeout_counts_the_wait_for_variables(backend, ticking):
    g, gate = hr.Graph(), Gate()
    count, x = g.variable("count", 0), g.placeholder("x", "int32", [])
    slow = hr.assign_add(count, hr.numpy_function(gate, outputs=[("int32", [])])(x))
    with gate.holding(lambda: g.run({x: 1}, slow, backend=backend)):
        for fetch in (count + x, hr.assign_add(count, x)):
            with pytest.raises(hr.Timeout):
                g.run({x: 10}, fetch, backend=backend, timeout=9)
    assert g.run({x: 1}, count + x, backend=backend) == 2


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("in_loop", [False, True])
def test_a_long_kernel_runs_in_slices(monkeypatch, threads, in_loop):
    g, feed = hr.Graph(), floats(1200, 1200)
    x = g.placeholder("x", shape=[None, None])
    y = (
        hr.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y @ x), (0, x))[1]
        if in_loop
        else x @ x
    )
    whole = g.run({x: feed}, y, threads=threads)
    monkeypatch.setattr(executable, "LONGEST_SLICE", 10**6)
    np.testing.assert_array_equal(g.run({x: feed}, y, threads=threads, timeout=1e6), whole)
    monkeypatch.setattr(deadlines, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    with pytest.raises(hr.Timeout):  # far more looks at the clock than the plan has steps
        g.run({x: feed}, y, threads=threads, timeout=12)
    np.testing.assert_array_equal(g.run({x: feed}, y, threads=threads), whole)


@pytest.mark.parametrize("timeout", [1, 2, 3])
def test_a_stopped_run_leaves_no_variable_half_written(monkeypatch, ticking, timeout):
    g = hr.Graph()
    w = g.variable("w", np.zeros(3_000_000))

    def step(i):
        hr.assign(w, w + hr.cos(w * 0) + hr.sin(w * 0))
        return i + 1

    forever = hr.while_loop(lambda i: i >= 0, step, g.constant(0))
    monkeypatch.setattr(executable, "LONGEST_SLICE", 10**6)
    with pytest.raises(hr.Timeout):
        g.run({}, forever, timeout=timeout)
    assert w.value.min() == w.value.max()


def test_each_call_of_a_function_has_the_whole_timeout(backend, ticking):
    g = hr.Graph()
    hr.negative(g.placeholder("x", shape=[]))
    f = g.function(backend=backend, timeout=10)
    assert [f(np.float32(1)[...]) for _ in range(30)] == [-1] * 30


def test_cancelling_ends_the_run(backend):
    g, begun = hr.Graph(), threading.Event()
    start = hr.numpy_function(lambda x: begun.set() or x, outputs=[("int64", [])])
    first = start(g.placeholder("x", "int64", []))
    forever = hr.while_loop(lambda i: i >= 0, lambda i: i + 1, first)
    ended, run = [], g.session.run

    def noting(*args):
        try:
            run(*args)
        except hr.Error as error:
            ended.append(type(error))

    async def main():
        task = asyncio.create_task(
            g.run_async({"x": 0}, forever, backend=backend, timeout=PATIENCE)
        )
        await asyncio.to_thread(begun.wait, PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    g.session.run = noting
    asyncio.run(main())  # it joins the executor's threads
    assert ended == [hr.Stopped]


def test_a_timeout_counts_the_wait_for_a_thread(ticking):
    g, gate = hr.Graph(), Gate()
    tick = hr.assign_add(count := g.variable("count", 0), 1)

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        busy = loop.run_in_executor(None, gate)
        try:
            with pytest.raises(hr.Timeout):
                await g.run_async({}, tick, backend="numpy", timeout=2)
        finally:
            gate.opened.set()
        await busy

    asyncio.run(main())
    assert count.value == 0


@pytest.mark.parametrize("fault", ["index", "rows", "shape", "branch", "factorisation"])
def test_a_failed_run_makes_the_assignments_before_the_fault_and_no_others(backend, fault):
    g = hr.Graph()
    a, b, table = (g.variable(name, np.zeros(4, "float32")) for name in "abc")
    x, other = g.placeholder("x", shape=[4]), g.placeholder("other", shape=[None])
    index = g.placeholder("index", "int32", [1])
    first = hr.assign_add(a, x)
    with g.control_dependencies([first]):
        failing = {
            "index": lambda: hr.take(x, index),
            "rows": lambda: hr.scatter_add(table, index, [1.0]),
            "shape": lambda: hr.reshape(other, [2, 2]),
            "branch": lambda: hr.cond(index[0] > 0, lambda: hr.take(x, index), lambda: x[:1]),
            "factorisation": lambda: hr.linalg.inv(hr.reshape(x, [2, 2])),
        }[fault]()
    with g.control_dependencies([failing]):
        last = hr.assign_add(b, x)
    with pytest.raises(hr.Error):
        g.run({x: [1] * 4, other: [1] * 3, index: [9]}, [failing, last], backend=backend)
    assert (a.value.tolist(), b.value.tolist()) == ([1] * 4, [0] * 4)


def test_ctrl_c_is_seen_within_a_kernel(monkeypatch):
    g, slices = hr.Graph(), []
    x = g.placeholder("x", shape=[None, None])
    f, feed = g.function([x], x @ x, threads=1), floats(3000, 3000)
    f(feed[:4, :4])
    pool = executable.pool_for(current_target())
    drive = pool.drive

    def interrupted(address):
        position = drive(address)
        slices.append(ctypes.c_int64.from_address(address + 8 * executable.NEXT_TASK).value)
        if slices[-1]:
            raise KeyboardInterrupt  # as Python does, once generated code returns to it
        return position

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pool, "drive", interrupted)
        f(feed)
    np.testing.assert_allclose(f(feed[:4, :4]), feed[:4, :4] @ feed[:4, :4], rtol=1e-5)
