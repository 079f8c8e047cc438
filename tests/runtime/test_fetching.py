"""What a run computes, for which feeds and fetches, and whose the results are."""

import asyncio

import numpy as np
import pytest

import headrace as hr
from comparing import assert_same, floats


@pytest.fixture
def g():
    """sum = exp(a) + b, and product = left * right of its two halves."""
    g = hr.Graph()
    a, b = (g.placeholder(name, "float32", [None]) for name in "ab")
    left, right = hr.split(hr.add(hr.exp(a, name="exp"), b, name="sum"), 2, name="halves")
    hr.multiply(left, right, name="product")
    return g


A, B = floats(4), floats(4)[::-1]
SUM = np.exp(A) + B
PRODUCT = SUM[:2] * SUM[2:]


def test_the_form_of_the_result_follows_that_of_the_fetches(g, backend):
    feeds = {"a": A, g["b"]: B}
    outputs = g.run(feeds, backend=backend)
    assert list(outputs) == ["product"]
    assert_same(outputs["product"], PRODUCT)
    assert_same(g.run(feeds, "sum", backend=backend), SUM)
    total, right = g.run(feeds, [g["sum"], "halves:1"], backend=backend)
    assert_same(total, SUM)
    assert_same(right, SUM[2:])
    assert g.run(feeds, [], backend=backend) == []


def test_only_the_needed_placeholders_are_required(g, backend):
    assert_same(g.run({"a": A}, "exp", backend=backend), np.exp(A))
    assert_same(g.run({"sum": SUM}, "product", backend=backend), PRODUCT)


def test_a_feed_that_is_not_needed_is_ignored(g, backend):
    assert_same(g.run({"a": A, "b": floats(9)}, "exp", backend=backend), np.exp(A))


def test_one_output_of_several_can_be_fed(g, backend):
    product = g.run({"a": A, "b": B, "halves:0": [10, 0]}, "product", backend=backend)
    assert_same(product, SUM[2:] * np.float32([10, 0]))
    assert g.run({"halves:0": [2], "halves:1": [3, 4]}, "product", backend=backend).tolist() == [
        6,
        8,
    ]


def test_constants_and_variables_can_be_fed(backend):
    g = hr.Graph()
    scale, weights = g.constant(2.0), g.variable("w", np.eye(2, dtype="f"))
    y = g.constant([[1.0, 2.0]]) @ weights * scale
    assert g.run({}, y, backend=backend).tolist() == [[2, 4]]
    assert g.run({scale: 3}, y, backend=backend).tolist() == [[3, 6]]
    assert g.run({weights: np.ones((2, 2))}, y, backend=backend).tolist() == [[6, 6]]
    assert weights.value.tolist() == [[1, 0], [0, 1]]


def test_a_fed_shape_overrides_what_was_inferred_from_it(backend):
    g = hr.Graph()
    sizes = g.constant([2, 3])
    table = hr.reshape(g.constant(floats(6)), sizes)
    assert_same(g.run({sizes: [3, 2]}, table, backend=backend), floats(6).reshape(3, 2))


def test_only_what_the_fetches_need_is_run(backend):
    g, calls = hr.Graph(), []
    x = g.placeholder("x", shape=[])
    noted = hr.numpy_function(lambda x, tag: calls.append(tag) or x)
    first, _ = noted(x, tag="first"), noted(x, tag="unneeded")
    second = noted(first, tag="second")
    g.run({x: 1}, [second, first], backend=backend)
    g.run({first: 1}, second, backend=backend)
    assert calls == ["first", "second", "second"]


def test_all_tensors_in_one_call(g, backend):
    values = g.run({"a": A, "b": B}, hr.ALL, backend=backend)
    assert list(values) == ["a", "b", "exp", "sum", "halves:0", "halves:1", "product"]
    expected = [A, B, np.exp(A), SUM, SUM[:2], SUM[2:], PRODUCT]
    for value, want in zip(values.values(), expected, strict=True):
        assert_same(value, want)


def test_results_share_memory_with_nothing(backend):
    g = hr.Graph()
    x, w = g.placeholder("x", shape=[2, 2]), g.variable("w", floats(2, 2))
    y = x + w
    fetches = [x, hr.identity(x), x[0], w, w.T, g.constant(1.0), y, y, hr.reshape(y, [4]), y * 1]
    feed = floats(2, 2)
    first = g.run({x: feed}, fetches, backend=backend)
    kept = [result.copy() for result in first]
    second = g.run({x: feed + 1}, fetches, backend=backend)
    arrays = [*first, *second]
    for i, result in enumerate(arrays):
        assert result.flags.writeable and result.flags.c_contiguous
        assert not any(np.shares_memory(result, other) for other in [feed, w.value, *arrays[:i]])
    for result, copy in zip(first, kept, strict=True):
        assert_same(result, copy)
    assert_same(first[0], feed)


def test_a_scalar_is_a_0d_array(backend):
    g = hr.Graph()
    x = g.placeholder("x", "int64", [])
    assert_same(g.run({x: 4}, x * x, backend=backend), np.array(16))


def test_the_training_flag(backend):
    g = hr.Graph()
    y = hr.where(g.training, 1, 2)
    assert [g.run({}, y, training=flag, backend=backend) for flag in (True, False)] == [1, 2]


def test_nodes_added_after_a_run_take_part_in_the_next(g, backend):
    g.run({"a": A, "b": B}, backend=backend)
    hr.negative(g["product"], name="later")
    assert_same(g.run({"a": A, "b": B}, backend=backend)["later"], -PRODUCT)


def test_function(g, backend):
    f = g.function(backend=backend)
    first = f(A, B)
    assert_same(f(A, A), (np.exp(A) + A).reshape(2, 2).prod(0))
    assert_same(f([0, 0], [1, 2]), np.float32([6]))
    assert_same(first, PRODUCT)
    (left,) = g.function("sum", ["halves:0"], backend=backend)(SUM)
    assert_same(left, SUM[:2])


def test_a_function_checks_each_call(g, backend):
    f = g.function(backend=backend)
    f(A, B)
    with pytest.raises(hr.FeedError, match="takes 'a', 'b', but was given 1 value"):
        f(A)
    with pytest.raises(hr.FeedError, match=r"'b' must be float32\[\?\]"):
        f(A, B[None])
    with pytest.raises(hr.ShapeError, match="cannot split a size of 3"):
        f(A[:3], B[:3])
    assert_same(f(A, B), PRODUCT)


def test_run_async_leaves_the_event_loop_free(backend):
    async def main():
        loop = asyncio.get_running_loop()

        def via_the_loop(x):
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, x + 1), loop).result(30)

        g = hr.Graph()
        y = hr.numpy_function(via_the_loop)(g.placeholder("x"))
        return await asyncio.gather(*(g.run_async({"x": x}, y, backend=backend) for x in (1, 2)))

    assert asyncio.run(main()) == [2, 3]


def test_a_graph_thousands_deep(backend):
    g = hr.Graph()
    y = x = g.placeholder("x", "int32", [None])
    for _ in range(2500):
        y = 3 - hr.identity(y)
    assert g.run({x: [1, 2]}, y, backend=backend).tolist() == [1, 2]
    assert g.infer({x: [7]})[y] == (7,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fetches": "halves"}, "Fetch one of 'halves:0', 'halves:1'"),
        ({"fetches": 3}, "Expected a tensor or its name, not int"),
        ({"fetches": {"y": "sum"}}, "not a dict"),
        ({"fetches": hr.Graph().constant(1)}, "belongs to another graph"),
        ({"backend": "cuda"}, "Choose 'native' or 'numpy'"),
        ({"threads": 0}, "threads must be a positive integer"),
        ({"timeout": "1"}, "timeout must be a number of seconds"),
        ({"timeout": float("nan")}, "timeout must be a number of seconds"),
        ({"listeners": [print]}, "is not a listener"),
    ],
)
def test_bad_arguments(g, backend, options, message):
    with pytest.raises(hr.GraphError, match=message):
        g.run({"a": A, "b": B}, **{"backend": backend, **options})
