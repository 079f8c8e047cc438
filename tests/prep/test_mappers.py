"""Mappers against their formulas, and their inverses."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import special

import headrace as hr
from headrace import prep
from prep.fitting import fitted, result, rows

NAN = float("nan")
X = np.random.default_rng(0).normal(5, 3, (40, 2))
KEYS = np.array(["a", "b"] * 20)


@pytest.mark.parametrize("axis", [None, 0])
def test_scalers(axis):
    each = axis == 0
    assert_allclose(
        result(lambda x: prep.scale_to_z_score(x, each), x=X), (X - X.mean(axis)) / X.std(axis)
    )
    scaled = result(lambda x: prep.scale_by_min_max(x, -1, 3, each), x=X)
    assert scaled.dtype == np.float32
    assert_allclose(scaled, (X - X.min(axis)) / np.ptp(X, axis) * 4 - 1, rtol=1e-6)


def test_a_constant_column_has_no_spread_to_divide_by():
    assert result(prep.scale_to_z_score, {"x": [0.1, 2.1]}, x=[0.1] * 7).tolist() == [0, 2]
    assert_allclose(result(prep.scale_to_0_1, x=[2.0, 2.0]), special.expit([2, 2]))
    assert result(lambda x: prep.bucketize(x, 4), x=[2.0, 2.0]).tolist() == [3, 3]


def test_scalers_by_key_leave_an_unseen_key_unscaled():
    x, own = X[:, 0], X[KEYS == "b", 0]
    given = {"x": [1.0, 1.0, 1.0], "key": ["b", "new", None]}
    z = result(prep.scale_to_z_score_per_key, given, x=x, key=KEYS)
    assert_allclose(z, [(1 - own.mean()) / own.std(), 1, 1])
    u = result(prep.scale_to_0_1_per_key, given, x=x, key=KEYS)
    assert_allclose(u, [(1 - own.min()) / np.ptp(own), *special.expit([1, 1])], rtol=1e-6)


def test_scale_to_gaussian_undoes_long_tails():
    z = special.ndtri((np.arange(20_000) + 0.5) / 20_000)
    x = 7 + 2 * z * np.exp(np.where(z < 0, 0.1, 0.25) * z * z / 2)
    assert_allclose(result(prep.scale_to_gaussian, x=x), z, atol=0.02)
    even = np.arange(50.0)
    assert_allclose(result(prep.scale_to_gaussian, x=even), (even - even.mean()) / even.std())


def test_buckets():
    x = [0.0, 1, 1.5, 2, 9, NAN]
    assert result(lambda x: prep.apply_buckets(x, [[1, 2]]), x=x).tolist() == [0, 1, 1, 2, 2, 2]
    shares = result(lambda x: prep.apply_buckets_with_interpolation(x, [[1, 2, 4]]), x=x)
    assert shares.tolist() == [0, 0, 0.25, 0.5, 1, 0.5]
    ranks = X.argsort(0).argsort(0)
    assert_equal(result(lambda x: prep.bucketize(x, 4, elementwise=True), x=X), ranks // 10)


def test_unknown_tokens_and_hashes():
    # The buckets are those in the documentation of tf.strings.to_hash_bucket_fast and _strong.
    x = ["Hello", "TensorFlow", "2.x"]
    assert result(lambda x: prep.hash_strings(x, 3), x=x).tolist() == [0, 2, 2]
    assert result(lambda x: prep.hash_strings(x, 3, [1, 2]), x=["Hello", "TF"]).tolist() == [2, 0]
    ids = result(lambda x: prep.apply_vocabulary(x, ["a", "2.x"], num_oov_buckets=3), x=x)
    assert ids.tolist() == [2, 4, 1]
    assert result(lambda x: prep.apply_vocabulary(x, ["2.x"], default_value=7), x=x).tolist() == [
        7,
        7,
        0,
    ]


def test_a_vocabulary_can_be_read_written_and_used_again(tmp_path):
    fitted(prep.compute_and_apply_vocabulary, city=["é", "b", "é"]).save(tmp_path / "g.hr")
    cities = prep.vocabularies(hr.load(tmp_path / "g.hr"))["city"]
    assert (cities.size, cities.tokens.tolist()) == (2, ["é".encode(), b"b"])
    cities.write(path := tmp_path / "cities.txt")
    assert path.read_text("utf-8") == "é\nb\n"
    assert result(lambda x: prep.apply_vocabulary(x, path), x=["b", "?", "é"]).tolist() == [
        1,
        -1,
        0,
    ]
    with pytest.raises(hr.DataError, match="line break"):
        prep.vocabularies(fitted(prep.vocabulary, x=["a\nb"]))["x"].write(path)


def test_ngrams_bags_and_counts_of_words():
    words = [["a", "b", "c"], [], ["a", "a", "a"]]
    assert rows(*result(lambda x: prep.ngrams(x, (1, 2), " "), x=words)) == [
        [b"a", b"a b", b"b", b"b c", b"c"],
        [],
        [b"a", b"a a", b"a", b"a a", b"a"],
    ]
    bags = rows(*result(lambda x: prep.bag_of_words(x, (1, 2), "_"), x=words))
    assert bags == [[b"a", b"a_b", b"b", b"b_c", b"c"], [], [b"a", b"a_a"]]
    assert result(lambda x: prep.word_count(x.to_sparse()), x=words).tolist() == [3, 0, 3]
    indices, values, shape = result(lambda x: prep.ngrams(x.to_sparse(), (3, 3), ""), x=words)
    assert_equal((indices, values, shape), ([[0, 0], [2, 0]], [b"abc", b"aaa"], [3, 1]))


@pytest.mark.parametrize("smooth", [True, False])
def test_tfidf(smooth):
    def idf(holding):
        return 1 + math.log((3 + smooth) / (holding + smooth))

    ids, splits, weights, _ = result(lambda x: prep.tfidf(x, 5, smooth), x=[[3, 1, 8], [], [1]])
    assert rows(ids, splits) == [[1, 3], [], [1]]
    assert_allclose(weights, [idf(2) / 3, idf(1) * 2 / 3, idf(2)], rtol=1e-6)


def test_ragged_and_sparse_features_keep_their_structure():
    lists = [[1.0, 3.0], None, [5.0]]
    assert rows(*result(prep.scale_to_0_1, x=lists)) == [[0, 0.5], [], [1]]
    assert rows(*result(lambda x: prep.bucketize(x, 3), x=lists)) == [[0, 1], [], [2]]
    by_row = result(prep.scale_to_z_score_per_key, x=lists, key=["a", "a", "b"])
    assert rows(*by_row) == [[-1, 1], [], [0]]
    vectors = [{"size": 3, "indices": [0, 2], "values": x} for x in ([1.0, 10.0], [3.0, 30.0])]
    dense = result(lambda x: prep.scale_to_z_score(x, elementwise=True).to_dense(), x=vectors)
    assert dense.tolist() == [[-1, 0, -1], [1, 0, 1]]


@pytest.mark.parametrize(
    "scale",
    [
        prep.scale_to_z_score,
        prep.scale_to_gaussian,
        lambda x: prep.scale_by_min_max(x, -2, 5, elementwise=True),
        lambda x: prep.scale_to_0_1(prep.scale_to_z_score(x)),
    ],
)
def test_scalers_are_inverted_after_saving(scale, tmp_path):
    x = np.random.default_rng(0).standard_t(3, (200, 2))
    fitted(scale, x=x).save(tmp_path / "g.hr")
    g = hr.load(tmp_path / "g.hr")
    assert_allclose(
        prep.invert(g.outputs["y"], g.run({"x": x}, "y", backend="numpy")), x, atol=1e-5
    )


def test_a_scaler_by_key_is_inverted_with_the_rows_key():
    g = fitted(prep.scale_to_z_score_per_key, x=[1.0, 3, 10, 30], key=list("aabb"))
    back = prep.invert(g.outputs["y"], g.placeholder("z", "float64", [None]))
    assert g.run({"z": [1, 1], "key": ["a", "b"]}, back, backend="numpy").tolist() == [3, 30]
    with pytest.raises(hr.FeedError, match="not given: 'key'"):
        prep.invert(g.outputs["y"], [1.0])


def test_vocabularies_are_inverted():
    ids = fitted(prep.compute_and_apply_vocabulary, x=["a", "b", "a"]).outputs["y"]
    assert prep.invert(ids, [1, 0, -1, 2], default="?").tolist() == [b"b", b"a", b"?", b"?"]
    numbers = fitted(prep.compute_and_apply_vocabulary, x=[7, 5, 7]).outputs["y"]
    assert prep.invert(numbers, [[1, 0]]).tolist() == [[5, 7]]
    with pytest.raises(hr.GraphError, match="no inverse"):
        prep.invert(fitted(lambda x: prep.bucketize(x, 2), x=[1.0]).outputs["y"], [0])


def test_an_infinity_does_not_flatten_the_other_values():
    x, expected = [1, -np.inf, 3, 9, np.inf], [0, -np.inf, 0.25, 1, np.inf]
    assert result(prep.scale_to_0_1, x=x).tolist() == expected
    assert result(prep.scale_to_0_1_per_key, x=x, key=["a"] * 5).tolist() == expected
    counts, boundaries = result(lambda x: prep.histogram(x, 3), x=x)
    assert (counts.tolist(), boundaries.tolist()) == ([3, 2], [[1, 5, 9]])
    assert result(prep.max, x=x) == np.inf


def test_a_column_of_the_wrong_type_names_the_option_that_settles_it():
    with pytest.raises(hr.Error, match=r"'x' is string.*types=\{'x': 'float64'\}"):
        result(prep.scale_to_z_score, x=["5 mm"])
    with pytest.raises(hr.Error, match=r"'x' is float64.*types=\{'x': 'int64'\}"):
        result(prep.compute_and_apply_vocabulary, x=[1.0, None])
