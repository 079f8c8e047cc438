"""A decoder's layer with its key-value cache, spelled out and with the standard's Attention."""

import numpy as np
import pytest
from onnx import numpy_helper
from scipy import special

from formats.onnx.read.texts import loaded, parsed
from headrace.backends.cpu.llvm import compiler

HEADS, HEAD_SIZE, WIDTH = 2, 8, 16
LAYER = """
layer (float[batch, new, 16] x, bool[new, total] mask,
       float[batch, 2, past, 8] past_k, float[batch, 2, past, 8] past_v)
   => (float[batch, new, 16] y, float[batch, 2, total, 8] k, float[batch, 2, total, 8] v) {
    normal = LayerNormalization(x, gain)
    q3 = MatMul(normal, wq)  k3 = MatMul(normal, wk)  v3 = MatMul(normal, wv)
    ATTENTION
    projected = MatMul(mixed, wo)
    active = Gelu(projected)
    y = Add(x, active)
}"""
SPELLED_OUT = """
    heads = Constant<value_ints=[0, 0, 2, 8]>()  flat = Constant<value_ints=[0, 0, 16]>()
    root = Constant<value_float=2.8284271>()  never = Constant<value_float=-1e30>()
    q4 = Reshape(q3, heads)  q = Transpose<perm=[0, 2, 1, 3]>(q4)
    k4 = Reshape(k3, heads)  new_k = Transpose<perm=[0, 2, 1, 3]>(k4)
    v4 = Reshape(v3, heads)  new_v = Transpose<perm=[0, 2, 1, 3]>(v4)
    k = Concat<axis=2>(past_k, new_k)  v = Concat<axis=2>(past_v, new_v)
    turned = Transpose<perm=[0, 1, 3, 2]>(k)
    scores = MatMul(q, turned)  scaled = Div(scores, root)  seen = Where(mask, scaled, never)
    shares = Softmax(seen)  by_head = MatMul(shares, v)
    by_token = Transpose<perm=[0, 2, 1, 3]>(by_head)  mixed = Reshape(by_token, flat)"""
STANDARD = (
    "mixed, k, v = Attention<q_num_heads=2, kv_num_heads=2>(q3, k3, v3, mask, past_k, past_v)"
)

RANDOM = np.random.default_rng(0)
WEIGHTS = {f"w{part}": RANDOM.standard_normal((WIDTH, WIDTH), np.float32) / 4 for part in "qkvo"}
WEIGHTS["gain"] = RANDOM.standard_normal(WIDTH, np.float32)
TOKENS = RANDOM.standard_normal((2, 40, WIDTH), np.float32)
CAUSAL = np.tri(40, dtype=bool)


def all_at_once(x):
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = (
        (normal * WEIGHTS["gain"] @ WEIGHTS[name]).reshape(*x.shape[:2], HEADS, HEAD_SIZE)
        for name in ("wq", "wk", "wv")
    )
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(HEAD_SIZE)
    shares = special.softmax(np.where(CAUSAL, scores, -np.inf), axis=-1)
    projected = np.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape) @ WEIGHTS["wo"]
    return x + projected * special.ndtr(projected)


@pytest.mark.parametrize("attention", [SPELLED_OUT, STANDARD], ids=["spelled out", "standard"])
def test_decoding_is_fused_and_a_new_length_compiles_nothing(attention, monkeypatch):
    model = parsed(LAYER.replace("ATTENTION", attention), '"": 23')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in WEIGHTS.items())
    g, expected = loaded(model), all_at_once(TOKENS.astype(np.float64))
    plan = g.explain()

    k = v = np.zeros((2, HEADS, 0, HEAD_SIZE), np.float32)
    for start, stop in [(0, 5), (5, 6), (6, 7), (7, 40)]:
        feeds = {"x": TOKENS[:, start:stop], "mask": CAUSAL[start:stop, :stop]}
        y, k, v = g.run({**feeds, "past_k": k, "past_v": v}, ["y", "k", "v"])
        np.testing.assert_allclose(y, expected[:, start:stop], atol=1e-5)
        monkeypatch.setattr(compiler, "object_code", None)  # not even from the cache

    assert not plan.fallbacks
    kernels = [" ".join(step.ops) for step in plan.steps]
    assert kernels.count("concat concat attention") == 1
    assert sum("matmul" in ops and "erf" in ops for ops in kernels) == 1
    assert sum(ops.count("mean") == 2 for ops in kernels) == 1
