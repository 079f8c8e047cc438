"""`hr.while_loop` and `hr.scan`, and how an endless loop is ended."""

import os
import signal
import threading

import numpy as np
import pytest

import headrace as hr
from comparing import assert_same, floats


@pytest.fixture
def g():
    return hr.Graph()


@pytest.fixture
def n(g):
    return g.placeholder("n", "int32", [])


def test_a_loop_with_a_branch(g, n, backend):
    def collatz(n, steps):
        return hr.cond(hr.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), steps + 1

    _, steps = hr.while_loop(lambda n, _: n > 1, collatz, (n, 0))
    f = g.function(n, steps, backend=backend)
    assert [f(start) for start in (1, 6, 27)] == [0, 8, 111]


def test_the_state_is_replaced_all_at_once(g, n, backend):
    first = [g.constant(np.full(20, value)) for value in (1, 2, 3)]
    last = hr.while_loop(lambda i, *_: i < n, lambda i, a, b, c: (i + 1, b, a, a + c), (0, *first))
    for count, expected in enumerate([[1, 2, 3], [2, 1, 4], [1, 2, 6], [2, 1, 7]]):
        assert [x[-1] for x in g.run({n: count}, last[1:], backend=backend)] == expected


def test_a_loop_may_start_from_plain_numbers_and_arrays_beside_a_tensor(g, n, backend):
    state = hr.while_loop(
        lambda s: s["left"] > 0,
        lambda s: {"left": s["left"] - 1, "powers": s["powers"] * np.float32([2, 3])},
        {"left": n, "powers": np.ones(2, "f")},
    )
    assert g.run({n: 3}, state["powers"], backend=backend).tolist() == [8, 27]


def test_the_state_may_grow_and_shrink(g, n, backend):
    _, grown, shrunk = hr.while_loop(
        lambda i, *_: i < n,
        lambda i, grown, shrunk: (i + 1, hr.concat([grown, shrunk]), shrunk[1:]),
        (0, np.zeros(0, np.int32), g.constant([1, 2, 3])),
    )
    assert (grown.shape, shrunk.shape) == ((None,), (None,))
    f = g.function(n, [grown, shrunk], backend=backend)
    assert [x.tolist() for x in f(4)] == [[1, 2, 3, 2, 3, 3], []]
    assert [x.tolist() for x in f(0)] == [[], [1, 2, 3]]


def test_the_state_may_change_its_rank(g, n, backend):
    _, x = hr.while_loop(lambda i, _: i < n, lambda i, x: (i + 1, hr.stack([x, x + 1])), (0, n))
    assert g.run({n: 2}, x, backend=backend).tolist() == [[2, 3], [3, 4]]


def test_the_body_does_not_run_once_the_test_fails(g, n, backend):
    table = g.constant([2, 3, 5])
    _, total = hr.while_loop(
        lambda i, _: i > 0, lambda i, t: (i - 1, t + hr.take(table, i - 1) + table[n - 1]), (n, 0)
    )
    assert [g.run({n: count}, total, backend=backend) for count in (3, -9)] == [25, 0]


def test_a_host_op_runs_once_in_each_iteration(g, n, backend):
    seen = []
    noted = hr.numpy_function(lambda i: seen.append(int(i)) or i, outputs=[("int32", [])])
    last = hr.while_loop(lambda i: noted(-i) < 0, lambda i: noted(i) - 1, n)
    assert g.run({n: 2}, last, backend=backend) == 0
    assert seen == [-2, 2, -1, 1, 0]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 6])
def test_scan_of_a_recurrent_cell(g, backend, reverse, length):
    def step(xp, state, x):
        state = xp.tanh(x @ floats(3, 5) + state @ floats(5, 5))
        return state, state * 2

    xs, first = (
        g.placeholder("xs", shape=[None, "batch", 3]),
        g.placeholder("h", shape=["batch", 5]),
    )
    fetches = hr.scan(lambda state, x: step(hr, state, x), first, xs, reverse=reverse)
    feed, state, ys = floats(length, 2, 3), floats(2, 5), np.zeros((length, 2, 5), "f")
    results = g.run({xs: feed, first: state}, fetches, backend=backend)
    for t in range(length)[:: -1 if reverse else 1]:
        state, ys[t] = step(np, state, feed[t])
    assert_same(results[0], state)
    assert_same(results[1], ys)


def test_scan_over_several_sequences(g, backend):
    a, b = (g.placeholder(name, "int32", [None]) for name in "ab")
    total, ys = hr.scan(lambda s, x: (s + x[0] * x[1], {"s": s, "less": x[0] < x[1]}), 0, (a, b))
    f = g.function(outputs=[total, ys["s"], ys["less"]], backend=backend)
    assert [x.tolist() for x in f([1, 5], [3, 4])] == [23, [0, 3], [True, False]]
    with pytest.raises(hr.RunError, match="equally long: 2 3"):
        f([1, 2], [1, 2, 3])


def test_scan_without_state_or_without_results(g, backend):
    x = g.placeholder("x", "int32", [None])
    _, squares = hr.scan(lambda _, x: (None, x * x), None, x)
    total, nothing = hr.scan(lambda total, x: (total + x, None), 0, x)
    assert nothing is None
    results = g.run({x: [2, 3]}, [squares, total], backend=backend)
    assert [result.tolist() for result in results] == [[4, 9], 5]


def test_a_tensor_inside_a_loop_is_not_fed_or_fetched(g, n, backend):
    hr.while_loop(lambda i: i < 3, lambda i: hr.add(i, 1, name="next"), n, name="count")
    remedy = r"inside the loop 'count'.* outputs \('count'\).*hr\.listeners\.Recorder"
    with pytest.raises(hr.GraphError, match=f"Cannot fetch 'next'.*{remedy}"):
        g.run({n: 0}, "next", backend=backend)
    with pytest.raises(hr.GraphError, match="Cannot feed 'next'"):
        g.run({n: 0, "next": 3}, "count", backend=backend)
    values = g.run({n: 0}, hr.ALL, backend=backend)
    assert values["count"] == 3 and "next" not in values


def test_one_result_of_a_loop_can_be_fed(g, n, backend):
    a, b = hr.while_loop(lambda a, _: a < 3, lambda a, b: (a + 1, b + a), (n, 0))
    assert g.run({n: 0, a: 100}, a + b, backend=backend) == 103


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda n: hr.while_loop(lambda i: i, lambda i: i - 1, n), "must give one boolean"),
        (lambda n: hr.while_loop(lambda i: i < 3, lambda i: i.astype("f"), n), "loop's state is"),
        (lambda n: hr.while_loop(lambda i, j: i < j, lambda i, j: i, (n, n)), "nested alike"),
        (lambda n: hr.while_loop(lambda i: i < 3, lambda i: (i, i), n), "nested alike"),
        (lambda n: hr.while_loop(lambda i: i < 3, lambda i: None, n), "nested alike"),
        (lambda n: hr.while_loop(lambda i: i < 3, lambda i: i + n, 0), "Make one with g.constant"),
        (lambda n: hr.scan(lambda s, x: s + x, n, n[None]), r"must give \(state, y\)"),
        (lambda n: hr.scan(lambda s, x: (s, x), n, n), "needs a first axis"),
    ],
)
def test_mistakes_fail_on_their_line_and_leave_no_body_behind(g, n, mistake, message):
    with pytest.raises(hr.GraphError, match=message):
        mistake(n)
    assert all(node.block.parent is None for node in g.nodes)


@pytest.fixture
def halving(g, n):
    """Ends for a positive n, and never for a negative one."""
    return hr.while_loop(lambda n: hr.not_equal(n, 0), lambda n: n // 2, n)


def test_a_timeout_ends_an_endless_loop(g, n, halving, backend):
    with pytest.raises(hr.Timeout, match=r"0\.05 s"):
        g.run({n: -1}, halving, timeout=0.05, backend=backend)
    with pytest.raises(TimeoutError):
        g.function(backend=backend, timeout=0.05)(-1)
    assert g.run({n: 100}, halving, backend=backend) == 0


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_ends_an_endless_loop(g, n, halving, backend):
    f = g.function(backend=backend)
    f(1)
    ctrl_c = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            ctrl_c.start()
            f(-1)
    finally:
        ctrl_c.cancel()
    assert f(100) == 0


def test_a_first_state_of_plain_numbers_joins_the_graph_of_the_test(backend):
    g = hr.Graph()
    n = g.placeholder("n", "int32", [])
    _, power = hr.while_loop(lambda i, _: i < n, lambda i, x: (i + 1, x * 2), (0, 1.0))
    assert g.run({n: 5}, power, backend=backend) == 32
    assert len(g.outputs) == 2
