"""TensorFlow's ops at zeros, ties and bounds: its gradients, and its errors."""

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.recorded import FIXTURES, Case, function, library, node, placeholder

with np.load(FIXTURES / "gradients.npz") as archive:
    CASES = dict(archive)


@pytest.mark.parametrize("name", CASES)
def test_gradients_are_tensorflows(name, backend, tmp_path):
    case = Case(name, tmp_path, CASES)
    g = hr.load(case.path)
    losses, inputs = case.fetches[::3], case.fetches[1::3]
    gradients = [hr.grad(g[loss], g[x]) for loss, x in zip(losses, inputs, strict=True)]
    results = g.run(case.feeds, gradients, backend=backend)
    for x, got, wanted in zip(inputs, results, case.results[2::3], strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-6, err_msg=x, strict=True)


def loaded(tmp_path, text):
    (tmp_path / "g.pbtxt").write_text(placeholder("a", "INT32") + placeholder("b", "INT32") + text)
    return hr.load(tmp_path / "g.pbtxt")


@pytest.mark.parametrize(
    ("op", "expected"),
    [("Div", -3), ("TruncateDiv", -3), ("FloorDiv", -4), ("FloorMod", 1), ("Mod", -1)],
)
def test_dividing_an_integer_by_zero_is_an_error(op, expected, backend, tmp_path):
    g = loaded(tmp_path, node("y", op, "a", "b"))
    assert g.run({"a": [-7], "b": [2]}, "y", backend=backend).tolist() == [expected]
    assert g.run({"a": np.int32([]), "b": [0]}, "y", backend=backend).size == 0
    with pytest.raises(hr.RunError, match=f"(?s)'y' \\({op}\\).*divided by zero"):
        g.run({"a": [1, 2], "b": [1, 0]}, "y", backend=backend)


def test_a_division_that_no_fetch_needs_does_not_fail_its_function(tmp_path):
    body = [node("q", "FloorDiv", "p", "r"), node("n", "Neg", "p")]
    text = node("call", "PartitionedCall", "a", "b", f='func { name: "f" }')
    g = loaded(tmp_path, text + library(function("f", ["p", "r"], body, ["q:z:0", "n:y:0"])))
    assert g.run({"a": 3}, "call:1", backend="numpy") == -3
    with pytest.raises(hr.RunError, match="divided by zero"):
        g.run({"a": 3, "b": 0}, "call:0", backend="numpy")
