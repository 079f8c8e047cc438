"""The kernels in which values decide a size or an order."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import around
from headrace.ops.indexing.row_splits import RowIds
from headrace.ops.operands import apply


def generated(build, dtype, rank):
    """A function that runs without NumPy's kernels, for any sizes."""
    g = hr.Graph()
    outputs = build(g.placeholder("x", dtype, [None] * rank))
    assert not g.explain(fetches=outputs).fallbacks
    return g.function("x", outputs)


@pytest.mark.parametrize(("dtype", "rank"), [("bool", 2), ("float32", 1), ("int64", 3)])
def test_argwhere(dtype, rank):
    run, rng = generated(hr.argwhere, dtype, rank), np.random.default_rng(0)
    choices = np.array([0, 0, -0.0, 256, np.nan if dtype == "float32" else -1]).astype(dtype)
    for length in (0, *around(16)):
        for share in (0, 0.05, 1):
            shape = (3, 2, length)[-rank:]
            x = np.where(rng.random(shape) < share, rng.choice(choices, shape), choices[0])
            np.testing.assert_array_equal(run(x), np.argwhere(x), strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_unique(dtype):
    run, rng = generated(hr.unique, dtype, 1), np.random.default_rng(0)
    for count, kinds in [(0, 1), (1, 1), (50, 3), (1000, 700)]:
        x = rng.choice(rng.integers(-(2**63), 2**63, kinds).astype(dtype), count)
        values, groups, counts = run(x)
        assert values.tolist() == list(dict.fromkeys(x.tolist()))
        np.testing.assert_array_equal(values[groups], x)
        np.testing.assert_array_equal(counts, np.bincount(groups))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_top_k_puts_nan_and_then_the_earlier_of_equals_first(dtype):
    g, rng = hr.Graph(), np.random.default_rng(0)
    outputs = hr.top_k(g.placeholder("x", dtype, [3, None]), g.placeholder("k", "int32", []))
    assert not g.explain(fetches=outputs).fallbacks
    for length in (1, 2, 7, 100, 5000):
        x = rng.choice([0, 1, 2, 200, np.nan if dtype == "float32" else 9], (3, length))
        x[0] = np.sort(x[0])[::-1]
        order = np.argsort(-np.nan_to_num(x, nan=np.inf), kind="stable")
        for k in {0, 1, length // 2, length}:
            values, places = g.run({"x": x.astype(dtype), "k": k}, outputs)
            np.testing.assert_array_equal(places, order[:, :k])
            np.testing.assert_array_equal(values, np.take_along_axis(x, places, 1))


@pytest.mark.parametrize(
    ("dtype", "isa"), [("float32", ""), ("float64", "sse2"), ("int16", "avx2"), ("uint64", "")]
)
def test_sorting_is_stable_in_the_network_and_by_digits(dtype, isa, monkeypatch):
    monkeypatch.setenv("HEADRACE_ISA", isa)
    sort, argsort = generated(hr.sort, dtype, 2), generated(hr.argsort, dtype, 2)
    rng = np.random.default_rng(0)
    for rows, length in [
        (0, 4),
        (2, 0),
        (1, 1),
        (17, 2),
        (9, 33),
        (33, 512),
        (9, 2048),
        (11, 2049),
    ]:
        x = rng.integers(0, 256, (rows, length * np.dtype(dtype).itemsize), "uint8").view(dtype)
        x[:1] = x[:1, :1]  # a row of equals
        x[1:2] = rng.integers(0, 3, length)
        if x.dtype.kind == "f":
            x[2:3] = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1], length)
            x[3:4][np.isnan(x[3:4])] = 1
        order = np.argsort(x, kind="stable")
        np.testing.assert_array_equal(argsort(x), order)
        assert sort(x).tobytes() == np.take_along_axis(x, order, 1).tobytes()


def test_row_ids_check_their_splits():
    run = generated(lambda x: apply(RowIds(), x, x.graph.constant(np.int64(5))), "int32", 1)
    assert run([0, 2, 2, 5]).tolist() == [0, 0, 2, 2, 2]
    for splits in ([1, 5], [0, 4], [0, 2**30, 5], [0, -1, 5], [0]):
        with pytest.raises(hr.RunError, match="row splits"):
            run(splits)
