"""Names and strings from a model stay text, in a terminal and in a spreadsheet."""

import csv
import io

import numpy as np
import pytest
from click.testing import CliRunner

import headrace as hr
from headrace.cli.main import main
from headrace.errors import as_cell

NAME = "é\x1b]0;title\x07\x9b2J\r\u202e"
SHOWN = r"é\x1b]0;title\x07\x9b2J\r\u202e"
CELLS = {
    **{x: f"'{x}" for x in ("=1+1", "@SUM(A1)", "+cmd|'/c'!A1", "-2+3", "\t=1", "-1\n=A1")},
    **{x: x for x in ("-1.5e-3", "+7", "-", "a=b", "")},
}


@pytest.fixture
def g():
    g = hr.Graph()
    hr.tanh(g.placeholder(f"x{NAME}", "float32", [1]), name=f"y{NAME}")
    g.outputs = {**g.outputs, "text": g.constant(np.array([NAME]))}
    return g


def assert_plain(text):
    assert SHOWN in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "arguments", [["inspect"], ["run", "[1]"], ["bench", "--runs=1"], ["convert", "copy.hr"]]
)
def test_the_command_prints_no_control_characters(g, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g.save("model.hr")
    assert_plain(CliRunner().invoke(main, [arguments[0], "model.hr", *arguments[1:]]).output)


def test_nor_do_errors_plans_and_traces(g):
    for fetch in (f"y{NAME}", "absent"):
        with pytest.raises(hr.Error) as caught:
            g.run({}, fetch)
        assert_plain(str(caught.value))
    assert_plain(str(g.explain(backend="numpy")))
    g.run({f"x{NAME}": [1.0]}, listeners=[hr.listeners.Tracer(trace := io.StringIO())])
    assert_plain(trace.getvalue())


def test_a_table_of_results_holds_no_formula(tmp_path):
    data = {"text": np.array(list(CELLS))}
    hr.prep.apply(
        hr.prep.analyze(lambda row: {"=name": row["text"]}, data), data, tmp_path / "out.csv"
    )
    with open(tmp_path / "out.csv", newline="") as file:
        assert [cell for (cell,) in csv.reader(file)] == ["'=name", *CELLS.values()]
    assert list(map(as_cell, CELLS)) == list(CELLS.values())


def test_nor_does_the_log_of_a_fit(tmp_path):
    log = hr.listeners.CsvLog(tmp_path / "log.csv")
    log.on_start(hr.listeners.Event("fit", None, 0, 0, {}, {}))
    for epoch in (1, 2):
        log.on_epoch(hr.listeners.Event("fit", None, epoch, epoch, {"=A1": -0.5}, {}))
    assert (tmp_path / "log.csv").read_text().split() == ["epoch,step,'=A1", "1,1,-0.5", "2,2,-0.5"]
