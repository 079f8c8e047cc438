"""The models that fixtures/make_models.py saved, with TensorFlow's answers."""

from pathlib import Path

import numpy as np

MODELS = Path(__file__).parent / "fixtures"

with np.load(MODELS / "answers.npz") as archive:
    ANSWERS = dict(archive)
X, WORDS = ANSWERS["x"], ANSWERS["words"]


def assert_answer(result, key):
    expected = ANSWERS[key]
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5, strict=True)
    else:
        assert result.tolist() == expected.tolist()


def assert_answers(results, prefix):
    assert results
    for key, result in results.items():
        assert_answer(result, f"{prefix}/{key}")
