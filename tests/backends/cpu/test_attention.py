"""Attention as one kernel."""

import numpy as np
import pytest
from scipy.special import softmax

import headrace as hr
from against_numpy import assert_backends_agree
from comparing import floats


def by_heads(x):
    return hr.permute_dims(x, (0, 2, 1, 3))


def attend(q, k, v, mask):
    """As PyTorch exports it: a query that may see no key gives zeros."""
    scores = hr.where(mask, (by_heads(q) * 0.7) @ (by_heads(k).mT * 0.6) * 2, -np.inf)
    shares = hr.nn.softmax(scores)
    return by_heads(hr.where(hr.isnan(shares), 0, shares) @ by_heads(v))


def test_all_lengths_share_one_kernel_and_need_no_transpose(monkeypatch):
    g = hr.Graph()
    q = g.placeholder("q", "float32", ["batch", "queries", 3, 5])
    k = g.placeholder("k", "float32", ["batch", "keys", 1, 5])
    v = g.placeholder("v", "float32", ["batch", "keys", 3, 7])
    mask = g.placeholder("mask", "bool", [None, 1, None, "keys"])
    y = attend(q, k, v, mask)
    assert [step.ops for step in g.explain(None, y).steps] == [("attention",)]
    random = np.random.default_rng(0)
    sizes = [(2, 1, 9), (1, 8, 1), (3, 9, 6), (1, 16, 7), (1, 33, 20), (1, 400, 70), (2, 0, 3)]
    for batch, queries, keys in [*sizes, (2, 3, 0), (0, 3, 3)]:
        for rows in (1, queries):
            feeds = {
                q: floats(batch, queries, 3, 5),
                k: floats(batch, keys, 1, 5),
                v: floats(batch, keys, 3, 7),
                mask: random.random((batch, 1, rows, keys)) < 0.6,
            }
            expected = g.run(feeds, y, backend="numpy")
            np.testing.assert_allclose(g.run(feeds, y), expected, rtol=1e-5, atol=1e-6, strict=True)
            monkeypatch.setattr("headrace.runtime.plans.make_plan", None)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_plain_matrices_keep_nan_and_infinity(dtype):
    q, k, v = (floats(*shape).astype(dtype) for shape in [(19, 4), (4, 13), (13, 9)])
    q[2, 1], q[5, 0], v[3, 4] = np.nan, np.inf, np.inf
    with np.errstate(all="ignore"):
        plan = assert_backends_agree(lambda q, k, v: hr.nn.softmax(q @ k) @ v, q, k, v)
    assert [step.ops for step in plan.steps] == [("attention",)]


def test_shares_that_are_also_a_result_are_computed_once():
    def build(q, k):
        shares = hr.nn.softmax(q @ k)
        return hr.concat([shares @ k.T, shares], axis=1)

    plan = assert_backends_agree(build, floats(3, 4), floats(4, 5))
    assert ("attention",) not in [step.ops for step in plan.steps]


def repeated_heads(x, times):
    """As Hugging Face's models write it."""
    batch, heads, length, size = hr.shape(x)
    spread = hr.broadcast_to(x[:, :, None], (batch, heads, times, length, size))
    return hr.reshape(spread, (batch, heads * times, length, size))


def in_float64(q, k, v, mask):
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], 1).astype("float64") for x in (k, v))
    with np.errstate(all="ignore"):
        return softmax(q @ k.swapaxes(-1, -2) / 4 + mask, -1) @ v


@pytest.mark.parametrize(
    ("isa", "dtype", "times", "size"),
    [("", "float32", 3, 32), ("sse2", "float32", 5, 6), ("avx2", "float64", 1, 8)],
)
def test_a_decoder_neither_repeats_nor_copies_its_cache(isa, dtype, times, size, monkeypatch):
    monkeypatch.setenv("HEADRACE_ISA", isa)
    g = hr.Graph()
    q = g.placeholder("q", dtype, ["batch", 2 * times, "new", size])
    old = [g.placeholder(name, dtype, ["batch", 2, "old", size]) for name in ("k0", "v0")]
    new = [g.placeholder(name, dtype, ["batch", 2, "new", size]) for name in ("k1", "v1")]
    mask = g.placeholder("mask", dtype, ["batch", 1, "new", None])
    k, v = (hr.concat(pair, axis=2) for pair in zip(old, new, strict=True))
    y = hr.nn.softmax(q @ (repeated_heads(k, times).mT * 0.25) + mask) @ repeated_heads(v, times)
    plan = g.explain(None, [y, k, v])
    assert [step.ops for step in plan.steps] == [("concat", "concat", "attention")]
    lengths = [(2, 1, n) for n in (0, 7, 8, 127, 128, 4200)] + [(1, 5, 0), (2, 90, 170), (0, 1, 3)]
    random = np.random.default_rng(0)
    for batch, count, past in lengths:
        sizes = {"batch": batch, "new": count, "old": past}
        feeds = {q: (batch, 2 * times, count, size), mask: (batch, 1, count, past + count)}
        feeds |= {
            x: (batch, 2, sizes[n], size) for n, xs in (("old", old), ("new", new)) for x in xs
        }
        feeds = {x: random.standard_normal(shape).astype(dtype) for x, shape in feeds.items()}
        feeds[mask][..., ~np.tri(count, past + count, past, bool)] = -np.inf
        feeds[mask][:1, ..., : past // 2] = -np.inf  # padded on the left
        result, *cache = g.run(feeds, [y, k, v], threads=3)
        for joined, first, second in zip(cache, old, new, strict=True):
            np.testing.assert_array_equal(joined, np.concatenate([feeds[first], feeds[second]], 2))
        np.testing.assert_allclose(result, in_float64(feeds[q], *cache, feeds[mask]), 1e-5, 1e-6)
        np.testing.assert_array_equal(result, g.run(feeds, [y, k, v], threads=1)[0])


@pytest.fixture(scope="module")
def masked():
    g = hr.Graph()
    q = g.placeholder("q", "float32", [1, 2, "queries", 4])
    k, v = (g.placeholder(name, "float32", [1, 1, "keys", 4]) for name in "kv")
    g.placeholder("mask", "float32", ["queries", "keys"])
    y = hr.nn.softmax(q @ k.mT / 4 + g["mask"]) @ v
    return lambda *feeds: g.run(dict(zip(["q", "k", "v", "mask"], feeds, strict=True)), y)


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("low", [-np.inf, np.finfo("float32").min, -1e4, -20])
@pytest.mark.parametrize("odd", [1, 1e6, np.inf, np.nan])
@pytest.mark.parametrize("operand", range(4))
def test_a_hidden_key_is_skipped_only_if_it_cannot_matter(masked, count, low, odd, operand):
    mask = np.where(np.tri(count, 300, 3, bool), 0, low).astype("float32")
    mask[count // 2] = -np.inf if low == -1e4 else low  # a query that sees no key
    feeds = [floats(1, 2, count, 4), floats(1, 1, 300, 4), floats(1, 1, 300, 4)[..., ::-1], mask]
    feeds[operand] = feeds[operand].copy()
    feeds[operand][..., -1, -1] = odd
    if low == -1e4 and operand != 2:  # nothing lies so near the mask that rounding would decide
        feeds[0][..., -1] = np.abs(feeds[0][..., -1]) + 0.5
    np.testing.assert_allclose(masked(*feeds), in_float64(*feeds), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("count", [1, 20])
def test_any_work_on_the_probabilities_is_fused(count):
    def build(q, k, v, kept):
        return (hr.nn.softmax(hr.sin(q @ k.mT)) * kept + 0.01) @ v

    arrays = floats(count, 6), floats(270, 6), floats(270, 3), floats(count, 270)
    assert [step.ops for step in assert_backends_agree(build, *arrays).steps] == [("attention",)]


def test_operands_may_have_their_channels_first():
    def build(q, k, v):
        return (hr.nn.softmax(q.mT @ k) @ v.mT).mT

    plan = assert_backends_agree(build, floats(2, 9, 14), floats(2, 9, 21), floats(2, 17, 21))
    assert [step.ops for step in plan.steps] == [("attention",)]


@pytest.mark.parametrize(
    ("repeat", "is_grouped"),
    [
        (lambda x: hr.take(x, [0, 0, 1, 1], axis=0), True),
        (lambda x: hr.take(x, [0, 1, 0, 1], axis=0), False),
        (lambda x: hr.reshape(hr.tile(x[:, None], (1, 2, 1, 1)), (4, 5, 3)), True),
        (lambda x: hr.tile(x, (2, 1, 1)), False),
    ],
)
def test_only_neighbouring_copies_of_a_head_are_a_group(repeat, is_grouped):
    def build(q, k, v):
        return hr.nn.softmax(q @ repeat(k).mT) @ repeat(v)

    plan = assert_backends_agree(build, floats(4, 2, 3), floats(2, 5, 3), floats(2, 5, 3) + 1)
    assert ([step.ops for step in plan.steps] == [("attention",)]) == is_grouped
