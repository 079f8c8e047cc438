"""Single nodes against ONNX Runtime's stored answers."""

from pathlib import Path

import numpy as np
import pytest

from formats.onnx.read.fixtures.nodes import cases
from formats.onnx.read.texts import loaded

CASES = cases()
NATIVE = [name for name in CASES if name.endswith("-0")]


@pytest.fixture(scope="module")
def answers():
    with np.load(Path(__file__).with_name("fixtures") / "answers.npz") as file:
        return dict(file)


def check(name, answers, sizes, backend):
    case = CASES[name]
    results = loaded(case.model(sizes)).run({"in0": case.inputs[0]}, backend=backend)
    assert len(results) == case.outputs
    for i, got in enumerate(results.values()):
        np.testing.assert_allclose(got, answers[f"{name}:{i}"], rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_with_declared_and_open_sizes(name, answers):
    check(name, answers, "declared", "numpy")
    check(name, answers, "open", "numpy")


@pytest.mark.parametrize("name", [n for n in NATIVE if CASES[n].op != "Pad"])
def test_with_an_unknown_rank_on_generated_code(name, answers):
    check(name, answers, "rank", "native")


X = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4)


@pytest.mark.parametrize(
    ("node", "axes", "expected"),
    [
        ("ReduceSum(x, a)", [-1, 0], X.sum((0, 3), keepdims=True)),
        ("ReduceMax<keepdims=0>(x, a)", [2], X.max(2)),
        ("Squeeze(x, a)", [-3], X[:, 0]),
        ("Unsqueeze(x, a)", [4, 0], X[None, :, :, :, None]),
        ("CumSum(x, a)", [2], X.cumsum(2)),
        ("Slice(x, a, zero, a, a)", [-2], X[:, :, -2:0:-2]),
        ("Pad(x, pads, , a)", [2], np.pad(X, [(0, 0), (0, 0), (1, 2), (0, 0)])),
    ],
)
def test_axes_that_are_fed(node, axes, expected):
    g = loaded(f"""g (float[2,1,3,4] x, int64[{len(axes)}] a) => (float[] y)
        <int64[1] zero = {{0}}, int64[2] pads = {{1, 2}}> {{ y = {node} }}""")
    result = g.run({"x": X, "a": axes}, "y", backend="numpy")
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("y = StringConcat(x, x)", [b"a Ba B", b"TheThe", b"1.51.5"]),
        ("y, n = StringSplit(x)", [[b"a", b"B"], [b"The", b""], [b"1.5", b""]]),
        ("t, y = StringSplit<maxsplit=2>(x)", [2, 1, 1]),
        ('y = RegexFullMatch<pattern="[a-zA-Z]+">(x)', [False, True, False]),
        (
            'y = StringNormalizer<stopwords=["the"], case_change_action="UPPER">(x)',
            [b"A B", b"1.5"],
        ),
        ("last = Gather(x, two)  y = Cast<to=1>(last)", 1.5),
        ("y = Cast<to=8>(numbers)", [b"0.25", b"-INF", b"NaN"]),
        (
            """y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2,
                max_skip_count=1, ngram_counts=[0, 1], ngram_indexes=[2, 0, 1],
                pool_strings=["The", "a B", "1.5", "1.5", "The"]>(x)""",
            [1, 0, 1],
        ),
    ],
)
def test_strings(node, expected):
    g = loaded(f"""g (string[3] x) => (string[] y)
        <int64 two = {{2}}, float[3] numbers = {{0.25, -inf, nan}}> {{ {node} }}""")
    assert g.run({"x": ["a B", "The", "1.5"]}, "y", backend="numpy").tolist() == expected
