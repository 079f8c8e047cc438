"""The ops over strings and tables stay readable as they were first written."""

import json
from pathlib import Path

import numpy as np

import headrace as hr

FIXTURES = Path(__file__).parents[2] / "formats" / "hr" / "fixtures"


def test_ragged_rows_pass_through_strings(backend):
    results = hr.load(FIXTURES / "rows.hr").run({"values": [4, 5, 6]}, backend=backend)
    assert [x.tolist() for x in results.values()] == [[6, 4, 5], [0, 1, 3]]


def test_the_file_gives_its_answers(backend):
    answers = json.loads((FIXTURES / "strings.json").read_text())
    results = hr.load(FIXTURES / "strings.hr").run({"x": answers.pop("x")}, backend=backend)
    as_text = np.frompyfunc(bytes.decode, 1, 1)
    plain = {key: (as_text(x) if x.dtype == object else x).tolist() for key, x in results.items()}
    assert plain == answers


def test_a_tensor_passes_through_its_serialised_form(backend):
    g = hr.load(FIXTURES / "printed.hr")
    text = g.run({"x": [[1, 2, 3], [4, 5, 6]]}, "text", backend=backend)
    assert text.item() == b"[[1 ... 3]\n [4 ... 6]]"
