"""`headrace prep`, and `headrace run` on tables and records."""

import json
import re
import shlex
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import headrace as hr

SCRIPT = """
from headrace import prep

def features(row):
    return {"x": row["x"] - prep.min(row["x"]), "id": prep.compute_and_apply_vocabulary(row["s"])}

def words(row):
    return {"tags": row["tags"], "most": prep.max(prep.word_count(row["tags"]))}
"""


@pytest.fixture(autouse=True)
def files(headrace, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("script.py").write_text(SCRIPT)
    Path("in.csv").write_text("x,s,spare\n3,a,0\n5,b,0\n4,a,0\n7,,0\n")


def test_analysing_applying_and_running(headrace):
    lines = headrace("prep", "analyze", "script.py", "in.csv", "-o", "g.hr", "-q")
    assert lines == ["inputs: x, s", "outputs: x, id", "vocabulary s: 2 tokens"]
    for command in (["prep", "apply", "-q"], ["run"]):
        assert headrace(*command, "g.hr", "in.csv", "-o", "out.csv") == ["out.csv: 4 rows"]
        assert Path("out.csv").read_text() == '"x","id"\n0,0\n2,1\n1,0\n4,-1\n'
        headrace(*command, "g.hr", "in.csv", "in.csv", "-f", "id", "-o", "out.parquet")
        assert pq.read_table("out.parquet").to_pydict() == {"id": [0, 1, 0, -1] * 2}
    headrace("run", "g.hr", '[{"x": 4, "spare": 1}, {"x": 5, "s": "b"}]', "-o", "out.json")
    assert json.loads(Path("out.json").read_text()) == {"x": [1, 2], "id": [-1, 1]}


def test_progress_goes_to_standard_error(headrace):
    result = headrace.invoke(
        ["prep", "analyze", "script.py", "in.csv", "-o", "g.hr", "--hold-out", 0.25]
    )
    assert re.fullmatch(r"phase 1/1  3 rows \(.* s\)\n", result.stderr)
    result = headrace.invoke(["prep", "apply", "g.hr", "in.csv", "-o", "out.csv"])
    assert re.fullmatch(r"apply  4 rows \(.* s\)\n", result.stderr)


def test_a_named_function_on_lists(headrace):
    Path("in.jsonl").write_text('{"tags": ["a", "b"]}\n{}\n')
    assert headrace("prep", "analyze", "script.py:words", "in.jsonl", "--phases")[0] == "phase 1"
    headrace("prep", "analyze", "script.py:words", "in.jsonl", "-o", "g.hr", "-q")
    headrace("run", "g.hr", "in.jsonl", "-o", "out.pq")
    assert pq.read_table("out.pq").to_pydict() == {"tags": [["a", "b"], []], "most": [2, 2]}
    assert headrace("run", "g.hr", "in.jsonl", "-f", "tags/values") == [
        "tags/values: string[2] ['a' 'b']"
    ]


@pytest.mark.parametrize("rows", [None, 1])
def test_any_model_scores_a_table(headrace, echo_model, rows):
    model = echo_model("Neg", x=("float", [rows]))
    headrace("run", model, "in.csv", "-o", "out.json")
    assert json.loads(Path("out.json").read_text()) == {"x_out:0": [-3, -5, -4, -7]}
    headrace("run", model, "*.csv", "-o", "out.pq")
    assert pq.read_table("out.pq").to_pydict() == {"x_out:0": [-3, -5, -4, -7]}


def test_a_message_names_the_commands_own_option(headrace):
    Path("in.csv").write_text("x;s\n1,250;a\n2,500;b\n")
    words = ["prep", "analyze", "script.py", "in.csv", "-o", "g.hr", "-q"]
    assert "as in --decimal ','" in headrace.error(*words)
    assert not Path("g.hr").exists()
    headrace(*words, "--decimal", ",")
    assert hr.load("g.hr").run({"x": 2}, "x", backend="numpy") == 0.75
    assert "as in --type 'x=float64'" in headrace.error(
        *words, "--decimal", ",", "--type", "x=int64"
    )


@pytest.mark.parametrize("cells", [["01/02/2024", "02/03/2024"], ["1", "2", "no reply"]])
def test_the_option_that_a_message_names_works(headrace, cells):
    Path("in.csv").write_text("x,s\n" + "".join(f"{cell},a\n" for cell in cells))
    words = ["prep", "analyze", "script.py", "in.csv", "-o", "g.hr", "-q"]
    advice = re.search(r"--\w+ '.*?'", headrace.error(*words))[0]
    assert headrace(*words, *shlex.split(advice))[0] == "inputs: x, s"


@pytest.mark.parametrize(
    ("script", "data", "message"),
    [
        ("absent.py", "in.csv", "no Python file 'absent.py'"),
        ("script.py:other", "in.csv", "has no function 'other'"),
        ("script.py", "*.tsv", "No file or folder matches '*.tsv'"),
        ("script.py:words", "in.csv", "no column 'tags'"),
    ],
)
def test_what_is_not_there_is_named(headrace, script, data, message):
    assert message in headrace.error("prep", "analyze", script, data, "-o", "g.hr")


def test_columns_are_kept_and_text_is_printed_as_text(headrace):
    Path("in.csv").write_text("key,x,s\n007,3,Zürich\n,5,\x1b[2J\n", "utf-8")
    headrace("prep", "analyze", "script.py", "in.csv", "-o", "g.hr", "-q")
    for command in (["prep", "apply", "-q"], ["run"]):
        headrace(*command, "g.hr", "in.csv", "--keep", "key", "-f", "x", "-o", "out.csv")
        assert Path("out.csv").read_text() == '"key","x"\n"007",0\n,2\n'
        assert "with --fetch" in headrace.error(*command, "g.hr", "in.csv", "--keep=x", "-oo.csv")
    lines = headrace(
        "run", "g.hr", "in.csv", "--keep", "key", "-fs", "--batch-size=1", "-oout.json"
    )
    assert lines == ["key: string[2] ['007' None]", r"s: string[2] ['Zürich' '\x1b[2J']"]
    assert json.loads(Path("out.json").read_text())["key"] == ["007", None]
    assert "must be a table" in headrace.invoke(["run", "g.hr", '{"x": 1}', "--keep=x"]).stderr
