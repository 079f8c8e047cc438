"""The preprocessing functions of `hr.layers`, in graphs that are built by hand."""

import functools
import math

import numpy as np
import pytest

import headrace as hr

L = hr.layers


def computed(function, value, dtype, backend="numpy", **options):
    """With no size known before the run."""
    g = hr.Graph(seed=0)
    y = function(g.placeholder("x", dtype, [None] * np.ndim(value)))
    return g.run({"x": value}, y, backend=backend, **options)


@pytest.mark.parametrize(
    ("texts", "options", "expected"),
    [
        (["B, a!", "c"], {}, [[3, 2], [1, 0]]),
        (["", " "], {}, np.zeros((2, 0))),
        (["", "?"], {"output_sequence_length": 2}, [[0, 0], [0, 0]]),
        (np.zeros(0, object), {"output_sequence_length": 2}, np.zeros((0, 2))),
        (np.zeros(0, object), {"output_mode": "count"}, np.zeros((0, 3))),
        ("a a c", {"output_mode": "count"}, [1, 2, 0]),
        ([[["a b"], ["b"]]], {}, [[[2, 3], [3, 0]]]),
        (["a b a", "b"], {"ragged": True, "output_sequence_length": 5}, [[2, 3, 2], [3, 0, 0]]),
    ],
)
def test_texts_of_any_number_and_length(backend, texts, options, expected):
    function = functools.partial(L.text_vectorization, vocabulary=["a", "b"], **options)
    result = computed(function, texts, "string", backend)
    assert result.shape == np.shape(expected)
    np.testing.assert_array_equal(result, expected)


def test_an_unknown_token_without_an_index_fails_the_run(backend):
    function = functools.partial(L.string_lookup, vocabulary=["a"], num_oov_indices=0)
    with pytest.raises(hr.Error, match=r"vocabulary lacks.*zebra"):
        computed(function, ["a", "zebra"], "string", backend)


def test_a_feature_space_joins_its_features_by_name():
    g = hr.Graph()
    inputs = [g.placeholder("size", "float32", [None]), g.placeholder("city", "string", [None])]
    features = {
        "size": functools.partial(L.rescaling, scale=2.0),
        "city": functools.partial(L.string_lookup, vocabulary=["Oslo", "Rome"]),
    }
    y = L.feature_space(inputs, features, one_hot={"city": 3})
    result = g.run({"size": [1.0, 4.0], "city": ["Rome", "Bern"]}, y, backend="numpy")
    assert result.tolist() == [[0, 0, 1, 2], [1, 0, 0, 8]]
    with pytest.raises(hr.Error, match="one_hot"):
        L.feature_space(inputs, features)


@pytest.mark.parametrize(("length", "count"), [(7, 3), (6, 3), (3, 5), (1, 1)])
def test_adaptive_pooling_follows_the_size_of_the_feed(length, count):
    x = np.random.default_rng(0).normal(size=(2, length, 3)).astype("float32")
    spans = [slice(i * length // count, math.ceil((i + 1) * length / count)) for i in range(count)]
    for layer, reduce in [(L.adaptive_average_pooling, np.mean), (L.adaptive_max_pooling, np.max)]:
        result = computed(functools.partial(layer, output_size=count), x, "float32")
        expected = np.stack([reduce(x[:, span], 1) for span in spans], 1)
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


def test_brightness_and_contrast_draw_one_number_for_each_image():
    x = np.tile(np.float32([100, 140]).reshape(1, 1, 2, 1), (400, 1, 1, 1))
    brighter = computed(lambda x: L.random_brightness(x, 0.2), x, "float32", training=True)
    shifts = (brighter - x).reshape(-1, 2) / 255
    np.testing.assert_allclose(shifts[:, 0], shifts[:, 1], atol=1e-6)
    np.testing.assert_allclose([shifts.min(), shifts.max()], [-0.2, 0.2], atol=0.01)
    harder = computed(lambda x: L.random_contrast(x, (0.2, 0.5)), x, "float32", training=True)
    factors = ((harder - 120) / (x - 120)).reshape(-1, 2)
    np.testing.assert_allclose(factors[:, 0], factors[:, 1], atol=1e-5)
    np.testing.assert_allclose([factors.min(), factors.max()], [0.8, 1.5], atol=0.02)


def test_a_model_learns_from_raw_text():
    g = hr.Graph(seed=0)
    ids = L.text_vectorization(g.placeholder("text", "string", [None]), ["good", "bad"])
    y = L.dense(L.global_average_pooling(L.embedding(ids, 4, 3, mask_zero=True)), 1)
    error = y[:, 0] - g.placeholder("label", "float32", [None])
    data = {"text": np.array(["Good!", "so bad", "good good"]), "label": np.float32([1, 0, 1])}
    loss = hr.mean(error * error)
    hr.fit(g, data, loss=loss, optimizer=hr.optim.Adam(0.05), epochs=60, backend="numpy")
    assert g.run(data, loss, backend="numpy") < 0.01


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda x: L.string_lookup(x, "words.txt"), "string", "list of tokens"),
        (lambda x: L.string_lookup(x, ["a", "a"]), "string", "repeat"),
        (lambda x: L.string_lookup(x, ["a", "b"], mask_token="b"), "string", "repeat"),
        (lambda x: L.string_lookup(x, ["a", "b"], max_tokens=2), "string", "max_tokens is 2"),
        (lambda x: L.string_lookup(x, ["a"], output_mode="tf_idf"), "string", "idf_weights"),
        (lambda x: L.string_lookup(x, ["a"]), "int32", "looks up strings"),
        (lambda x: L.integer_lookup(x, [1], salt=3), "int32", "farmhash"),
        (lambda x: L.text_vectorization(x, ["a"], split="words"), "string", "whitespace"),
        (lambda x: L.hashing(x, 3, output_mode="hot"), "string", "one_hot"),
        (lambda x: L.hashed_crossing([x, x], 3), "float32", "strings or integers"),
        (lambda x: L.discretization(x, [1, 0]), "float32", "rising order"),
    ],
)
def test_a_wrong_option_is_named(function, dtype, message):
    with pytest.raises(hr.Error, match=message):
        function(hr.Graph().placeholder("x", dtype, [None]))
