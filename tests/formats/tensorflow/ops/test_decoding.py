"""Beam searches, sets and deferred nodes, against what TensorFlow gave."""

import io

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.recorded import FIXTURES, Case, node, placeholder

with np.load(FIXTURES / "decoding.npz") as archive:
    CASES = dict(archive)


def decoded(x):
    return np.vectorize(bytes.fromhex, otypes=[object])(x) if x.dtype.kind == "U" else x


@pytest.mark.parametrize("name", CASES)
def test_results_are_tensorflows_after_saving(name, backend, tmp_path):
    case = Case(name, tmp_path, CASES)
    hr.load(case.path).save(file := io.BytesIO())
    g = hr.load(io.BytesIO(file.getvalue()))
    assert not g.summary().unsupported
    feeds = {key: decoded(x) for key, x in case.feeds.items()}
    results = g.run(feeds, case.fetches, backend=backend)
    for fetch, got, wanted in zip(case.fetches, results, case.results, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-5, err_msg=fetch, strict=True)
        else:
            np.testing.assert_array_equal(got, decoded(wanted), err_msg=fetch, strict=True)


@pytest.mark.parametrize(
    ("length", "problem"), [(3, "exceeds the 2 steps"), (0, "only 1 of the 2")]
)
def test_a_search_that_cannot_be_made(load, length, problem):
    search = node("y", "CTCBeamSearchDecoder", "x", "n", beam_width="i: 4", top_paths="i: 2")
    g = load(placeholder("x"), placeholder("n", "INT32"), search)
    with pytest.raises(hr.RunError, match=problem):
        g.run({"x": np.zeros((2, 1, 3)), "n": [length]}, backend="numpy")


@pytest.mark.parametrize(("b", "problem"), [([[1]], "different shapes"), ([1, 2], "two axes")])
def test_sets_that_do_not_fit(load, b, problem):
    union = node("y", "DenseToDenseSetOperation", "a", "b", set_operation='s: "union"')
    g = load(placeholder("a", "INT32"), placeholder("b", "INT32"), union)
    with pytest.raises(hr.Error, match=problem):
        g.run({"a": [[1], [2]], "b": b}, backend="numpy")
