"""Formulas in workbooks, with and without their saved values."""

import zipfile

import openpyxl
import pytest

import headrace as hr
from headrace import prep


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.active["A9"].number_format = "0.0"  # a blank cell that is stored for its style
    book.save(path)
    return path


def total(column, data):
    g = prep.analyze(lambda row: {"n": prep.sum(prep.fill_missing(row[column], 0))}, data)
    return g.run({}, "n", backend="numpy")


def test_a_formula_without_a_value_fails_those_who_read_its_column(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["=TODAY()"], ["a", "b"], [1, 2], [3, "=A4*2"]])
    assert total("a", path) == 4
    for data in (path, hr.data.table(path, types={"b": "float64"})):
        with pytest.raises(hr.DataError, match="cell B4 is a formula whose value was not saved"):
            total("b", data)
    with pytest.raises(hr.DataError, match="cell B1 is a formula"):
        hr.data.table(workbook(path, [["a", '="b"', "c"], [1, 2, 3]]))


def test_a_saved_value_is_read_even_if_it_is_empty(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["a", "b"], [1, "=2*3"], [3, '=""']])
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            text = old.read(name).replace(b"<v />", b"<v></v>").replace(b'"B3"', b'"B3" t="str"')
            new.writestr(name, text.replace(b"2*3</f><v>", b"2*3</f><v>6"))
    assert total("b", tmp_path / "b.xlsx") == 6
