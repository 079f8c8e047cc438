"""Single nodes at the edges of their domains. The expected values are ONNX Runtime's."""

import numpy as np
import pytest

import headrace as hr
from formats.onnx.read.texts import loaded

LARGEST = np.finfo(np.float32).max


def run(nodes, feeds, backend, constants="", opset=21):
    kinds = {"float32": "float", "int64": "int64", "int32": "int32"}
    inputs = ", ".join(f"{kinds[x.dtype.name]}{list(x.shape)} {name}" for name, x in feeds.items())
    text = f"g ({inputs.replace('[]', '')}) => (float[] y) <{constants}> {{ {nodes} }}"
    return loaded(text.replace("<>", ""), f'"": {opset}').run(feeds, "y", backend=backend)


@pytest.mark.parametrize("fed_step", [False, True])
@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [(-9, -(2**63), [1]), (-9, -1, []), (9, -9, [3, 2, 1]), (-1, 2**63 - 1, [3, 2, 1]), (2, 7, [])],
)
def test_a_backward_slice_clamps_its_bounds(start, end, expected, fed_step, backend):
    feeds = {"x": np.float32([1, 2, 3]), "s": np.int64([start]), "e": np.int64([end])}
    feeds |= {"t": np.int64([-1])} if fed_step else {}
    constants = "int64[1] a = {0}" + ", int64[1] t = {-1}" * (not fed_step)
    assert run("y = Slice(x, s, e, a, t)", feeds, backend, constants).tolist() == expected


@pytest.mark.parametrize(
    ("node", "arrays", "opset", "expected"),
    [
        ("Clip(a, , b)", [np.float32([-np.inf, 3]), np.float32(1)], 21, [-LARGEST, 1]),
        ("Clip<min=0.0>(a)", [np.float32([np.inf, -1])], 7, [LARGEST, 0]),
        ("Pow(a, b)", [np.int64([2, -1, -1, 3]), np.int64([-1, -3, -2, 2])], 21, [0, -1, 1, 9]),
        ("Range(a, b, c)", np.float32([0, 0.6, 0.2]), 21, np.float32(0.2) * np.float32(range(4))),
        ("ReduceSum<axes=[0, -1]>(a)", [np.float32([1, 2])], 11, [3]),
        ("Resize(a, b)", [np.float32([0, 1, 2, 3, 4]), np.float32([0.6])], 10, [0, 2, 4]),
    ],
)
def test_values_at_the_edges(node, arrays, opset, expected, backend):
    result = run(f"y = {node}", dict(zip("abc", arrays, strict=False)), backend, opset=opset)
    np.testing.assert_array_equal(result, expected)


def test_an_empty_sequence_ends_in_zeros():
    one = np.ones((1, 1, 1), np.float32)
    feeds = {"x": one, "n": np.int32([0])}
    assert run("s, y = RNN<hidden_size=1>(x, x, x, , n, x)", feeds, "numpy").tolist() == [[[0]]]


@pytest.mark.parametrize("node", ["Div(a, b)", "Mod(a, b)", "Mod<fmod=1>(a, b)"])
def test_dividing_an_integer_by_zero_is_an_error(node, backend):
    with pytest.raises(hr.RunError, match="divided by zero"):
        run(f"y = {node}", {"a": np.int32([1, 2]), "b": np.int32([1, 0])}, backend)


def test_a_range_with_a_step_of_zero_is_an_error():
    with pytest.raises(hr.RunError, match="step of a range is 0"):
        run("y = Range(a, b, a)", {"a": np.int64(0), "b": np.int64(3)}, "numpy")


def test_an_input_that_only_another_version_takes_is_refused():
    with pytest.raises(hr.UnsupportedError, match="version 11 takes at most 1 inputs"):
        run("y = ReduceSum(x, a)", {"x": np.float32([1]), "a": np.int64([0])}, "numpy", opset=11)


def test_an_attribute_that_a_function_lacks_is_refused():
    text = """g (float x) => (float y) { y = own.Twice<factor=3>(x) }
        <domain: "own", opset_import: ["": 21]> Twice (p) => (q) { q = Add(p, p) }"""
    with pytest.raises(hr.UnsupportedError, match="no attribute 'factor'"):
        loaded(text, '"": 21, "own": 1').run({"x": 1.0}, backend="numpy")


SPELLED_OUT = """
    keys = Transpose<perm=[0, 1, 3, 2]>(x)  scores = MatMul(x, keys)
    bias = Where(mask, zero, lowest)  masked = Add(scores, bias)  p = Softmax(masked)
    empty = IsNaN(p)  safe = Where(empty, zero, p)  y = MatMul(safe, x)"""


@pytest.mark.parametrize("nodes", [SPELLED_OUT, "y = Attention<scale=1.0>(x, x, x, mask)"])
def test_a_fully_masked_row_of_attention_adds_no_gradient(nodes, backend):
    text = f"""g (float[1,1,3,2] x, bool[3,3] mask) => (float[] y)
        <float zero = {{0}}, float lowest = {{-inf}}> {{ {nodes} }}"""
    g, x = loaded(text, '"": 23'), np.float32([[[[1, 2], [0.5, -1], [0, 0.25]]]])
    feeds = {"x": x, "mask": np.tri(3, dtype=bool) & [False, True, True]}

    def total(x):
        shares = np.exp(x[1:] @ x[2])
        return x[1].sum() + (shares / shares.sum() @ x[1:]).sum()

    steps = np.eye(6).reshape(6, 3, 2) * 1e-6
    expected = [(total(x[0, 0] + step) - total(x[0, 0] - step)) / 2e-6 for step in steps]
    gradient = g.run(feeds, hr.grad(hr.sum(g["y"]), g["x"]), backend=backend)
    np.testing.assert_allclose(gradient.ravel(), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("fed", [False, True])
def test_squeeze_with_empty_axes_drops_all_of_size_one(fed):
    feeds = {"x": np.float32([[[1], [2]]])} | ({"a": np.int64([])} if fed else {})
    y = run("y = Squeeze(x, a)", feeds, "numpy", "" if fed else "int64[0] a = {}")
    assert y.tolist() == [1, 2]
