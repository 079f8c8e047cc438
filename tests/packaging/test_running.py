"""A compiled package, called from Python beside the graph that it came from."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from headrace.backends.cpu.llvm.target import runnable_cpus

STATELESS = ("y", "rows", "pairs", "negated", "fixed")


def test_it_says_what_it_takes_and_gives(busy):
    assert busy.report.checked == f"the same bits as the graph, on {busy.module.cpu}"
    assert list(busy.module.inputs) == ["x", "ids", busy.odd]
    assert list(busy.module.outputs) == list(busy.graph.outputs)
    x = busy.module.inputs["x"]
    assert (x.dtype, x.shape, repr(x)) == (np.float32, (None, 8), "float32[batch, 8]")


@pytest.mark.parametrize(("batch", "steps"), [(1, 1), (700, 40), (0, 2), (0, 0), (2, 5)])
def test_any_sizes_give_the_graph_s_results(busy, batch, steps):
    rng = np.random.default_rng(batch)
    feeds = {"x": rng.normal(size=(8, batch)).T, "ids": rng.integers(5, size=(batch, 4))}
    feeds |= {busy.odd: steps, "unread": 1.0}
    expected = hr.edit.copy(busy.graph).run(feeds, backend="numpy")
    for threads in (1, 3):
        actual = busy.module.run(feeds, threads=threads)
        np.testing.assert_allclose(actual["y"], expected["y"], atol=1e-5, strict=True)
        for name in (*STATELESS[1:], busy.odd):
            np.testing.assert_array_equal(actual[name], expected[name], strict=True)


def test_results_belong_to_the_caller(busy):
    feeds = busy.feeds | {"x": np.ones((700, 8), np.float32), "ids": np.zeros((700, 2), np.int32)}
    first = busy.module.run(feeds)
    kept = {name: x.copy() for name, x in first.items()}
    for x in busy.module.run(feeds).values():
        x[...] = 0
    np.testing.assert_equal(first, kept)
    np.testing.assert_equal(busy.module.run(feeds)["fixed"], [1, 2, 3])


def test_threads_share_its_variables_and_draw_anew(busy):
    before = busy.module.run(busy.feeds)["calls"]
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda n: busy.module.run(busy.feeds | {busy.odd: n}), range(1, 61)))
    assert sorted(x["calls"] - before for x in runs) == list(range(1, 61))
    assert [x[busy.odd][-1, 0, 0] for x in runs] == [2.0**n for n in range(60)]
    assert len({x["noise"].tobytes() for x in runs}) == 60
    assert busy.graph["calls"].value == 10


@pytest.mark.parametrize(
    "change",
    [
        {"x": np.ones(8)},
        {"x": np.ones((2, 9), np.float32)},
        {"x": np.ones((3, 8), np.float32)},
        {"x": "text"},
        {"x": [[1], [2, 3]]},
        {"ids": np.full((2, 2), 0.5)},
        {"ids": np.full((2, 2), 2**40)},
        {"ids": np.ma.masked_all((2, 2), np.int32)},
        {"ids": np.array([[0, 1, 2, 3], [4, 0, 7, -9]], np.int32)},
        {"ids": None},
    ],
)
def test_bad_feeds_get_the_graph_s_errors(busy, change):
    feeds = {key: value for key, value in (busy.feeds | change).items() if value is not None}
    with pytest.raises(hr.Error) as expected:
        hr.edit.copy(busy.graph).run(feeds)
    with pytest.raises(getattr(busy.module, expected.type.__name__)) as actual:
        busy.module.run(feeds)
    assert str(actual.value) == str(expected.value)
    assert busy.module.run(busy.feeds)["y"].shape == (2, 300)


def test_other_mistakes(busy):
    run, errors = busy.module.run, busy.module
    with pytest.raises(errors.UnknownNameError, match=r"named 'idz'\. The nearest names are 'ids'"):
        run(busy.feeds | {"idz": 1})
    with pytest.raises(errors.FeedError, match="Feeds are a dict"):
        run(np.ones(3))
    with pytest.raises(errors.GraphError, match="threads must be a positive integer"):
        run(busy.feeds, threads=0)
    with pytest.raises(errors.ShapeError) as error:
        run(busy.feeds | {"x": np.ones((1, 8)), "ids": [[1, 2, 3]]})
    name = str(hr.Error(busy.odd.replace("\n", "\\n")))
    assert str(error.value).startswith(f"Node '{name}2' (reshape): it cannot take int32[1, 3], ")


def test_an_endless_loop_can_be_stopped(tmp_path, imported, interruptible):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None])
    g.outputs = {"y": hr.while_loop(lambda x: hr.sum(x) > 1, lambda x: x / 2, x)}
    hr.compile(g, tmp_path / "halving", shapes={x: [2]}, cpu=runnable_cpus()[0])
    package, endless = imported(tmp_path / "halving"), {"x": [np.inf, 1]}
    with pytest.raises(package.Timeout, match=r"its timeout of 0\.01 s"):
        package.run(endless, timeout=0.01)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
        package.run(endless)
    np.testing.assert_equal(package.run({"x": [8, 4]})["y"], [0.5, 0.25])
    with pytest.raises(package.FeedError, match=r"must be float32\[2\], but has the shape \[3\]"):
        package.run({"x": np.ones(3, np.float32)})


def test_sizes_that_decide_a_rank_each_get_a_plan(tmp_path, imported):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [3, None])
    either = hr.cond(hr.equal(hr.shape(x)[1], 1), lambda: hr.squeeze(x, 1), lambda: x)
    g.outputs = {"y": hr.reshape(hr.sum(either, axis=-1), [-1])}
    assert not hr.compile(g, tmp_path / "squeezing", cpu=runnable_cpus()[0]).assumed
    package = imported(tmp_path / "squeezing")
    for width, expected in [(5, [5, 5, 5]), (1, [3]), (2, [2, 2, 2])]:
        np.testing.assert_equal(package.run({"x": np.ones((3, width))})["y"], expected)


def test_what_a_graph_leaves_to_numpy_for_speed_is_done_without(tmp_path, imported):
    g, x = hr.Graph(), np.random.default_rng(0).permutation(5000).astype(np.int32)
    g.outputs = {"y": hr.top_k(g.placeholder("x", "int32", [5000]), 4500)[0]}
    hr.compile(g, tmp_path / "sorting", cpu=runnable_cpus()[0])
    np.testing.assert_equal(imported(tmp_path / "sorting").run({"x": x})["y"], range(4999, 499, -1))
