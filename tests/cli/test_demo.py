"""The demo's model gives the answer that TensorFlow gave, and learns other images."""

import json
import runpy
from pathlib import Path

import numpy as np

DEMO = Path(__file__).parents[2] / "examples" / "digits"
RANGE = ["--pixel-range", "0..1"]


def test_the_demo_agrees_with_tensorflow(headrace, backend):
    expected = json.loads((DEMO / "expected.json").read_text())
    options = ["--labels", DEMO / "labels.txt", "--backend", backend, "-o", "scores.npy"]
    _, _, best, *_ = headrace("run", DEMO / "digits.pb", DEMO / "sample.png", *RANGE, *options)
    assert best.endswith(expected["label"])
    np.testing.assert_allclose(np.load("scores.npy"), [expected["scores"]], rtol=1e-4)


def test_the_demo_learns_chalk_digits(headrace):
    runpy.run_path(DEMO / "chalk.py")["write"](Path("chalk"))
    options = ["one.png", "--backend", "numpy"]
    before = headrace("run", DEMO / "digits.pb", *RANGE, *options, "--labels", DEMO / "labels.txt")
    report = headrace("finetune", DEMO / "digits.pb", "chalk", *RANGE, "-o", "chalk.hr")
    (accuracy,) = (float(line.split()[1]) for line in report if line.startswith("accuracy"))
    assert accuracy > 0.9
    assert headrace("run", "chalk.hr", *options)[2].endswith(" one")
    assert not before[2].endswith(" one")
