"""Each elementwise `Function`, with no case of its own: kernels, VJPs, saving and export."""

import io
import itertools

import numpy as np
import onnxruntime
import pytest

import headrace as hr
from differences import assert_gradients
from every_op import FUNCTIONS
from formats.hr.saved import as_bytes
from headrace.formats.hr.table import OPS
from headrace.formats.onnx.write.ops.inexpressible import INEXPRESSIBLE
from headrace.formats.onnx.write.registry import EXPORTERS
from headrace.ops.elementwise.family import Function

# None lies at a kink, and no two have a whole ratio.
POINTS = np.array([-2.71, -1.37, -0.61, -0.23, 0.19, 0.43, 0.83, 1.31, 2.93])
SAMPLES = {
    "f": POINTS.astype("float32"),
    "i": np.int32([1, 2, 3, 7]),
    "u": np.uint64([1, 2, 3, 7]),
    "b": np.array([False, True]),
}
CASES = [(name, kind) for name, f in FUNCTIONS.items() for kind in SAMPLES if kind in f.accepts]
# No model gives complex numbers.
EXPORTED = [case for case in CASES if case[0] not in (*INEXPRESSIBLE, "complex")]
WITH_VJPS = [
    name
    for name, f in FUNCTIONS.items()
    if "f" in f.accepts and f.yields(POINTS.dtype) == POINTS.dtype
]


def operands(name, samples):
    """All combinations of the samples at which the function is finite."""
    rows = np.array(list(itertools.product(samples, repeat=OPS[name].inputs[0])))
    with np.errstate(all="ignore"):
        kept = rows[np.isfinite(FUNCTIONS[name].evaluate(*rows.T))]
    assert len(kept) >= 2
    return [np.ascontiguousarray(column) for column in kept.T]


def applied(function, arrays):
    g = hr.Graph()
    feeds = {f"x{i}": array for i, array in enumerate(arrays)}
    g.outputs = {"y": function(*(g.placeholder(key, x.dtype, [None]) for key, x in feeds.items()))}
    return g, feeds


def assert_close(actual, expected):
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def run_in_onnx_runtime(g, feeds, path):
    g.save(path)
    return onnxruntime.InferenceSession(path).run(None, feeds)[0]


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_it_is_saved_and_each_back_end_agrees_with_its_kernel(backend, name, kind):
    arrays = operands(name, SAMPLES[kind])
    g, feeds = applied(FUNCTIONS[name], arrays)
    result = hr.load(io.BytesIO(as_bytes(g))).run(feeds, backend=backend)["y"]
    assert_close(result, FUNCTIONS[name].evaluate(*arrays))


@pytest.mark.parametrize("name", WITH_VJPS)
def test_its_vjps_agree_with_finite_differences(name):
    function = FUNCTIONS[name]
    # A tie between two operands can be a kink.
    first, *others = operands(name, POINTS)
    apart = np.all([first != other for other in others] or [first == first], 0)
    assert_gradients("numpy", function, *(x[apart] for x in (first, *others)), order=1)


@pytest.mark.parametrize(("name", "kind"), EXPORTED)
def test_its_export_and_its_traced_formula_agree_with_its_kernel(name, kind, tmp_path):
    function, arrays = FUNCTIONS[name], operands(name, SAMPLES[kind])
    expected = function.evaluate(*arrays)
    forms = [function]
    if name in EXPORTERS and function.has_formula(arrays[0].dtype):
        unlisted = Function("unlisted", None, function.formula, function.accepts, function.yields)
        forms.append(unlisted)
    for form in forms:
        assert_close(run_in_onnx_runtime(*applied(form, arrays), tmp_path / "m.onnx"), expected)
