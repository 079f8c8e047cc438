"""Threads, memory, cached plans, and letting go of a graph."""

import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import headrace as hr
from comparing import assert_same, floats
from headrace.runtime import plans


@pytest.fixture
def planned(monkeypatch):
    """The plans that have been made, as weak references."""
    made, make_plan = [], plans.make_plan

    def noting(*args):
        plan = make_plan(*args)
        made.append(weakref.ref(plan))
        return plan

    monkeypatch.setattr(plans, "make_plan", noting)
    return made


def peak_bytes(call):
    """The most memory that `call` holds at once."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def dense_graph(weights):
    g = hr.Graph()
    hr.tanh(g.placeholder("x", shape=[None, len(weights)]) @ g.variable("w", weights), name="y")
    return g


@pytest.mark.parametrize("threads", [1, 2])
def test_one_graph_serves_several_threads_at_once(backend, threads):
    weights = floats(64, 96) / 8
    g, start = dense_graph(weights), threading.Barrier(4)
    f = g.function(backend=backend, threads=threads)

    def serve(worker):
        start.wait()
        feeds = [floats(worker * 40 + turn % 3, 64) + turn / 30 for turn in range(30)]
        results = [(f(x), g.run({"x": x}, "y", backend=backend, threads=threads)) for x in feeds]
        for x, pair in zip(feeds, results, strict=True):
            for result in pair:
                assert_same(result, np.tanh(x @ weights))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(4)))


def test_a_run_can_start_another_of_the_same_plan(backend):
    g = hr.Graph()
    n = g.placeholder("n", "int32", [])

    def smaller(n):
        return g.run({"n": n - 1}, "factorial", backend=backend) if n > 1 else 1

    hr.multiply(-n, -hr.numpy_function(smaller, outputs=[("int32", [])])(n), name="factorial")
    assert g.run({n: 5}, "factorial", backend=backend) == 120


def test_new_sizes_need_no_new_plan(backend, planned):
    g = dense_graph(floats(4, 3))
    for batch in (1, 7, 0, 7):
        assert g.run({"x": floats(batch, 4)}, "y", backend=backend).shape == (batch, 3)
    assert len(planned) == 1


def test_the_cache_of_plans_is_bounded(backend, monkeypatch):
    g, alive, prepared = hr.Graph(), weakref.WeakSet(), plans.Prepared
    monkeypatch.setattr(plans, "Prepared", lambda *args: alive.add(x := prepared(*args)) or x)
    x = g.placeholder("x", shape=[])
    for _ in range(plans.MAX_PLANS + 5):
        g.run({x: 1}, hr.identity(x), backend=backend)
    gc.collect()
    assert len(alive) == plans.MAX_PLANS


def test_a_chain_of_unfusable_ops_holds_at_most_three_arrays(backend):
    g, feed = hr.Graph(), floats(50_000, 16)
    y = g.placeholder("x", shape=[None, 16])
    for _ in range(50):
        y = hr.flip(y, axis=0) @ np.eye(16)[::-1]
    f = g.function(backend=backend)
    f(feed[:1])
    assert len(g.explain(backend=backend).steps) == 100
    assert feed.nbytes + peak_bytes(lambda: f(feed)) < 3.5 * feed.nbytes


def test_a_long_loop_needs_no_more_memory_than_a_short_one(backend):
    g = hr.Graph()
    n = g.placeholder("n", "int32", [])
    hr.while_loop(
        lambda i, _: i < n, lambda i, x: (i + 1, hr.flip(x) + 1), (0, g.constant(floats(999)))
    )
    f = g.function(backend=backend)
    f(1000)  # a loop is compiled once it has proved long
    # What other threads allocate meanwhile counts too, so each figure is the least of three.
    short, long = (min(peak_bytes(partial(f, count)) for _ in range(3)) for count in (10, 5000))
    assert long < short + floats(999).nbytes


def test_close_frees_them_though_tensors_and_functions_are_still_held(backend, planned):
    with dense_graph(floats(100, 100)) as g:
        weights, y, f = weakref.ref(g["w"].value.base), g["y"], g.function(backend=backend)
        f(floats(1, 100))
    assert (weights(), planned[0]()) == (None, None)
    for use in (
        lambda: f(floats(1, 100)),
        lambda: g.run({}, y),
        lambda: g["y"],
        lambda: y + 1,
        g.summary,
        g.function,
        g.explain,
    ):
        with pytest.raises(hr.GraphError, match="closed"):
            use()
    g.close()


def test_a_loop_that_pushes_and_pops_does_not_grow(backend):
    g = hr.Graph()
    count = g.placeholder("count", "int32", [])

    def step(i, stack):
        pushed = hr.lists.append(stack, hr.full([1000], i))
        return i + 1, hr.lists.resize(hr.lists.write(pushed, 0, hr.lists.read(pushed, 1)), 1)

    first = hr.lists.unstack(g.constant(np.zeros((1, 1000), "int32")))
    last = hr.lists.stack(hr.while_loop(lambda i, _: i < count, step, (0, first))[1])
    assert (g.run({count: 3}, last, backend=backend) == 2).all()
    assert peak_bytes(lambda: g.run({count: 2000}, last, backend=backend)) < 1_000_000
