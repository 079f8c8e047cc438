"""Inputs on which tf.Transform 1.21 fails or gives wrong numbers."""

import numpy as np
import pyarrow as pa
from numpy.testing import assert_allclose, assert_equal

from headrace import prep
from prep.fitting import result


def test_three_phases():
    def scaled(x):
        return prep.scale_to_z_score(prep.scale_to_0_1(prep.scale_to_z_score(x)))

    assert_allclose(result(scaled, x=[1.0, 2, 6]), [-0.926, -0.463, 1.389], atol=5e-4)


def test_nan_does_not_poison_a_range():
    assert_equal(result(prep.scale_to_0_1, x=[1, np.nan, 3, 9]), [0, np.nan, 0.25, 1])


def test_a_float32_covariance_does_not_cancel():
    x = np.float32([[10000.1], [10000.2], [10000.3]])
    assert_allclose(result(prep.covariance, x=x), [[x.astype(float).var()]], rtol=1e-6)


def test_empty_tokens_and_line_breaks_are_tokens():
    x = ["", "", "", "a\nb", "a\nb", "\r"]
    assert result(prep.compute_and_apply_vocabulary, x=x).tolist() == [0, 0, 0, 1, 1, 2]


def test_an_empty_vocabulary_has_no_dummy_token():
    def ids(x):
        return prep.compute_and_apply_vocabulary(x, frequency_threshold=9, num_oov_buckets=1)

    assert result(ids, x=["a", "b"]).tolist() == [0, 0]


def test_large_integers_are_narrowed_last():
    x = 1_700_000_000 + np.array([0, 10, 20, 40])
    assert result(prep.scale_to_0_1, x=x).tolist() == [0, 0.25, 0.5, 1]
    assert_allclose(result(prep.scale_to_z_score, x=x), [-1.183, -0.507, 0.169, 1.521], atol=5e-4)
    assert result(lambda x: prep.bucketize(x, 4), x=x).tolist() == [0, 1, 2, 3]


def test_buckets_by_key_are_those_of_each_key_alone():
    x, key = [5.0, 5.0, *range(10, 101, 10)], ["constant"] * 2 + ["tens"] * 10
    given = {"x": [*x, 5], "key": [*key, "unseen"]}
    buckets = result(lambda x, key: prep.bucketize_per_key(x, key, 3), given, x=x, key=key)
    assert buckets.tolist() == [2, 2, 0, 0, 0, 1, 1, 1, 2, 2, 2, 2, -1]


def test_a_histogram_keeps_its_boundaries():
    counts, boundaries = result(lambda x: prep.histogram(x, [0, 3, 6]), x=[2.99995, 3, 4])
    assert (counts.tolist(), boundaries.tolist()) == ([1, 2], [[0, 3, 6]])


def test_scale_to_gaussian_does_not_depend_on_the_batches():
    x = np.random.default_rng(0).standard_t(2, 1000)
    parts = pa.Table.from_batches(pa.table({"x": x}).to_batches(37))
    g = prep.analyze(lambda row: {"y": prep.scale_to_gaussian(row["x"])}, parts)
    assert_allclose(
        g.run({"x": x}, "y", backend="numpy"), result(prep.scale_to_gaussian, x=x), rtol=1e-9
    )
