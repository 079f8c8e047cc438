"""The example's loop over a cache, against a small decoder that starts anew for each token."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import headrace as hr

EXAMPLE = Path(__file__).parents[4] / "examples/text_generation/generate.py"
RANDOM = np.random.default_rng(0)
WORDS, PLACES = (RANDOM.standard_normal((count, 8), np.float32) for count in (30, 20))
QUERY, KEY, VALUE = RANDOM.standard_normal((3, 8, 8), np.float32) / 2


def next_logits(tokens):
    x = WORDS[tokens] + PLACES[: len(tokens)]
    return softmax(x[-1] @ QUERY @ (x @ KEY).T) @ x @ VALUE @ WORDS.T


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    g = hr.Graph()
    tokens, places = (g.placeholder(x, "int64", [1, "new"]) for x in ("input_ids", "position_ids"))
    mask = g.placeholder("attention_mask", "int64", [1, "total"])
    x = (hr.take(g.constant(WORDS), tokens) + hr.take(g.constant(PLACES), places))[:, None]
    cache = []
    for kind, weights in (("key", KEY), ("value", VALUE)):
        past = g.placeholder(f"past_key_values.0.{kind}", "float32", [1, 1, "past", 8])
        cache.append(hr.concat([past, x @ weights], axis=2, name=f"present.0.{kind}"))
    scores = hr.where(mask > 0, x[:, :, -1:] @ QUERY @ cache[0].mT, -np.inf)
    logits = (hr.nn.softmax(scores) @ cache[1])[0] @ WORDS.T
    g.outputs = [hr.identity(logits, name="logits"), *cache]
    g.save(path := tmp_path_factory.mktemp("decoder") / "model.onnx")
    return hr.load(path)


def generated(decoder, count, *options):
    continuation = runpy.run_path(str(EXAMPLE))["continuation"]
    return list(itertools.islice(continuation(decoder, [3, 1, 4], *options), count))


def test_the_cache_gives_the_tokens_of_the_whole_sequence(decoder):
    tokens = [3, 1, 4]
    for _ in range(12):
        tokens.append(next_logits(tokens).argmax())
    assert generated(decoder, 12) == tokens[3:]
    assert len(set(tokens[3:])) > 3


def test_a_temperature_draws_from_the_softmax(decoder):
    draws = [generated(decoder, 1, 3.0, seed)[0] for seed in range(400)]
    shares = np.bincount(draws, minlength=len(WORDS)) / len(draws)
    np.testing.assert_allclose(shares, softmax(next_logits([3, 1, 4]) / 3), atol=0.06)
