"""Dates and durations as people write them, in files, frames and records."""

import ast
import datetime
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import headrace as hr
from headrace import prep
from headrace.data.tables import opening
from headrace.data.tables.text import delimited

PI_DAY = 1710374400  # date -ud 2024-03-14 +%s
FIRST_OF_FEBRUARY, SECOND_OF_JANUARY = 1706745600, 1704153600


def fitted(data):
    return prep.analyze(lambda row: {"y": row["t"] + 0.0}, data)


def scores(g, data):
    return hr.predict(g, data, "y", backend="numpy").tolist()


def written(path, cells):
    if path.suffix == ".csv":
        path.write_text("t,n\n" + "".join(f'"{cell}",1\n' for cell in cells))
    else:
        path.write_text("".join(json.dumps({"t": cell, "n": 1}) + "\n" for cell in cells))
    return path


def advised(error):
    return ast.literal_eval(re.search(r"types=(\{.*?\})", str(error.value))[1])


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2024/03/14", 0),
        ("2024.3.14", 0),
        ("3/14/2024", 0),
        ("14.03.2024", 0),
        ("14-03-2024 01:00", 3600),
        ("14 Mar 2024", 0),
        ("14-MAR-2024", 0),
        ("14MAR2024", 0),
        ("March 14th, 2024", 0),
        ("03/14/2024 12:15:00 AM", 900),
        ("3/14/2024, 12:15\u202fPM", 44100),
        ("Thu, 14 Mar 2024 01:00:00 GMT", 3600),
        ("2024-03-14 01:00:00,25 UTC", 3600.25),
        ("2024-03-14 06:30:00 +0530", 3600),
        ("2024-03-14T01:00:00.250Z", 3600.25),
    ],
)
def test_a_spelling_gives_its_time_in_files_frames_and_records(tmp_path, text, seconds):
    expected = [PI_DAY + seconds]
    g = fitted(written(tmp_path / "t.csv", [text]))
    assert scores(g, tmp_path / "t.csv") == expected
    lines, frame = written(tmp_path / "t.jsonl", [text]), pd.read_csv(tmp_path / "t.csv")
    assert scores(fitted(lines), lines) == scores(g, frame) == expected
    for given in ({"t": text}, frame):
        assert g.run(given, "y", backend="numpy").tolist() == expected


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_one_date_anywhere_settles_the_order_and_the_graph_keeps_it(tmp_path, monkeypatch, name):
    monkeypatch.setattr(opening, "_SAMPLE_BYTES", 50)
    monkeypatch.setattr(opening, "_FEWEST_SAMPLE_BYTES", 50)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 64)
    path = written(tmp_path / name, ["01/02/2024"] * 30 + ["14/03/2024"])
    fitted(path).save(tmp_path / "m.hr")
    g = hr.load(tmp_path / "m.hr")
    assert scores(g, path) == [FIRST_OF_FEBRUARY] * 30 + [PI_DAY]
    assert g.run({"t": "1/2/2024"}, "y", backend="numpy").tolist() == [FIRST_OF_FEBRUARY]
    assert scores(g, written(path, ["01/02/2024"])) == [FIRST_OF_FEBRUARY]
    # A file that shows the other order is read in its own.
    assert scores(g, written(path, ["01/02/2024", "03/14/2024"])) == [SECOND_OF_JANUARY, PI_DAY]
    with pytest.raises(hr.FeedError, match="'3/14/2024' is not a date like '%d/%m/%Y'"):
        g.run({"t": "3/14/2024"})


@pytest.mark.parametrize(
    ("cell", "problem", "expected"),
    [
        ("01/02/2024 00:01", "day or its month first.*or '%m/%d/%Y'", FIRST_OF_FEBRUARY + 60),
        ("3/14/24", "has no century", PI_DAY),
        ("14-Mar-24", "has no century", PI_DAY),
        (PI_DAY, "is a number", PI_DAY),
        (PI_DAY * 1000 + 500, "is a number", PI_DAY + 0.5),
        (45365.25, "is a number", PI_DAY + 21600),
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_what_is_open_asks_for_a_format_that_then_works(tmp_path, name, cell, problem, expected):
    path, g = written(tmp_path / name, [cell]), fitted({"t": [datetime.date.today()]})
    with pytest.raises(hr.DataError, match=f"line ., column 't': .*{problem}") as error:
        scores(g, path)
    table = hr.data.table(path, types=advised(error))
    assert scores(g, table) == [expected]
    assert fitted(table).run({"t": cell}, "y", backend="numpy").tolist() == [expected]


def test_a_frames_numbers_are_never_taken_for_seconds():
    with pytest.raises(hr.FeedError, match="is a number, whose unit"):
        fitted({"t": [datetime.date.today()]}).run(pd.DataFrame({"t": [PI_DAY * 1000]}))


def test_a_stated_format_holds_for_later_files(tmp_path):
    path = written(tmp_path / "t.csv", ["14.03.2024 01h00"])
    assert scores(fitted(hr.data.table(path, types={"t": "%d.%m.%Y %Hh%M"})), path) == [
        PI_DAY + 3600
    ]


def test_a_format_is_that_of_strptime():
    table = hr.data.table({"t": [20240102]}, types={"t": "%Y%d%m"})
    assert scores(fitted(table), table) == [FIRST_OF_FEBRUARY]
    assert scores(fitted(table), pd.DataFrame({"t": [20241403.0, None]}))[0] == PI_DAY


@pytest.mark.parametrize(
    "cells", [["13/01/2024", "01/13/2024"], ["2024/01/01", "2023/02/29"], ["2024-01-01", "soon"]]
)
def test_what_is_no_date_is_named(tmp_path, cells):
    path = written(tmp_path / "t.csv", [cells[0], *cells])
    with pytest.raises(hr.DataError, match=f"line 4, column 't': '{cells[1]}' is not a date"):
        scores(fitted(path), path)


@pytest.mark.parametrize("cell", ["1.2.10", "12-34-56", "May", "10:30", "3/4"])
def test_other_text_stays_text(tmp_path, cell):
    assert hr.data.table(written(tmp_path / "t.csv", [cell])).table.schema[0].type == pa.string()


@pytest.mark.parametrize("hold", [pd.DataFrame, dict, lambda batch: [batch]])
def test_dates_in_a_column_of_text_are_times_if_the_function_needs_numbers(hold):
    data = hold({"t": ["01/02/2024", "14/03/2024"]})
    assert scores(fitted(data), data) == [FIRST_OF_FEBRUARY, PI_DAY]
    as_text = prep.analyze(lambda row: {"y": hr.strings.length(row["t"])}, data)
    assert scores(as_text, data) == [10, 10]


def test_a_files_dates_are_text_if_the_function_needs_text(tmp_path):
    path = written(tmp_path / "t.csv", ["01/02/2024", "1/2/24", "1/2/24"])
    g = prep.analyze(lambda row: {"y": prep.compute_and_apply_vocabulary(row["t"])}, path)
    assert scores(g, path) == [1, 0, 0]


def test_durations_are_seconds(tmp_path):
    frame = pd.DataFrame({"t": pd.to_timedelta([90.5, -3600, 180000, None], "s"), "n": 1})
    expected = [90.5, -3600, 180000, np.nan]
    frame.to_csv(tmp_path / "t.csv")
    objects = {"t": [x if x is pd.NaT else x.to_pytimedelta() for x in frame["t"]]}
    iso = written(tmp_path / "t.jsonl", ["PT1M30.5S", "-PT1H0S", "P2DT2H0M0S", None])
    sources = [frame, tmp_path / "t.csv", {"t": frame["t"].to_numpy()}, objects, iso]
    for analysed in sources:
        g = fitted(analysed)
        for data in sources:
            np.testing.assert_equal(scores(g, data), expected)
    assert g.run([{"t": "26:00:00"}, {"t": 5}], "y", backend="numpy").tolist() == [93600, 5]
    clock = pa.table({"t": [datetime.time(1, 30)]})
    assert scores(fitted(clock), clock) == [5400]


def seconds_of(row):
    return {"at": row["at"] + 0.0}


@pytest.mark.parametrize(
    "format",
    [
        "%Y%m%dT%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%Y年%m月%d日",
        "%Y-%m",
        "%b %Y",
        "%B %Y",
    ],
)
def test_rarer_spellings_are_read_where_times_are_needed(format, tmp_path):
    text = re.sub("%.", lambda code: datetime.date(2024, 3, 1).strftime(code[0]), format)
    (path := tmp_path / "a.csv").write_text(f"n,at\n1,{text}\n", "utf-8")
    for data in (path, {"at": [text]}):
        g = hr.prep.analyze(seconds_of, data)
        assert hr.predict(g, data, "at", backend="numpy").tolist() == [1_709_251_200]


def test_an_unknown_spelling_asks_for_its_format(tmp_path):
    (path := tmp_path / "a.csv").write_text("n,at\n1,2024 day 061\n")
    with pytest.raises(hr.DataError, match="format in types=, with strptime"):
        hr.prep.analyze(
            lambda row: {"last": hr.prep.max(row["at"])},
            hr.data.table(path, types={"at": "timestamp"}),
        )
    g = hr.prep.analyze(seconds_of, hr.data.table(path, types={"at": "%Y day %j"}))
    assert hr.predict(g, path, "at", backend="numpy").tolist() == [1_709_251_200]
