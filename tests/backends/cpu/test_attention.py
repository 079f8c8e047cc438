"""Attention as one kernel."""

import numpy as np
import pytest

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
    assert [step.ops for step in g.explain(None, y).steps] == [("reshape",), ("attention",)]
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
