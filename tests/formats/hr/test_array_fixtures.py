"""The files that hold ops of arrays, algebra, special functions and gradients stay readable."""

from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from comparing import assert_same

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.mark.parametrize("stem", ["arrays", "special", "trees", "window_gradients"])
def test_a_file_gives_its_answers(backend, stem):
    g = hr.load(FIXTURES / f"{stem}.hr")
    with np.load(FIXTURES / f"{stem}.npz") as arrays:
        answers = dict(arrays)
    results = g.run({name: answers.pop(name) for name in g.inputs}, backend=backend)
    assert results.keys() == answers.keys()
    for name, answer in answers.items():
        assert_same(results[name], answer)
