"""Analyzers against NumPy and plain counting, on data in several parts."""

import collections
from statistics import mean as exact_mean, pvariance

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_equal

import headrace as hr
from headrace import prep
from prep.fitting import Total, fitted, result

NAN, INF = float("nan"), float("inf")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(3, 2, (500, 3))
KEYS = RANDOM.choice(["a", "b", "c"], 500)
REFERENCES = {
    prep.size: lambda x, axis: np.ones_like(x).sum(axis),
    prep.sum: np.sum,
    prep.min: np.min,
    prep.max: np.max,
    prep.mean: np.mean,
    prep.var: np.var,
}


def in_parts(rows, **columns):
    """Each part gets a summary of its own, so these are merged."""
    cells = {name: x.tolist() if getattr(x, "ndim", 1) > 1 else x for name, x in columns.items()}
    arrays = {
        name: pa.array(x, pa.list_(pa.float64(), 3) if np.ndim(x) > 1 else None)
        for name, x in cells.items()
    }
    return pa.Table.from_batches(pa.table(arrays).to_batches(rows))


def statistics(features, data):
    return prep.analyze(features, data).run({}, backend="numpy")


def test_statistics_of_all_elements_of_each_and_by_key():
    def features(row):
        x, found = row["x"], {}
        for f in REFERENCES:
            found[f"{f.__name__} all"], found[f"{f.__name__} each"] = f(x), f(x, False)
            found["keys"], found[f"{f.__name__} all by key"] = f(x, key=row["key"])
            _, found[f"{f.__name__} each by key"] = f(x, False, key=row["key"])
        return found

    found = statistics(features, in_parts(70, x=X, key=KEYS))
    assert found["keys"].tolist() == [b"a", b"b", b"c"]
    for f, reference in REFERENCES.items():
        for name, axis in (("all", None), ("each", 0)):
            by_key = [reference(X[key == KEYS], axis) for key in "abc"]
            assert_allclose(found[f"{f.__name__} {name}"], reference(X, axis), rtol=1e-12)
            assert_allclose(found[f"{f.__name__} {name} by key"], by_key, rtol=1e-12)


def test_nan_and_infinity_are_left_out_where_they_would_poison():
    def features(row):
        return {f.__name__: f(row["x"]) for f in REFERENCES} | {"q": prep.quantiles(row["x"], 2)}

    found = statistics(features, in_parts(1, x=[NAN, 1, INF, 3, NAN]))
    assert_equal(
        found, {"size": 5, "sum": NAN, "min": 1, "max": INF, "mean": 2, "var": 1, "q": [[3]]}
    )


def test_moments_are_stable_far_from_zero():
    x = 1e9 + RANDOM.random(1000)
    found = statistics(lambda row: {"var": prep.var(row["x"])}, in_parts(99, x=x))
    assert_allclose(found["var"], np.var(x - 1e9), rtol=1e-6)
    assert result(prep.mean, x=np.full(100_000, 0.1, np.float32)) == np.float32(0.1)


def test_a_sum_widens_and_never_wraps():
    assert result(prep.sum, x=np.full(3, 2**31 - 1, np.int32)) == 3 * (2**31 - 1)
    with pytest.raises(hr.DataError, match="sum does not fit int64"):
        fitted(prep.sum, x=np.full(3, 2**62))


def test_covariance_and_principal_axes():
    x = X @ RANDOM.normal(size=(3, 3))

    def features(row):
        return {"c": prep.covariance(row["x"], "float64"), "p": prep.pca(row["x"], 2, "float64")}

    found = statistics(features, in_parts(70, x=np.vstack([x, [1, NAN, 1]])))
    assert_allclose(found["c"], np.cov(x.T, bias=True), rtol=1e-12)
    axes = np.linalg.svd(x - x.mean(0), full_matrices=False).Vh[:2]
    assert_allclose(np.abs(axes @ found["p"]), np.eye(2), atol=1e-10)


def test_quantiles_are_exact_on_small_data():
    weights = RANDOM.integers(0, 4, 500)

    def features(row):
        x = row["x"]
        return {
            "all": prep.quantiles(x, 7),
            "each": prep.quantiles(x, 7, reduce_instance_dims=False),
            "weighted": prep.quantiles(x, 7, weights=row["w"]),
            "by key": prep.quantiles(x, 7, key=row["key"])[1],
        }

    def exact(x):
        return np.sort(x, None)[np.arange(1, 7) * x.size // 7].astype(np.float32)

    expected = {
        "all": [exact(X)],
        "each": list(map(exact, X.T)),
        "weighted": [exact(X.repeat(weights, 0))],
        "by key": [[exact(X[key == KEYS])] for key in "abc"],
    }
    found = statistics(features, in_parts(70, x=X, w=weights, key=KEYS))
    assert_equal(found, {name: np.array(x) for name, x in expected.items()})


@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_quantiles_of_large_data_keep_their_rank_error_and_repeat(order):
    x = order(np.random.default_rng(1).lognormal(size=300_000).astype(np.float32))
    first, second = (
        statistics(lambda row: {"y": prep.quantiles(row["x"], 50, 1e-3)}, in_parts(9000, x=x))["y"]
        for _ in range(2)
    )
    ranks = np.searchsorted(np.sort(x), first[0]) / len(x)
    assert_allclose(ranks, np.arange(1, 50) / 50, atol=1e-3)
    assert_equal(first, second)


def test_histograms():
    x = [0.0, 1, NAN, 2.5, 3, 4]
    counts, boundaries = result(lambda x: prep.histogram(x, 3), x=x)
    assert (counts.tolist(), boundaries.tolist()) == ([2, 3], [[0, 2, 4]])
    counts, _ = result(prep.histogram, x=[-1, 0.05, 0.3, 7])
    assert counts.tolist() == [2, 0, 0, 1, 0, 0, 0, 0, 0, 1]
    counts, values = result(lambda x: prep.histogram(x, categorical=True), x=["b", "a", None, "b"])
    assert (counts.tolist(), values.tolist()) == ([1, 2], [b"a", b"b"])


@pytest.mark.parametrize("kind", [str, int])
def test_a_vocabulary_goes_by_count_and_then_by_text(kind):
    tokens = [kind(n) for n in RANDOM.zipf(1.5, 2000) % 300 - 20]
    counts = collections.Counter(tokens)
    ranked = sorted(counts, key=lambda token: (counts[token], str(token)), reverse=True)

    def features(row):
        return {
            "all": prep.vocabulary(row["x"]),
            "top": prep.vocabulary(row["x"], top_k=60),
            "frequent": prep.vocabulary(row["x"], frequency_threshold=3),
            "reserved": prep.vocabulary(row["x"], top_k=3, reserved_tokens=[kind(999), ranked[1]]),
        }

    found = statistics(features, in_parts(300, x=tokens))
    assert {name: list(map(kind, x.astype(str))) for name, x in found.items()} == {
        "all": ranked,
        "top": ranked[:60],
        "frequent": [token for token in ranked if counts[token] >= 3],
        "reserved": [kind(999), ranked[1], ranked[0], ranked[2]],
    }


def test_a_vocabulary_by_weight():
    def weighted(x, w):
        return prep.vocabulary(x, weights=w, frequency_threshold=1)

    assert result(weighted, x=list("aabc"), w=[0.5, 0.5, 3, 0.9]).tolist() == [b"b", b"a"]


def test_statistics_of_ragged_and_sparse_columns():
    lists = [[1.0, 2.0], [], None, [6.0]]
    assert result(prep.mean, x=lists) == 3
    assert result(lambda x: prep.sum(x, False), x=lists).tolist() == [7, 2]
    vectors = [
        {"size": 4, "indices": i, "values": x} for i, x in (([0, 2], [1.0, 5.0]), ([2], [7.0]))
    ]
    assert result(lambda x: prep.mean(x, False), x=vectors).tolist() == [1, 0, 6, 0]
    assert_equal(result(lambda x: prep.max(x, False), x=vectors), [1, NAN, 7, NAN])


def test_an_analyzer_of_ones_own_runs_whole_and_by_key():
    def features(row):
        return {"all": Total()(row["x"]), "by key": Total()(row["x"], key=row["key"])[1]}

    found = statistics(features, in_parts(70, x=X, key=KEYS))
    assert_allclose(found["all"], X.sum())
    assert_allclose(found["by key"], [X[key == KEYS].sum() for key in "abc"])


def test_a_result_unlike_its_declaration_is_refused():
    class Pair(Total):
        def outputs(self, x):
            return [("float64", [2])]

    with pytest.raises(hr.GraphError, match=r"must give float64\[2\]"):
        fitted(Pair(), x=[1.0])


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (prep.mean, ["a"], "values are needed"),
        (prep.vocabulary, [0.5], "values are needed"),
        (prep.covariance, [0.5], "must be a matrix"),
        (lambda x: prep.quantiles(x, 0), [0.5], "num_buckets must be"),
        (lambda x: prep.quantiles(x, 2, weights=x), [-1.0], "cannot be negative"),
        (lambda x: prep.pca(x, 3), [[1.0, 2.0]], "only 2 columns"),
        (prep.mean, [], "no rows"),
    ],
)
def test_what_cannot_be_analysed_is_refused(function, x, message):
    with pytest.raises(hr.Error, match=message):
        fitted(function, x=x)


@pytest.mark.parametrize("first", [[NAN], [INF], []])
@pytest.mark.parametrize("value", [0.1, 1e9 + 0.3, -1e-200])
def test_a_constant_column_has_its_own_mean_and_no_variance(first, value):
    x = np.array(first + [value] * 999)
    mean, variance = result(lambda x: (prep.mean(x), prep.var(x)), x=x)
    assert (mean, variance) == (value, 0)


@pytest.mark.parametrize(
    "x", [[NAN, 1e200, 1e200], [INF, 1e160, 1.0000000001e160], [1e153] + [0] * 999]
)
def test_moments_of_huge_values_are_finite_where_they_can_be(x):
    finite = [value for value in x if np.isfinite(value)]
    found = result(lambda x: (prep.mean(x), prep.var(x)), x=np.array(x))
    assert_allclose(found, [exact_mean(finite), pvariance(finite)], rtol=1e-9)


def test_moments_keep_their_digits_behind_an_outlier_and_overflow_to_infinity():
    x = np.append(1e7, 1e9 + RANDOM.normal(size=5000))
    assert_allclose(result(prep.var, x=x), np.var(x), rtol=1e-12)
    assert result(prep.var, x=np.array([1e200, -3e200, 7e199])) == INF
