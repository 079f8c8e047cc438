"""Float16 arithmetic is carried in float32. The expected values are ONNX Runtime's."""

import copy

import numpy as np
import pytest

import headrace as hr
from formats.onnx.read.texts import loaded

FEEDS = {"x": np.float16([[300, 2]])}  # the square of 300 is beyond float16


def model(nodes):
    return loaded(f"g (float16[1,2] x) => (float16[] y) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("s = Mul(x, x)  y = Sqrt(s)", [300, 2]),
        ("s = Mul(x, x)  t = Identity(s)  y = Sqrt(t)", [300, 2]),
        ("s = Mul(x, x)  t = Flatten(s)  y = Sqrt(t)", [300, 2]),
        ("t = Transpose(x)  s = MatMul(x, t)  y = Sqrt(s)", [300]),
        ("s = Mul(x, x)  t = Cast<to=1>(s)  r = Sqrt(t)  y = Cast<to=10>(r)", [300, 2]),
        ("w = Cast<to=1>(x)  s = Mul(w, w)  t = Cast<to=10>(s)  y = Sqrt(t)", [300, 2]),
        (
            """w = Cast<to=1>(x)  s = Mul(w, w)  t = Cast<to=10>(s)
               u = Cast<to=1>(t)  r = Sqrt(u)  y = Cast<to=10>(r)""",
            [np.inf, 2],
        ),
    ],
)
def test_only_a_pair_of_casts_rounds(nodes, expected, backend):
    result = copy.deepcopy(model(nodes)).run(FEEDS, "y", backend=backend)
    np.testing.assert_array_equal(result, np.float16([expected]), strict=True)


def test_an_inner_tensor_is_fed_and_fetched_as_float16(backend):
    g = model("s = Mul(x, x)  y = Sqrt(s)")
    s, y = g.run(FEEDS, ["s", "y"], backend=backend)
    assert (s.dtype, s.tolist(), y.tolist()) == (np.float16, [[np.inf, 4]], [[300, 2]])
    assert g.run({"s": np.float16([[9, 16]])}, "y", backend=backend).tolist() == [[3, 4]]


def test_gradients_are_carried_too(backend):
    g = model("s = Mul(x, x)  t = Mul(s, s)  r = Sqrt(t)  y = Sqrt(r)")
    gradient = g.run(FEEDS, hr.grad(hr.sum(g["y"]), g["x"]), backend=backend)
    np.testing.assert_array_equal(gradient, np.float16([[1, 1]]), strict=True)


def test_unfreezing_finds_the_weights_behind_their_casts():
    g = loaded("""g (float16[1,2] x) => (float16[] y)
        <float16[2,1] w = {15360, 15360}, float16[1] b = {15360}>
        { s = MatMul(x, w)  y = Add(s, b) }""")
    hr.edit.unfreeze(g)
    assert list(g.variables) == ["w", "b"]
