"""CSV and JSON Lines as people save them, and the messages where they do not fit."""

import ast
import bz2
import datetime
import gzip
import json
import re

import pyarrow as pa
import pytest

import headrace as hr
from headrace.data.tables import opening
from headrace.data.tables.text import delimited, json_lines

CLEAN = "name,body_mass,count,code\nZoë Müller,3.25,1200,007\nBjörn,,3,120\n,1234.5,,045\n"
ROWS = {
    "name": ["Zoë Müller", "Björn", None],
    "body_mass": [3.25, None, 1234.5],
    "count": [1200, 3, None],
    "code": ["007", "120", "045"],
}
TYPES = [pa.string(), pa.float64(), pa.int64(), pa.string()]
HEADER, *BODY = CLEAN.splitlines(keepends=True)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
RECORDS = [dict(zip(ROWS, row, strict=True)) for row in zip(*ROWS.values(), strict=True)]
JSON = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)

SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "points between thousands": GERMAN.replace("1234", "1.234").replace("1200", "1.200"),
    "spaces between thousands": GERMAN.replace("1234", "1\u202f234").replace("1200", "1 200"),
    "commas between thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": GERMAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": HEADER + "\n,,,\n  \n".join(BODY) + ",,\n\n",
    "title": "Birds, 2024\n\n" + CLEAN,
    "padded title": "Birds,,,\r\n,,,\r\nExported,today,,\r\n" + CLEAN.replace("\n", "\r\n"),
    "title in utf-16": ("Birds\n\n" + CLEAN).encode("utf-16"),
    "notes": "# one\n# two\n# three\n# four\n# five\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "other header": " Name ,Body Mass,COUNT,code\n" + "".join(BODY),
    "spaces": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + x.replace(",", '","') + '"\n' for x in CLEAN.splitlines()),
    "spellings of NA": HEADER + BODY[0] + "Björn,n/a,3,120\nNA,1234.5,None,045\n",
    "a delimiter ends each line": CLEAN.replace("\n", ",\n"),
    "a delimiter ends each row": HEADER + "".join(BODY).replace("\n", ",\n"),
    "an index without a name": "," + HEADER + "".join(f"{n},{x}" for n, x in enumerate(BODY)),
    "gzip": gzip.compress(GERMAN.encode("cp1252"), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "json": JSON,
    "json array": json.dumps(RECORDS),
    "json array, indented": json.dumps(RECORDS, indent=2).encode("utf-8-sig"),
    "json without nulls": JSON.replace('"name": null, ', "").replace('"count": null, ', ""),
    "json from Windows": JSON.replace("\n", "\r\n\r\n").encode("utf-16"),
    "json with a mark, in gzip": gzip.compress(JSON.encode("utf-8-sig"), mtime=0),
    "json with other keys": JSON.replace("body_mass", "Body Mass"),
    "json with a number as text": JSON.replace(": 3,", ': "3",'),
}


@pytest.fixture
def read(tmp_path):
    def read(content, columns=None, **options):
        path = tmp_path / "rows"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = hr.data.table(path, **options).table
        table = table.select(table.schema.names if columns is None else columns)
        assert all(len(batch) <= 2 for batch in table.batches(2))
        return pa.Table.from_batches(table.batches(2), table.schema)

    return read


@pytest.mark.parametrize("form", SAVED)
def test_each_form_gives_the_clean_files_rows(read, form):
    table = read(SAVED[form], ROWS)
    assert table.to_pydict() == ROWS and table.schema.types == TYPES
    assert len(read(SAVED[form], [])) == 3


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TRUE", "false", "NA"], [True, False, None]),
        (["+5", "\u22127", "0"], [5, -7, 0]),
        (["1e3", "-inf", ".5", "?"], [1000.0, -float("inf"), 0.5, None]),
        (["(2.5)", "7-", "\uff11\uff12\uff0e\uff15", "3"], [-2.5, -7.0, 12.5, 3.0]),
        (["(212)", "(415)"], ["(212)", "(415)"]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["None", "-", "?"], ["None", "-", "?"]),
        (["None", "Some", "-"], ["None", "Some", "-"]),
        (["A1", "12", "B2"], ["A1", "12", "B2"]),
        (['"a,\n""b"""', "c"], ['a,\n"b"', "c"]),
        (
            ["2024-02-29", "2024-02-29 01:30:00", "2024-02-29T03:30+02:00"],
            [datetime.datetime(2024, 2, 29), *[datetime.datetime(2024, 2, 29, 1, 30)] * 2],
        ),
    ],
)
def test_the_type_of_a_column(read, cells, expected):
    found = read("x,y\n" + "".join(f"{cell},1\n" for cell in cells))["x"].to_pylist()
    assert found == expected and list(map(type, found)) == list(map(type, expected))


def test_stated_types_are_kept(read):
    types = {"a": "string", "b": "int32", "c": "float32", "d": "bool"}
    table = read("a,b,c,d\n1.50,12.0,007,1\n", types=types)
    assert table.to_pylist() == [{"a": "1.50", "b": 12, "c": 7.0, "d": True}]
    assert table.schema.types == [pa.string(), pa.int32(), pa.float32(), pa.bool_()]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1.234;a\n", {"decimal": ","}, [1234]),
        ("x;y\n1.234;a\n", {"decimal": "."}, [1.234]),
        ("x\n1,5\n2,5\n", {"delimiter": ";"}, [1.5, 2.5]),
        ("1,2\n3,4\n", {"names": ["x", "y"]}, [1, 3]),
        ("from,here\nx,y\n1,2\n", {"header_line": 2}, [1]),
        ("x,y\nNA,1\n-999,2\n", {"missing": ["-999"]}, ["NA", None]),
        ('x\ty\n"so\t1\nit goes\t2\n', {"quoted": False}, ['"so', "it goes"]),
        ("x,y\nЖЩЯ,1\n".encode("cp1251"), {"encoding": "cp1251"}, ["ЖЩЯ"]),
        ('x\n1\n""\n3\n', {}, [1, None, 3]),
        ("x,y", {}, []),
        ("y,x\nShell,1\nEsso,2\nTotal,4\n", {}, [1, 2, 4]),
        ('{"x": "NA"}\n{"x": "NA"}\n{"x": 1}\n', {}, [None, None, 1]),
        ('{"x": "NA"}\n{"x": "SE"}\n', {}, ["NA", "SE"]),
        ('{"x": [1, 2]}\n{"x": []}\n{}\n', {}, [[1, 2], [], None]),
        ('{"x": 12345678901234567890}\n{"x": 1}\n', {}, ["12345678901234567890", "1"]),
        ('{"x": 12.0}\n', {"types": {"x": "int64"}}, [12]),
    ],
)
def test_options_and_edges(read, content, options, expected):
    assert read(content, ["x"], **options)["x"].to_pylist() == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            'Title\n\nx,y\n1,"two\nlines"\n\n,\n2,b\n12 kg,c\n4,d\n',
            {},
            r"rows', line 9, column 'x': '12 kg' does not fit .* int64.*types=\{'x': 'string'\}",
        ),
        ("x,y\n1,a\n1.5,b\n", {"types": {"x": "int64"}}, "line 3, column 'x': '1.5'"),
        ("x,y\n1,a\n1.5,b\n", {"types": {"x": "int8"}}, "types={'x': 'float64'}"),
        ("y;x\na;1,5\nb;2\nTotal;3,5\n\n", {}, "line 4 holds the totals"),
        ("x,y\n1,a\n300,b\n", {"types": {"x": "int8"}}, "line 3, column 'x': '300'"),
        ("x,y\n0x1F,a\n", {"types": {"x": "int64"}}, "line 2, column 'x': '0x1F'"),
        ('x,y\n1.5,a\n2.5,b\n"3,5",c\n', {}, "line 4, column 'x': '3,5'"),
        ("x,y\n2024-02-30,a\n", {}, "line 2, column 'x': '2024-02-30'"),
        ("x,y\n01/02/2024,a\n", {"types": {"x": "timestamp"}}, "line 2, column 'x'"),
        ("x;y\n7;a\n1.234;b\n", {}, "line 3, column 'x': '1.234' may have .*decimal="),
        ('x,y\n"1,234",a\n"2,500",b\n', {}, "line 2, column 'x': '1,234' may have .*decimal="),
        ("x,y\n1,2\n3\n5,6\n", {}, "line 3 has 1 cells between ',', but the header in line 1"),
        ('x,y\n1,a\n2,"b\n3,c\n4,d\n', {}, "line 3: a quote opens a cell.*quoted=False"),
        ('x,y\n1,a\n"2,b\n3,c\n', {}, "line 3: a quote opens a cell"),
        ("x,X \n1,2\n", {"types": {" x": "int64"}}, "Several columns"),
        ("x,y\n1,2\n", {"types": {"z": "int64"}}, "no column 'z'"),
        ("Sales, 2024\nx,y\n", {"types": {"x": "int64"}}, "header is not line 1.*header_line"),
        ("x,y\n1,2\n", {"types": {"x": "number"}}, "'number' is not a column type"),
        (b"x,y\n1,a\n2,\xe9\n", {"encoding": "utf-8"}, "line 3 is not utf-8 text.*encoding="),
        ("", {}, "no header and no rows"),
        (b"PK\x03\x04....", {}, "ZIP archive"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], {}, "Cannot read"),
        ('{"x": 1}\n\n{"x": "a"}\n{"x": 2}\n', {}, "line 3, column 'x': 'a' does not fit"),
        ('{"x": 1.5}\n', {"types": {"x": "int64"}}, "line 1, column 'x': 1.5"),
        ('{"x": true}\n{"x": true}\n{"x": 2}\n', {}, "line 3, column 'x': 2"),
        ('{"x": 1}\n{"x": 2,}\n', {}, "line 2 is not a JSON object"),
        ('[{"x": 1}, {"x": 2}', {}, "record 3 is not a JSON object .*does not end"),
        ('[{"x": 1}, {"x" 2}]', {}, "record 2 is not a JSON object .*':'"),
        ('[{"x": 1}]\n[{"x": 2}]', {}, "record 2 is not a JSON object"),
        ('[{"x": 1}, {"x": 2}, {"x": "a"}]', {}, "record 3, column 'x': 'a' does not fit"),
    ],
)
def test_what_does_not_fit_is_named(read, content, options, message):
    with pytest.raises(hr.DataError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("x,y\n1,a\n2,b\n12 kg,c\n", {}),
        ("x,y\n1,a\n2,b\nit's,c\n", {}),
        ("x,y\n1,a\n1.5,b\n", {"types": {"x": "int64"}}),
        ("x,y\n1,a\n300,b\n", {"types": {"x": "int8"}}),
        ("x,y\n2024-01-31,a\n", {"types": {"x": "float64"}}),
        ("x,y\n2024-01-31,a\n2024-01-31,a\n2024-02-30,a\n", {}),
        ("x,y\n01/02/2024,a\n02/03/2024,a\n", {}),
        ("x,y\ntrue,a\nfalse,a\nmaybe,a\n", {}),
        ("x;y\n7;a\n1.234;b\n", {}),
        ('x,y\n1,a\n2,"b\n3,c\n4,d\n', {}),
        (b"x,y\n1,a\n2,\xe9\n", {"encoding": "utf-8"}),
        ('{"x": 1}\n{"x": "a"}\n{"x": 2}\n', {}),
        ('{"x": true}\n{"x": true}\n{"x": 2}\n', {}),
        ('{"x": 1.5}\n', {"types": {"x": "int64"}}),
    ],
)
def test_each_piece_of_advice_works(read, content, options):
    with pytest.raises(hr.DataError) as error:
        read(content, **options)
    pieces = re.findall(r"hr\.data\.table\(\.\.\., (\w+)=(.*?)\)", str(error.value))
    assert pieces
    for name, value in pieces:
        assert len(read(content, **options | {name: ast.literal_eval(value)}))


def test_a_column_that_is_not_used_may_hold_anything(read):
    assert read("x,y\n1,1\n2,2\n3,oops\n", ["x"])["x"].to_pylist() == [1, 2, 3]
    assert read('{"x": 1, "y": [1]}\n{"x": 2, "y": "oops"}\n', ["x"])["x"].to_pylist() == [1, 2]


@pytest.fixture
def short_sample(monkeypatch):
    monkeypatch.setattr(opening, "_SAMPLE_BYTES", 50)
    monkeypatch.setattr(opening, "_FEWEST_SAMPLE_BYTES", 50)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(json_lines, "_BLOCK_CHARACTERS", 64)


@pytest.mark.parametrize(("first", "row"), [("x,y\n", "{},a\n"), ("\n", '{{"x": {}}}\n')])
def test_a_misfit_beyond_the_sample_and_the_first_block(read, short_sample, first, row):
    content = first + "".join(map(row.format, [*range(100), 0.5]))
    with pytest.raises(hr.DataError, match=r"line 102, column 'x': '?0\.5"):
        read(content)
    assert read(content, types={"x": "float32"})["x"].to_pylist() == [*range(100), 0.5]


def test_an_array_is_read_in_blocks(read, short_sample):
    records = [{"x": n, "y": "]}, {" * (n % 30)} for n in range(100)]
    assert read(json.dumps(records)).to_pylist() == records


def test_a_code_beyond_the_sample_never_loses_its_zeros_unasked(read, short_sample):
    content = "x,y\n" + "0,a\n-7,a\n" * 50 + "007,b\n"
    with pytest.raises(hr.DataError, match=r"line 102, column 'x': '007' looks like a code"):
        read(content)
    assert read(content, types={"x": "string"})["x"][-1].as_py() == "007"
    assert read(content, types={"x": "int64"})["x"][-1].as_py() == 7


@pytest.mark.parametrize(
    "content",
    [
        "y;X\n" + "0,5;\n" * 50 + "1;1\n" + "1;NA\n" * 49 + "1;2,5\n",
        '{"y": "a"}\n' * 50 + '{"x": 1}\n' + '{"y": "x"}\n' * 49 + '{"x": 2.5}\n',
        '{"X": null}\n' * 50 + '{"X": 1}\n' + '{"X": "NA"}\n' * 49 + '{"X": 2.5}\n',
    ],
    ids=["empty cells", "absent keys", "nulls"],
)
def test_a_column_whose_values_begin_beyond_the_sample(tmp_path, short_sample, content):
    (path := tmp_path / "rows").write_text(content)
    fitted = hr.prep.analyze(lambda row: {"z": hr.prep.scale_to_z_score(row["x"])}, path)
    assert hr.predict(fitted, path, "z")[[50, 100]].tolist() == [-1, 1]
    assert hr.prep.apply(fitted, path, tmp_path / "out.csv") == 101
    with pytest.raises(hr.DataError, match="no column 'w'"):
        hr.prep.analyze(lambda row: {"w": row["w"]}, path)


def test_a_column_of_floats_may_begin_with_whole_numbers_in_a_later_file(tmp_path, short_sample):
    (path := tmp_path / "rows").write_text("x,y\n" + "1,a\n" * 50 + "2.5,a\n")
    fitted = hr.prep.analyze(lambda row: {"z": row["x"] * 2}, {"x": [0.5]})
    assert hr.predict(fitted, path, "z").tolist() == [2] * 50 + [5]


def test_the_files_of_a_glob_need_not_be_saved_alike(tmp_path):
    (tmp_path / "1.csv").write_text("x,code,z\n1,12,\n")
    (tmp_path / "2.csv").write_text("x,code,z\n")
    (tmp_path / "3.csv").write_text("Z;Code;X\n5;007;2,5\n")
    rows = [
        x for batch in hr.data.table(tmp_path / "*.csv").table.batches() for x in batch.to_pylist()
    ]
    assert rows == [{"x": 1.0, "code": "12", "z": None}, {"x": 2.5, "code": "007", "z": 5}]
