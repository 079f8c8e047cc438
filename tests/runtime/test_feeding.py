"""What is accepted as a feed, and what is said of the rest."""

import numpy as np
import pytest

import headrace as hr
from comparing import assert_same, floats

TABLE = floats(3, 4)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "feed",
    [
        pytest.param(np.repeat(TABLE, 2, axis=1)[:, ::2], id="strided"),
        pytest.param(TABLE[::-1].copy()[::-1], id="reversed"),
        pytest.param(np.asfortranarray(TABLE), id="by columns"),
        pytest.param(np.broadcast_to(TABLE[0], (3, 4)), id="broadcast"),
        pytest.param(np.frombuffer(TABLE.tobytes(), "f").reshape(3, 4), id="read-only"),
        pytest.param(unaligned(TABLE), id="unaligned"),
        pytest.param(TABLE.astype(">f4"), id="big-endian"),
        pytest.param(TABLE.astype("float64"), id="float64"),
        pytest.param(np.arange(12).reshape(3, 4), id="integers"),
        pytest.param(TABLE.tolist(), id="lists"),
    ],
)
def test_feeds_in_any_layout_work_and_are_never_written(backend, feed):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 4])
    y = hr.tanh(x + 1) @ TABLE.T
    before = np.array(feed, "f")
    expected = np.tanh(before + 1) @ TABLE.T
    f = g.function(backend=backend)
    f(TABLE)  # the next call of the same dtype and shape takes the short way
    assert_same(f(feed), expected)
    assert_same(g.run({x: feed}, y, backend=backend), expected)
    assert_same(np.array(feed, "f"), before)


def test_the_state_of_a_loop_does_not_write_its_feed(backend):
    g = hr.Graph()
    x, feed = g.placeholder("x", "float32", [3]), np.ones(3, "f")
    doubled = hr.while_loop(lambda x: x[0] < 5, lambda x: x * 2, x)
    assert g.run({x: feed}, doubled, backend=backend).tolist() == [8, 8, 8]
    assert feed.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("dtype", "feed", "expected"),
    [
        ("uint8", np.array([0, 255]), [0, 255]),
        ("int64", np.array([7], ">u2"), [7]),
        ("uint64", [2**64 - 1], [2**64 - 1]),
        ("int32", [], []),
        ("int32", np.array([True]), [1]),
        ("string", ["é", b"\xff"], [b"\xc3\xa9", b"\xff"]),
        ("string", np.array(["ab", "c"]), [b"ab", b"c"]),
        ("string", np.array([b"ab"]), [b"ab"]),
        ("string", np.array(["ab"], np.dtypes.StringDType()), [b"ab"]),
    ],
)
def test_feeds_that_fit_are_converted(backend, dtype, feed, expected):
    g = hr.Graph()
    x = g.placeholder("x", dtype, [None])
    result = g.run({x: feed}, x, backend=backend)
    assert (result.dtype, result.tolist()) == (x.dtype, expected)


@pytest.mark.parametrize(
    ("dtype", "feed", "message"),
    [
        ("float32", np.zeros(2), r"has the shape \[2\]. Add a batch axis"),
        ("float32", np.zeros((1, 3)), r"has the shape \[1, 3\]\.$"),
        ("float32", [[1], [2, 3]], "got list: its rows must have equal lengths"),
        ("float32", [["a", "b"]], "string values do not convert to float32"),
        ("float32", np.zeros((1, 2), complex), "got complex128"),
        ("float32", None, "got NoneType"),
        ("int32", np.array([[1, 0.5]]), "got float64: 0.5 is not a whole number"),
        ("int32", [[1, np.inf]], "inf is not a whole number"),
        ("int64", [[1, 2.0**63]], "9223372036854775808 does not fit int64"),
        ("int32", [[1, 2**31]], "2147483648 does not fit int32"),
        ("uint8", np.array([[1, -1]]), "-1 does not fit uint8"),
        ("bool", [[0, 1]], "integer values do not convert to bool"),
        ("string", [["a", 1]], "1 is neither str nor bytes"),
    ],
)
def test_a_wrong_feed_names_the_tensor_what_was_expected_and_what_came(
    backend, dtype, feed, message
):
    g = hr.Graph()
    x = g.placeholder("pairs", dtype, ["n", 2])
    with pytest.raises(hr.FeedError, match=rf"'pairs' must be {dtype}\[n, 2\], but .*{message}"):
        g.run({x: feed}, x, backend=backend)


def test_missing_placeholders_are_listed_with_the_fetch_that_needs_them(backend):
    g = hr.Graph()
    a, b, c = (g.placeholder(name, "int32", [2]) for name in "abc")
    fetches = [hr.add(a, b, name="first"), hr.add(b, c, name="second")]
    listed = r"'a' \(int32\[2\]\), for 'first'; 'c' \(int32\[2\]\), for 'second'"
    with pytest.raises(hr.FeedError, match=listed):
        g.run({b: [1, 2]}, fetches, backend=backend)


def test_sizes_of_one_name_must_be_fed_equal(backend):
    g = hr.Graph()
    total = g.placeholder("a", shape=["batch"]) + g.placeholder("b", shape=["batch"])
    with pytest.raises(
        hr.FeedError, match="'batch' is 2 in the feed for 'a', but 1 in that for 'b'"
    ):
        g.run({"a": [1, 2], "b": [1]}, total, backend=backend)


def test_one_graph_takes_feeds_of_several_ranks(backend):
    g = hr.Graph()
    total = hr.sum(g.placeholder("x") * 2)
    assert [g.run({"x": x}, total, backend=backend) for x in (1, [1, 2], [[3], [4]])] == [2, 6, 14]


def test_a_feed_declared_empty_still_has_its_other_sizes(backend):
    g = hr.Graph()
    totals = hr.sum(g.placeholder("x", shape=[None, 0]), 1)
    assert g.run({"x": floats(3, 0)}, totals, backend=backend).tolist() == [0, 0, 0]


def test_strict_demands_exactly_the_declared_inputs(backend):
    g = hr.Graph()
    x, _ = g.placeholder("x"), g.placeholder("unused")
    y, one = hr.negative(x, name="y"), np.ones((), "f")
    assert g.run({"x": one, "unused": 0}, y, strict=True, backend=backend) == -1
    problems = "'unused' must be fed; 'y' must not be fed.*; 'x' must be float32, not float64"
    with pytest.raises(hr.FeedError, match=problems):
        g.run({x: np.ones(()), y: one}, y, strict=True, backend=backend)


def test_feeds_that_are_no_dict_of_arrays():
    g = hr.Graph()
    x = g.placeholder("x")
    with pytest.raises(hr.FeedError, match=r"Feeds are a dict, such as \{'x': \.\.\.\}"):
        g.run(np.zeros(2), x)
    with pytest.raises(hr.FeedError, match="'x' is fed twice"):
        g.run({"x": 1, x: 2}, x)
    with pytest.raises(hr.FeedError, match="must be an array, not a tensor"):
        g.run({x: x}, x)


def test_whole_floats_feed_an_integer_tensor(backend):
    g = hr.Graph()
    x = g.placeholder("x", "int32", [None, 2])
    function = g.function([x], doubled := x * 2, backend=backend)
    for feed in (np.int32([[1, -2]]), np.float32([[1, -2]]), [[1.0, -2.0]]):
        for result in (g.run({x: feed}, doubled, backend=backend), function(feed)):
            np.testing.assert_array_equal(result, np.int32([[2, -4]]), strict=True)


def test_a_masked_element_is_missing(backend):
    g, cells = hr.Graph(), np.ma.masked_equal([1, -9999], -9999)
    x, n = g.placeholder("x", "float32", [None]), g.placeholder("n", "int64", [None])
    doubled = g.function([x], x * 2, backend=backend)
    np.testing.assert_array_equal(doubled(np.float32([1, 2])), [2, 4])
    for given in (cells, cells.astype("float32")):
        np.testing.assert_array_equal(doubled(given), [2, np.nan])
    with pytest.raises(hr.FeedError, match="a cell is masked"):
        g.run({n: cells}, n + 1, backend=backend)
