"""The ops of strings, tables, records, and sparse and ragged tensors give TensorFlow's answers."""

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import resaved
from formats.recorded import FIXTURES, Case

CASES = {}
for file in ("text.npz", "uneven.npz"):
    with np.load(FIXTURES / file) as archive:
        CASES.update(archive)

NATIVE = ["hashes-rank", "splitting-rank", "tables-rank", "examples-rank", "mapped_rows-rank"]


def restored(array):
    return np.vectorize(bytes.fromhex, otypes=[object])(array) if array.dtype.kind == "U" else array


@pytest.mark.parametrize(
    ("name", "engine"), [(name, "numpy") for name in CASES] + [(name, "native") for name in NATIVE]
)
def test_results_are_tensorflows(name, engine, tmp_path):
    case = Case(name, tmp_path, CASES)
    feeds = {key: restored(x) for key, x in case.feeds.items()}
    results = resaved(hr.load(case.path)).run(feeds, case.fetches, backend=engine)
    for fetch, got, wanted in zip(case.fetches, results, case.results, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, err_msg=fetch, strict=True)
        else:
            np.testing.assert_array_equal(got, restored(wanted), err_msg=fetch, strict=True)
