"""The demo's model gives the answer that TensorFlow gave when it was trained."""

import json
from pathlib import Path

import numpy as np

DEMO = Path(__file__).parents[2] / "examples" / "digits"


def test_the_demo_agrees_with_tensorflow(headrace, backend):
    expected = json.loads((DEMO / "expected.json").read_text())
    options = ["--labels", DEMO / "labels.txt", "--backend", backend, "-o", "scores.npy"]
    _, _, best, *_ = headrace("run", DEMO / "digits.pb", DEMO / "sample.png", *options)
    assert best.endswith(expected["label"])
    np.testing.assert_allclose(np.load("scores.npy"), [expected["scores"]], rtol=1e-4)
