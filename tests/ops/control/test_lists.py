"""Tensor lists."""

import numpy as np
import pytest

import headrace as hr
from comparing import assert_same, floats
from headrace import lists

ROWS = floats(4, 3)


@pytest.fixture
def g():
    return hr.Graph()


@pytest.fixture
def x(g):
    return g.placeholder("x", "float32", [None, 3])


def test_unstack_read_gather_stack_and_size(g, x, backend):
    rows = lists.unstack(x)
    fetches = [
        lists.read(rows, 2),
        lists.gather(rows, [3, 0, 3]),
        lists.stack(rows),
        lists.size(rows),
    ]
    results = g.run({x: ROWS}, fetches, backend=backend)
    for result, expected in zip(
        results, [ROWS[2], ROWS[[3, 0, 3]], ROWS, np.int32(4)], strict=True
    ):
        assert_same(result, expected)


def test_an_unwritten_element_is_zeros_in_the_shape_of_the_others(g, x, backend):
    rows = lists.scatter(g.tensor_list("float32", 4), [3, 1], x)
    expected = np.stack([np.zeros(3, "f"), ROWS[1], np.zeros(3, "f"), ROWS[0]])
    assert_same(g.run({x: ROWS[:2]}, lists.stack(rows), backend=backend), expected)
    blank = g.tensor_list("int64", 1, element_shape=[2])
    assert_same(g.run({}, lists.read(blank, 0), backend=backend), np.zeros(2, np.int64))


def test_split_and_concat_of_parts_of_any_length(g, x, backend):
    parts = lists.split(x, [1, 0, 3])
    swapped = lists.write(lists.write(parts, 0, lists.read(parts, 2)), 2, lists.read(parts, 0))
    assert_same(g.run({x: ROWS}, lists.concat(swapped), backend=backend), ROWS[[1, 2, 3, 0]])


def test_a_write_leaves_the_old_list_as_it_was(g, x, backend):
    old = lists.unstack(x)
    first, second = lists.write(old, 0, x[1]), lists.write(old, 1, x[0])
    results = g.run({x: ROWS[:2]}, list(map(lists.stack, (first, old, second))), backend=backend)
    for result, order in zip(results, [[1, 1], [0, 1], [0, 0]], strict=True):
        assert_same(result, ROWS[order])


def test_a_loop_leaves_the_list_that_it_started_from(g, x, backend):
    old = lists.unstack(x)
    _, new = hr.while_loop(
        lambda i, _: i < 4,
        lambda i, new: (i + 1, lists.write(new, i, lists.read(old, 3 - i))),
        (0, old),
    )
    results = g.run({x: ROWS}, [lists.stack(new), lists.stack(old)], backend=backend)
    assert_same(results[0], ROWS[::-1])
    assert_same(results[1], ROWS)


def test_growing_appending_and_resizing(g, backend):
    i = g.placeholder("i", "int32", [])
    grown = lists.append(lists.write(g.tensor_list("int32", growing=True), i, 7), 8)
    regrown = lists.resize(lists.resize(grown, i + 1), i + 2)
    results = g.run({i: 2}, [lists.stack(grown), lists.stack(regrown)], backend=backend)
    assert [result.tolist() for result in results] == [[0, 0, 7, 8], [0, 0, 7, 0]]


def test_a_loop_appends_elements_of_growing_size(g, backend):
    n = g.placeholder("n", "int32", [])
    _, ranges = hr.while_loop(
        lambda i, _: i < n,
        lambda i, ranges: (i + 1, lists.append(ranges, hr.arange(i))),
        (0, g.tensor_list("int32")),
    )
    f = g.function(n, lists.concat(ranges), backend=backend)
    for count in (40, 0, 3):
        assert f(count).tolist() == [j for i in range(count) for j in range(i)]


def test_an_empty_list_stacks_to_the_shape_of_its_elements(g, x, backend):
    assert_same(
        g.run({x: floats(0, 3)}, lists.stack(lists.unstack(x)), backend=backend), floats(0, 3)
    )


def test_branches_give_lists_whose_elements_differ_in_rank(g, x, backend):
    p = g.placeholder("p", "bool", [])
    chosen = hr.cond(p, lambda: lists.unstack(x), lambda: lists.unstack(x[0]))
    f = g.function([p, x], lists.stack(chosen), backend=backend)
    assert_same(f(True, ROWS), ROWS)
    assert_same(f(False, ROWS), ROWS[0])


def test_a_list_is_fetched_and_fed_as_a_python_list(g, x, backend):
    rows = lists.write(g.tensor_list("float32", 2), 1, x[0])
    unwritten, written = g.run({x: ROWS}, rows, backend=backend)
    assert unwritten is None
    assert_same(written, ROWS[0])
    assert_same(g.run({rows: list(ROWS)}, lists.stack(rows), backend=backend), ROWS)
    with pytest.raises(hr.FeedError, match="feed it a Python list"):
        g.run({rows: ROWS}, lists.stack(rows), backend=backend)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda rows, x: lists.read(rows, 4), "index 4 is outside a list of 4 elements"),
        (lambda rows, x: lists.read(rows, -1), "index -1 is outside"),
        (lambda rows, x: lists.gather(rows, [0, 9]), "index 9 is outside"),
        (lambda rows, x: lists.write(rows, 4, x[0]), "index 4 is outside"),
        (lambda rows, x: lists.scatter(rows, [-2], x[:1]), "index -2 is outside"),
        (lambda rows, x: lists.stack(lists.write(rows, 0, x[0, 1:])), r"shapes \[2\] and \[3\]"),
        (lambda rows, x: lists.split(x, [1, 2]), r"cannot split 4 rows into parts of \[1, 2\]"),
        (lambda rows, x: lists.read(x.graph.tensor_list(size=1), 0), "was never written"),
    ],
)
def test_bad_indices_and_shapes_fail_in_the_run(g, x, backend, build, message):
    fetch = build(lists.unstack(x), x)
    with pytest.raises(hr.RunError, match=f"^Node '.*{message}"):
        g.run({x: ROWS}, fetch, backend=backend)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: g.tensor_list() + x, "Use hr.lists.read or hr.lists.stack"),
        (lambda g, x: lists.read(x, 0), "Make one with g.tensor_list"),
        (lambda g, x: lists.stack([x, x]), "join tensors with hr.stack"),
        (lambda g, x: lists.write(g.tensor_list("int32", 1), 0, x), "one dtype"),
        (lambda g, x: lists.write(g.tensor_list(size=1, element_shape=[2]), 0, x[0]), "not fit"),
        (lambda g, x: g.tensor_list(size=-1), "cannot be negative"),
    ],
)
def test_mistakes_fail_on_their_line(g, x, mistake, message):
    with pytest.raises(hr.GraphError, match=message):
        mistake(g, x)
