"""Each family of ops, and each form of control flow, against what TensorFlow gave."""

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.recorded import CASES, Case


@pytest.mark.parametrize("name", CASES)
def test_results_are_tensorflows(name, backend, tmp_path):
    case = Case(name, tmp_path)
    results = hr.load(case.path).run(case.feeds, case.fetches, backend=backend)
    for fetch, got, wanted in zip(case.fetches, results, case.results, strict=True):
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=fetch, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=fetch, strict=True)


@pytest.mark.parametrize("name", [name for name in CASES if "nothing" not in name])
def test_known_ranks_stay_known(name, tmp_path):
    case = Case(name, tmp_path)
    g = hr.load(case.path)
    unknown = [fetch for fetch in case.fetches if g[fetch].ndim is None]
    assert unknown in ([], ["PlaceholderWithDefault:0"])
