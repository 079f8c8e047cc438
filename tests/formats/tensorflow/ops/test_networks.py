"""The rarer ops of networks and images, against what TensorFlow gave."""

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.recorded import FIXTURES, Case

with np.load(FIXTURES / "networks.npz") as archive:
    CASES = dict(archive)

# These are compositions, so a few of each case tell whether generated code agrees.
NATIVE = ["windows-rank", "resizes-rank", "detections-rank", "served-rank-functions"]


@pytest.mark.parametrize(
    ("name", "backend"), [*((name, "numpy") for name in CASES), *((n, "native") for n in NATIVE)]
)
def test_results_are_tensorflows(name, backend, tmp_path):
    case = Case(name, tmp_path, CASES)
    count = len(case.fetches) if backend == "numpy" else 5
    results = hr.load(case.path).run(case.feeds, case.fetches[-count:], backend=backend)
    for fetch, got, want in zip(case.fetches[-count:], results, case.results[-count:], strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, 1e-4, 1e-5, err_msg=fetch, strict=True)
        else:
            np.testing.assert_array_equal(got, want, err_msg=fetch, strict=True)
