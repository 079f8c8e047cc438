"""`g.explain`: the steps, what was fused, what was left to NumPy, and the planned memory."""

import numpy as np

import headrace as hr
from comparing import floats


def dense_graph():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 8])
    hr.nn.softmax(hr.nn.relu(x @ floats(8, 4) + floats(4), name="hidden"), name="y")
    return g


def test_the_numpy_back_end_runs_the_users_own_nodes():
    explanation = dense_graph().explain({"x": floats(10, 8)}, backend="numpy")
    assert [step.ops for step in explanation.steps] == [
        ("matmul",),
        ("add",),
        ("maximum",),
        ("softmax",),
    ]
    assert explanation.fallbacks == []


def test_native_fuses_a_product_with_its_bias_and_activation():
    text = str(dense_graph().explain({"x": floats(10, 8)}))
    assert text.splitlines() == [
        "2 steps on the native back end: 1 fused, 0 left to NumPy. Planned peak memory: 320 bytes.",
        "   1  matmul + add + maximum -> float32[10, 4]  'hidden' (maximum)"
        "  [Gemm(float32 x float32 in float32)]",
        "   2  softmax -> float32[10, 4]  'y' (softmax)  [RowSoftmax(float32)]",
    ]


def test_without_feeds_unknown_sizes_make_the_peak_a_lower_bound(backend):
    explanation = dense_graph().explain(backend=backend)
    assert (explanation.peak_bytes, explanation.is_exact) == (32, False)
    assert "at least 32 bytes" in str(explanation)


def test_native_says_that_a_host_op_slows_its_loop():
    g = hr.Graph()
    double = hr.numpy_function(lambda x: x * 2, outputs=[("float32", [])])
    hr.while_loop(lambda x: x < 9, double, g.placeholder("x", shape=[]))
    explanation = g.explain()
    (step,) = explanation.fallbacks
    assert (step.ops, step.depth) == (("numpy_function",), 1)
    assert f"[NumPy: {step.fallback}]" in str(explanation)
    assert "1 inside a loop or branch, at Python's pace" in str(explanation)


def test_native_keeps_a_whole_recurrence_and_hoists_what_does_not_change():
    g = hr.Graph()
    xs, gain = g.placeholder("xs", shape=[None, 1, 4]), g.placeholder("gain", shape=[4])

    def step(state, x):
        state = hr.cond(hr.sum(x) > 0, lambda: hr.tanh(state @ floats(4, 4)), lambda: state + x)
        return state, state * hr.exp(gain)

    explanation = g.explain(None, hr.scan(step, np.zeros((1, 4), "f"), xs))
    assert explanation.fallbacks == []
    assert [step.depth for step in explanation.steps if "exp" in step.ops] == [0]
