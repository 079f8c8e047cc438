"""`headrace check`, `diff` and `view`."""

from pathlib import Path

import numpy as np
import pytest

import headrace as hr


def save(path, function):
    g = hr.Graph()
    function(g.placeholder("x", "float32", [None]), name="inner")
    hr.negative(g["inner"], name="y")
    g.save(path)


@pytest.fixture(autouse=True)
def models(headrace):
    save("sqrt.hr", hr.sqrt)
    save("abs.hr", hr.abs)


def test_check_tells_by_its_status(headrace):
    assert headrace("check", "sqrt.hr", "[0,1]") == ["No NaN or infinity in 2 nodes."]
    assert headrace.finding("check", "sqrt.hr", "[1,-4]")[:2] == [
        "'inner' (sqrt) makes NaN",
        "  at [1]: sqrt(-4) = nan",
    ]
    for option in ("--backward", "--wrt=x"):
        lines = headrace.finding("check", "sqrt.hr", "[0,1]", option)
        assert lines[0] == "'inner' (sqrt) in the backward pass makes infinity"


def test_drawn_inputs_are_announced(headrace):
    assert headrace("check", "sqrt.hr", "--shape=5")[0] == "x: random, [5]"
    lines = headrace("diff", "sqrt.hr", "numpy")
    assert lines[0] == "x: random, [1]" and lines[1].startswith("They agree in all 3 tensors")


def test_diff_of_two_models(headrace):
    assert headrace.finding("diff", "sqrt.hr", "abs.hr", "[1,4]", "--backend=numpy") == [
        "The first difference is in 'inner', from 'inner' (sqrt)",
        "  1 of 2 values differ, such as 2 against 4 at [1]",
        "Tensors that agree before it: 1, exactly.",
        "Results that differ: 'y'.",
    ]


def test_diff_against_saved_tensors(headrace):
    np.savez("saved.npz", x=[4, 9], inner=[2, 3], y=[-2, -3])
    assert headrace("diff", "sqrt.hr", "saved.npz", "--backend=numpy")[0].startswith("They agree")
    assert "'inner'" in headrace.finding("diff", "abs.hr", "saved.npz", "--backend=numpy")[0]
    np.savez("nameless.npz", [1])
    assert "has no name" in headrace.error("diff", "abs.hr", "nameless.npz")
    assert "does not exist" in headrace.error("diff", "abs.hr", "absent.npz")


def test_view_writes_a_page(headrace):
    assert headrace("view", "sqrt.hr") == ["sqrt.html: 3 nodes"]
    assert "<title>sqrt.hr</title>" in Path("sqrt.html").read_text("utf-8")
    lines = headrace("view", "sqrt.hr", "--shape=2", "--backend=numpy", "-o", "run.html")
    assert lines == ["x: random, [2]", "run.html: 3 nodes"]
    assert "must end in .html" in headrace.error("view", "sqrt.hr", "-o", "sqrt.hr")
    assert "'nosuch'" in headrace.error("view", "sqrt.hr", "-f", "nosuch", "-o", "none.html")
    assert not Path("none.html").exists()
