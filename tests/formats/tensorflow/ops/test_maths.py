"""TensorFlow's ops of arrays, algebra, bits and random numbers: its answers, and its refusals."""

import sys

import numpy as np
import pytest
import scipy.stats

import headrace as hr
from formats.tensorflow.recorded import FIXTURES, Case, const, node, placeholder

with np.load(FIXTURES / "maths.npz") as archive:
    CASES = dict(archive)

RUNS = [(name, "numpy") for name in CASES] + [("scatters-rank", "native")]


@pytest.mark.parametrize(("name", "engine"), RUNS)
def test_results_are_tensorflows(name, engine, tmp_path):
    case = Case(name, tmp_path, CASES)
    results = hr.load(case.path).run(case.feeds, case.fetches, backend=engine)
    for fetch, got, wanted in zip(case.fetches, results, case.results, strict=True):
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=fetch, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=fetch, strict=True)


def test_axes_of_the_run_leave_the_rank_known(tmp_path):
    case = Case("axes_of_the_run-rank", tmp_path, CASES)
    g = hr.load(case.path)
    assert [g[fetch].ndim for fetch in case.fetches] == [result.ndim for result in case.results]


def loaded(folder, op, *arrays, **attributes):
    """A graph of one op over placeholders, and its feeds."""
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(arrays)}
    text = [placeholder(k, "FLOAT" if x.dtype.kind == "f" else "INT32") for k, x in feeds.items()]
    (folder / "graph.pbtxt").write_text("".join([*text, node("y", op, *feeds, **attributes)]))
    return hr.load(folder / "graph.pbtxt"), feeds


ROWS = np.ones((2, 3))


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "message"),
    [
        ("Sum", [ROWS, [2]], {}, "index 2 is outside an axis of size 2"),
        ("Cumsum", [ROWS, -3], {}, "index -3 is outside"),
        ("Transpose", [ROWS, [0, 0]], {}, "no permutation"),
        ("InvertPermutation", [[1, 1]], {}, "no permutation"),
        ("UnsortedSegmentSum", [ROWS, [0, 2], 2], {}, "index 2.* outside an axis of size 2"),
        ("ScatterNd", [[[5]], [1.0], [4]], {}, "index 5.* outside an axis of size 4"),
        ("Bincount", [[1, -1], 3, [1.0, 1.0]], {}, "negative"),
        ("DynamicPartition", [ROWS, [0, 2]], {"num_partitions": "i: 2"}, "only 2 partitions"),
        ("MatrixSetDiag", [ROWS, [1.0, 2.0, 3.0]], {}, "do not fit"),
        ("MatrixInverse", [ROWS[:, :2]], {}, "singular"),
        ("HistogramFixedWidth", [ROWS, [1.0, 1.0], 3], {}, "must rise"),
        ("UnravelIndex", [6, [2, 3]], {}, "outside the shape"),
    ],
)
def test_what_tensorflow_refuses_is_refused(op, arrays, attributes, message, tmp_path):
    g, feeds = loaded(tmp_path, op, *arrays, **attributes)
    with pytest.raises(hr.Error, match=f"(?s)'y' \\({op}\\).*{message}"):
        g.run(feeds, "y", backend="numpy")


def test_fake_quantisation_passes_the_gradient_within_its_range(tmp_path):
    g, feeds = loaded(tmp_path, "FakeQuantWithMinMaxVars", [-3, -2, 0.3, 0.9, 5.0], -1.0, 1.0)
    gradients = g.run(feeds, hr.grad(g["y"], list(g.inputs.values())), backend="numpy")
    assert [gradient.tolist() for gradient in gradients] == [[0, 0, 1, 1, 0], 2, 1]


def test_gamma_draws_follow_their_distribution(tmp_path):
    g, feeds = loaded(tmp_path, "RandomGamma", [2000], [0.5, 4.0], seed="i: 1")
    for draws, shape in zip(g.run(feeds, "y", backend="numpy").T, [0.5, 4.0], strict=True):
        assert scipy.stats.kstest(draws, scipy.stats.gamma(shape).cdf).pvalue > 0.01


def test_the_ops_that_only_tfjs_has(tmp_path):
    text = const("shape", [2], shape=[1]) + node("ones", "Ones", "shape", T="type: DT_INT32")
    (tmp_path / "graph.pbtxt").write_text(text + node("zeros", "Zeros", "shape", T="type: DT_BOOL"))
    results = hr.load(tmp_path / "graph.pbtxt").run({}, backend="numpy")
    assert [x.tolist() for x in results.values()] == [[1, 1], [False, False]]


def test_a_special_function_names_the_extra_that_it_needs(tmp_path, monkeypatch, backend):
    g, feeds = loaded(tmp_path, "Digamma", [1.0])
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    with pytest.raises(hr.UnsupportedError, match='pip install "scipy>='):
        g.run(feeds, "y", backend=backend)


def test_the_triangle_that_eigenvalues_ignore_has_no_gradient(tmp_path):
    g, feeds = loaded(tmp_path, "SelfAdjointEigV2", [[0.0, 9.0], [1.0, 0.0]])
    largest = g.run(feeds, hr.grad(g["y"][1], g["x0"]), backend="numpy")
    np.testing.assert_allclose(largest, [[0.5, 0], [1, 0.5]], atol=1e-6)
