"""The ops of strings, tables, records, and sparse and ragged tensors give TensorFlow's answers."""

import io

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import resaved
from formats.tensorflow.recorded import FIXTURES, Case, node, placeholder

CASES = {}
for file in ("text.npz", "uneven.npz", "serving.npz"):
    with np.load(FIXTURES / file) as archive:
        CASES.update(archive)

NATIVE = ["hashes-rank", "splitting-rank", "tables-rank", "examples-rank", "mapped_rows-rank"]
NATIVE += ["differentiated-rank", "gradient_through_lists-rank", "generator-rank"]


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


def parsing(dtype):
    text = placeholder("x", "STRING") + node("y", "ParseTensor", "x", out_type=f"type: DT_{dtype}")
    return hr.load(io.BytesIO(text.encode()))


@pytest.mark.parametrize(
    "record",
    [b"", b"\xff", b"\x08\x03\x12\x00\x22\x04abcd", b"\x08\x01\x12\x00\x22\x03abc", b"\x08\x15"],
    ids=["empty", "no message", "of int32", "cut off", "a variant"],
)
def test_a_record_that_is_not_the_tensor(record):
    with pytest.raises(hr.RunError, match="is no serialised tensor of float32"):
        parsing("FLOAT").run({"x": record}, backend="numpy")
