"""`headrace inspect`, `headrace bench`, and what all commands share."""

import json
from pathlib import Path

import pytest

import headrace as hr
from headrace.cli import timing


def test_version(headrace):
    assert headrace("--version") == [f"headrace {hr.__version__}"]


def test_inspect_shows_a_model_though_it_cannot_run(headrace, echo_model):
    model = echo_model("Teleport", x=("float", [None, 2]))
    lines = headrace("inspect", model)
    assert {"  x:0: float32[?, 2]", "unsupported ops: Teleport x1"} <= set(lines)
    report = json.loads("".join(headrace("inspect", model, "--json")))
    assert report["inputs"] == {"x:0": {"tensor": "x:0", "dtype": "float32", "shape": [None, 2]}}
    assert (report["ops"], report["control_flow"]) == ({"Placeholder": 1, "Teleport": 1}, False)


@pytest.mark.parametrize("command", ["inspect", "run", "bench"])
@pytest.mark.parametrize("model", ["missing.pb", "letter.txt", "."])
def test_a_file_that_is_no_model_gets_one_line(headrace, command, model):
    Path("letter.txt").write_text("Dear reader,\nthis is no model.\n")
    assert f"'{model}'" in headrace.error(command, model)


def test_bench_draws_the_inputs_that_are_not_given(headrace, echo_model, backend):
    model = echo_model(
        a=("float", [None, 2]), b=("uint8", [None, None]), c=("bool", []), d=("string", [None])
    )
    options = ["--shape", "b=3,4", "--runs", 7, "--backend", backend, "--json"]
    report = json.loads("".join(headrace("bench", model, 'd=["x","y"]', *options)))
    assert report["inputs"] == {"a:0": [1, 2], "b:0": [3, 4], "c:0": [], "d:0": [2]}
    assert report["runs"] == 7
    assert 0 < report["min_ms"] <= report["p10_ms"] <= report["median_ms"] <= report["p90_ms"]


@pytest.mark.parametrize("given", [["--shape", "ids=2,3"], ["ids=[[1,2,3],[4,5,6]]"]])
def test_bench_gives_a_named_dimension_one_size_in_all_inputs(headrace, tmp_path, given):
    g = hr.Graph()
    ids, mask = (g.placeholder(name, "int64", ["batch", "length"]) for name in ("ids", "mask"))
    g.outputs = [ids * mask + g.placeholder("offset", "int64", [None, 1])]
    g.save(model := tmp_path / "model.hr")
    options = ["--runs", 1, "--backend", "numpy", "--json"]
    report = json.loads("".join(headrace("bench", model, *given, *options)))
    assert report["inputs"] == {"ids": [2, 3], "mask": [2, 3], "offset": [1, 1]}


def test_bench_prints_its_report(headrace, echo_model, monkeypatch):
    monkeypatch.setattr(timing, "SECONDS", 0)
    lines = headrace("bench", echo_model(x=("float", None)), "--shape", "8,3")
    assert [line.split(":")[0] for line in lines] == [
        "input",
        "load",
        "first run",
        "median",
        "spread",
    ]
    assert lines[0].endswith("x:0 [8, 3]") and lines[3].endswith("of 5 runs")


@pytest.mark.parametrize(
    ("dtype", "arguments", "message"),
    [
        (
            "float",
            [],
            "'x:0' is float32[?, ?], so its shape is not fixed. Give its sizes with --shape",
        ),
        ("float", ["--shape", "3"], "must be float32[?, ?], but has the shape [3]"),
        ("float", ["--shape", "2x-3"], "--shape takes sizes"),
        ("float", ["--shape", f"{2**40},{2**40}"], "too large"),
        ("float", ["[[1]]", "--shape", "1,1"], "both a value and a --shape"),
        ("string", ["--shape", "1,1"], "Give it a value"),
    ],
)
def test_bench_says_what_it_cannot_draw(headrace, echo_model, dtype, arguments, message):
    assert message in headrace.error("bench", echo_model(x=(dtype, [None, None])), *arguments)
