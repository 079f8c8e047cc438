"""The gradients of attention as one kernel, against the NumPy back end and finite differences."""

import numpy as np
import pytest

import headrace as hr
from comparing import floats


def by_heads(x):
    return hr.permute_dims(x, (0, 2, 1, 3))


def attend(q, k, v, mask, kept):
    """As PyTorch exports it, with dropout: a query that may see no key gives zeros."""
    scores = hr.where(mask, (by_heads(q) * 0.7) @ (by_heads(k).mT * 0.6), -np.inf)
    shares = hr.nn.softmax(scores)
    shares = hr.where(kept, hr.where(hr.isnan(shares), 0, shares) / 0.8, 0)
    return by_heads(shares @ by_heads(v))


def ops_of(g, feeds, fetches, **options):
    return [op for step in g.explain(feeds, fetches, **options).steps for op in step.ops]


def assert_fused(g, feeds, fetches, **options):
    ops = ops_of(g, feeds, fetches, **options)
    assert "attention_backward" in ops and "attention" in ops and "softmax" not in ops
    return ops


def assert_agree(g, feeds, fetches):
    with np.errstate(all="ignore"):
        expected = g.run(feeds, fetches, backend="numpy")
    one, two = (g.run(feeds, fetches, threads=threads) for threads in (1, 2))
    for a, b, wanted in zip(one, two, expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(a, wanted, rtol=2e-5, atol=2e-5 * scale, strict=True)
        np.testing.assert_array_equal(a, b)


def test_one_kernel_serves_all_lengths(target):
    g = hr.Graph()
    q = g.placeholder("q", "float32", ["batch", "queries", 2, 5])
    k = g.placeholder("k", "float32", ["batch", "keys", 2, 5])
    v = g.placeholder("v", "float32", ["batch", "keys", 2, 19])
    mask = g.placeholder("mask", "bool", ["batch", 1, "queries", "keys"])
    kept = g.placeholder("kept", "bool", ["batch", 2, "queries", "keys"])
    y = attend(q, k, v, mask, kept)
    gradients = hr.grad(hr.sum(y * y), [q, k, v])
    assert "transpose" not in assert_fused(g, None, gradients)
    random = np.random.default_rng(0)
    sizes = [(2, 1, 9), (1, 6, 2), (3, 7, 16), (1, 72, 17), (1, 73, 33), (1, 150, 47)]
    spilled, empty = [(5, 13, 2100)], [(2, 0, 3), (2, 3, 0), (0, 3, 3)]
    for batch, queries, keys in [*sizes, *spilled, *empty]:
        feeds = {
            q: floats(batch, queries, 2, 5),
            k: floats(batch, keys, 2, 5),
            v: floats(batch, keys, 2, 19),
            mask: random.random((batch, 1, queries, keys)) < 0.6,
            kept: random.random((batch, 2, queries, keys)) < 0.8,
        }
        assert_agree(g, feeds, gradients)


def capped(q, k, v):
    return hr.nn.softmax(hr.tanh(q @ k / 2) * 2 + np.linspace(-1, 1, 7)) @ v


@pytest.mark.parametrize(("batch", "wanted"), [((), (0, 1, 2)), ((2,), (0,)), ((2,), (2,))])
def test_against_finite_differences(batch, wanted):
    g = hr.Graph()
    arrays = [floats(*batch, *shape, dtype="float64") for shape in [(5, 3), (3, 7), (7, 4)]]
    inputs = [g.placeholder(f"x{i}", "float64", x.shape) for i, x in enumerate(arrays)]
    feeds, loss = dict(zip(inputs, arrays, strict=True)), hr.sum(hr.sin(capped(*inputs)))
    gradients = hr.grad(loss, [inputs[i] for i in wanted])
    assert_fused(g, feeds, gradients)
    for i, gradient in zip(wanted, g.run(feeds, gradients), strict=True):
        for place in np.ndindex(gradient.shape):
            (step := np.zeros(gradient.shape))[place] = 1e-6
            ends = [feeds | {inputs[i]: arrays[i] + each} for each in (step, -step)]
            above, below = (g.run(each, loss, backend="numpy") for each in ends)
            assert gradient[place] == pytest.approx((above - below) / 2e-6, abs=1e-7)


def test_a_nan_stays_in_its_own_head_and_keys_may_be_shared():
    g = hr.Graph()
    arrays = floats(3, 9, 4), floats(1, 4, 11), floats(3, 11, 8)
    arrays[0][1, 2, 3] = np.nan
    q, k, v = inputs = [g.placeholder(f"x{i}", "float32", x.shape) for i, x in enumerate(arrays)]
    gradients = hr.grad(hr.sum(hr.sin(hr.nn.softmax(q @ k) @ v)), inputs)
    assert_fused(g, None, gradients)
    assert_agree(g, dict(zip(inputs, arrays, strict=True)), gradients)


def test_a_bias_that_is_learnt_needs_the_scores_and_is_not_fused():
    g = hr.Graph()
    arrays = floats(2, 5, 4), floats(5, 5)
    x, bias = inputs = [g.placeholder(f"x{i}", "float32", x.shape) for i, x in enumerate(arrays)]
    gradients = hr.grad(hr.sum(hr.sin(hr.nn.softmax(x @ x.mT + bias) @ x)), inputs)
    assert "attention_backward" not in ops_of(g, None, gradients)
    assert_agree(g, dict(zip(inputs, arrays, strict=True)), gradients)


def test_a_layer_with_dropout_and_a_causal_mask_draws_the_same_for_both_passes():
    def gradients(backend):
        g = hr.Graph(seed=1)
        x = g.placeholder("x", "float32", [None, None, 12])
        y = hr.layers.multi_head_attention(
            x, x, num_heads=3, key_dim=8, dropout=0.3, use_causal_mask=True
        )
        fetches, feeds = hr.grad(hr.sum(y * y), [x]), {x: data}
        assert_fused(g, feeds, fetches, training=True)
        return g.run(feeds, fetches, training=True, backend=backend)[0]

    data = floats(2, 10, 12)
    np.testing.assert_allclose(gradients("native"), gradients("numpy"), rtol=1e-4, atol=1e-6)
