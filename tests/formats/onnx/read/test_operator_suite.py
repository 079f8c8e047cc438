"""The operator tests that ship in the onnx package: each gives its answer, or is refused."""

import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import headrace as hr

LEFT_OUT = [
    "_expanded",  # the same cases, in other ops
    "bernoulli|training_dropout",  # the answers are NumPy's random draws
    "small_log_probability|small_loss|dft_inverse",  # near 0, finer than our rounding
    "quantizelinear_u?int[24]",  # we hold these types in bytes
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",  # as ONNX Runtime
]


def plain(value):
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_same(found, expected, case):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, case)
    elif expected is None:
        assert found is None
    elif (expected := np.asarray(expected)).dtype.kind in "OU":
        assert np.strings.decode(found.astype("S"), "utf-8").tolist() == expected.tolist()
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(found, expected)
        else:
            rtol = 2**-6 if expected.dtype.name == "bfloat16" else case.rtol
            wide = (x.astype(complex) for x in (found, expected))
            np.testing.assert_allclose(*wide, rtol, case.atol)


def test_the_operator_tests(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = [x for x in collect_testcases(None) if not re.search("|".join(LEFT_OUT), x.name)]
    wrong, refused = {}, []
    for case in cases:
        onnx.save(case.model, path := tmp_path / f"{case.name}.onnx")
        graph = case.model.graph
        for inputs, outputs in case.data_sets:
            feeds = dict(zip((x.name for x in graph.input), plain(inputs), strict=False))
            try:
                found = hr.load(path).run(feeds, [x.name for x in graph.output], backend="numpy")
                assert_same(found, plain(outputs), case)
            except hr.UnsupportedError:
                refused.append(case.name)
            except (AssertionError, hr.Error) as error:
                wrong[case.name] = str(error)
    assert not wrong
    assert len(refused) < 0.06 * len(cases), refused
