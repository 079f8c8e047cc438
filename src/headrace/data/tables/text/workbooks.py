"""Excel workbooks. A sheet is written out as CSV, and so gets the same care as such a file."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import datetime
import functools
import io
import re
import warnings
import zipfile
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from headrace.data.source import matching
from headrace.data.tables.files import Sample
from headrace.data.tables.options import ReadOptions
from headrace.data.tables.table import PartitionedTable, unreadable
from headrace.data.tables.text.delimited import DelimitedFile, delimited_table
from headrace.errors import DataError, extra, quoted

Rows = list[dict[int, str | None]]
"""The cells that are not empty, by their column. None is a formula without a saved value."""

_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}").fullmatch


def is_workbook(path: str) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "xl/workbook.xml" in archive.namelist()
    return False


def workbook_table(path: str, options: ReadOptions) -> PartitionedTable:
    options.require_only(["sheet", "header_line", "names", "missing", "decimal"], f"'{path}'")
    rows = _only_table(_sheets(path, options), path)
    # A stray cell in a far corner must not make all the rows and columns before it count.
    used, text = sorted({place for row in rows for place in row}), io.StringIO()
    lines = ([row.get(x) or "" for x in used] if row or len(used) == 1 else [] for row in rows)
    csv.writer(text).writerows(lines)
    sample = Sample(path, text.getvalue().encode(), is_whole=True)
    stated = dataclasses.replace(options, delimiter=",", encoding="utf-8")
    return _with_faults(delimited_table(sample, stated, is_sheet=True), rows, used, path)


def _with_faults(
    table: PartitionedTable, rows: Rows, used: list[int], path: str
) -> PartitionedTable:
    """A formula without a value fails those who read its column, and in the header all."""
    from openpyxl.utils import get_column_letter

    file = next((part for part in table.parts if isinstance(part, DelimitedFile)), None)
    header, faults = file.dialect.skipped if file else len(rows), dict[str, str]()
    for number, row in enumerate(rows, 1):
        for column in (x for x, text in row.items() if text is None):
            fault = (
                f"'{path}', cell {get_column_letter(column)}{number} is a formula whose value was "
                "not saved, as when a script has written the file. Open it in Excel or "
                "LibreOffice, and save it again."
            )
            if file is None or number == header:
                raise DataError(fault)
            if number > header and used.index(column) < len(file.dialect.names):
                faults.setdefault(file.dialect.names[used.index(column)], fault)
    if file is None or not faults:
        return table
    fields = (unreadable(x.name, faults[x.name]) if x.name in faults else x for x in table.schema)
    part = dataclasses.replace(file, faults=tuple(faults.items()))
    return dataclasses.replace(table, schema=pa.schema(fields), parts=(part,))


def _sheets(path: str, options: ReadOptions) -> dict[str, Rows]:
    """The one that is asked for, or else those that are visible."""
    with extra("data", "Reading a workbook"):
        import openpyxl

    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it leaves out
            load = functools.partial(openpyxl.load_workbook, file, read_only=True, keep_links=False)
            book = load(data_only=True)
            names = [sheet.title for sheet in book.worksheets]
            if options.sheet is None:
                wanted = [name for name in names if book[name].sheet_state == "visible"]
            elif not (wanted := matching(names, options.sheet)):
                raise DataError(f"'{path}' has no sheet '{options.sheet}', but {quoted(names)}.")
            return {name: _rows(book[name], load, options.decimal or ".") for name in wanted}
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise DataError(f"Cannot read the workbook '{path}': {error}.") from None


def _only_table(sheets: dict[str, Rows], path: str) -> Rows:
    """A sheet of notes, with one cell in each row, does not count beside a table."""
    filled = [name for name, rows in sheets.items() if rows]
    tables = [x for x in filled if sum(len(row) > 1 for row in sheets[x]) > 1] or filled
    if not tables:
        raise DataError(f"'{path}' has no header and no rows.")
    if len(tables) > 1:
        raise DataError(
            f"'{path}' has the sheets {quoted(tables)}. "
            f"Name one, as in hr.data.table(..., sheet={tables[0]!r})."
        )
    return sheets[tables[0]]


def _rows(sheet: Any, load: Callable[[], Any], decimal: str) -> Rows:
    """Without the empty ones at the end, which often have only a style."""
    sheet.reset_dimensions()  # some programs state a wrong size
    rows: Rows = []
    blanks = set()
    for row in sheet.iter_rows():
        rows.append({x.column: _text(x, decimal) for x in row if x.value not in (None, "")})
        stored = (x for x in row if x.value is None and hasattr(x, "column"))
        blanks |= {(x.row, x.column) for x in stored if x.data_type == "n"}  # or its value is ""
    if blanks:  # openpyxl reads either the values or the formulas
        formulas = load()[sheet.title]
        formulas.reset_dimensions()
        for cell in (x for row in formulas.iter_rows() for x in row if x.data_type == "f"):
            if (cell.row, cell.column) in blanks:
                rows[cell.row - 1][cell.column] = None
    while rows and not rows[-1]:
        rows.pop()
    return rows


def _text(cell: Any, decimal: str) -> str:
    value = cell.value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if type(value) is int and not (cell.number_format or "-").strip("0"):
        return str(value).zfill(len(cell.number_format))  # a code that is shown as 007
    if isinstance(value, float):
        return (str(value) + "0" * bool(_LIKE_THOUSANDS(str(value)))).replace(".", decimal)
    if isinstance(value, datetime.timedelta):
        return f"{value.days} days {value - datetime.timedelta(value.days)}"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)
