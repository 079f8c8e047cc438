"""A large CSV file is cut between its rows, and gives the same results in pieces."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import headrace as hr
from headrace import prep
from headrace.data.tables import opening
from headrace.data.tables.table import divided
from headrace.data.tables.text import spans
from headrace.runtime import plans


@pytest.fixture(autouse=True)
def short_spans(monkeypatch):
    monkeypatch.setattr(spans, "SPAN_BYTES", 100)
    monkeypatch.setattr(spans, "_WINDOW_BYTES", 16)
    monkeypatch.setattr(opening, "_SAMPLE_BYTES", 200)
    monkeypatch.setattr(opening, "_FEWEST_SAMPLE_BYTES", 200)


CELLS = {
    "plain": ["a", "bc"],
    "quoted": ['"a"', '""', '"b\nc"', '"1,2\n3,4"', '"say ""\n"""', '""""'],
    "ending in breaks": ['"a\n"', '"\n"', '",\n,"', '"\n""\n"'],
    "stray": ['5" disk', 'a""', '"b\nc"', '"\n"', "d"],
    "longer than a span": ['"' + "line\n" * 60 + '"', "a"],
}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("kind", CELLS)
def test_the_spans_hold_the_rows_that_pyarrow_reads(tmp_path, kind, end):
    choice = random.Random(0).choice
    rows = (f"{choice(CELLS[kind])},{n},{choice(CELLS[kind])}{end}" for n in range(100))
    body = f"a,n,b{end}{''.join(rows)}".encode()
    (path := tmp_path / "t.csv").write_bytes(b'5" disks\n' + body)
    parsing = pa.csv.ParseOptions(newlines_in_values=True)
    whole = pa.csv.read_csv(pa.BufferReader(body), parse_options=parsing).to_pylist()
    expected = [row | {x: row[x].strip() or None for x in "ab"} for row in whole]
    table = hr.data.table(path, delimiter=",", header_line=2, quoted=True).table
    parts = divided(table.parts[0])
    assert len(parts) > 5
    batches = (batch for part in parts for batch in part.read(table.schema, 1000))
    assert [row for batch in batches for row in batch.to_pylist()] == expected


def test_the_number_of_threads_changes_no_bit(tmp_path, monkeypatch):
    x = np.random.default_rng(0).lognormal(0, 5, 60)
    (path := tmp_path / "t.csv").write_text("x\n" + "".join(f"{value}\n" for value in x))
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(plans, "available_cores", lambda count=threads: count)
        g = prep.analyze(lambda row: {"x": row["x"], "var": prep.var(row["x"])}, path)
        prep.apply(g, path, out := tmp_path / f"{threads}.csv")
        results.append(out.read_bytes())
    assert results[0] == results[1]
    table = pa.csv.read_csv(out)
    assert table["x"].to_pylist() == x.tolist()
    assert table["var"][0].as_py() == pytest.approx(x.var(), rel=1e-12)


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ("12 kg,a\n" + "1,a\n" * 50, "line 202, column 'x': '12 kg'"),
        ("1,a,b\n" + "1,a\n" * 50, "line 202 has 3 cells"),
        ('1,"a\n' + "1,a\n" * 50, "line 202: a quote opens"),
        ("100,Total\n", "line 202 holds the totals"),
    ],
)
def test_a_fault_in_a_later_span_has_its_line_in_the_file(tmp_path, late, message):
    (path := tmp_path / "t.csv").write_text("x,y\n" + '1,"a\nb"\n' * 100 + late)
    with pytest.raises(hr.DataError, match=message):
        prep.analyze(lambda row: {"m": prep.mean(row["x"])}, path)
