"""Reads a column of text as times or numbers, where the function fails on it as text.

Frames, records and JSON often hold those as text. A function that takes the text gets it, also
from a file whose dates would be read as times.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from headrace.data.times import DURATION_PATTERN, may_be_time
from headrace.errors import DataError, GraphError
from headrace.model import Graph
from headrace.ops.columns import TIME_CELLS
from headrace.prep.engine.chunks import ColumnType, Rows
from headrace.prep.tracing.row import Function, Row, traced

_TESTS: dict[str, Callable[[str], object]] = {
    "timestamp": may_be_time,
    "duration": re.compile(DURATION_PATTERN).match,
    "float64": re.compile(r"\W*\d[\d\W]*(e[-+]?\d+)?").fullmatch,
}
_LEAST_SECONDS, _MOST_SECONDS = 1e8, 1e10  # in 1973 and 2286


class _Failure(NamedTuple):
    error: GraphError
    progress: float  # the nodes that the function had made, or infinity if it had ended
    columns: list[str]  # those that it had asked for


def traced_with_types(function: Function, rows: Rows) -> tuple[Graph, Rows]:
    """Columns change their type one at a time, and only if that takes the function further."""
    outcome = _attempt(function, rows)
    while isinstance(outcome, _Failure):
        for column in reversed(outcome.columns):
            if (cell := _cell_in(rows, column)) and (other := rows.retyped({column: cell})):
                later = _attempt(function, other)
                if not isinstance(later, _Failure) or later.progress > outcome.progress:
                    outcome, rows = later, other
                    break
        else:
            raise _with_cause(outcome, rows)
    for column in sorted(outcome.ir.metadata.epoch_columns):
        _require_seconds(rows, column)
    return outcome, rows


def _with_cause(failure: _Failure, rows: Rows) -> GraphError:
    """Shows the text of the column that the function read last, which may pass for numbers."""
    if not (failure.columns and _is_text(rows, column := failure.columns[-1])):
        return failure.error
    if text := next((x for x in rows.sample(column) if x and isinstance(x, str)), None):
        message, *others = failure.error.args
        cause = f"The column '{column}' holds text, such as {text[:40]!r}."
        failure.error.args = f"{message} {cause}", *others
    return failure.error


def _require_seconds(rows: Rows, column: str) -> None:
    """A spreadsheet's day numbers, say, would all be taken for times in 1970."""
    numbers: list[Any] = [x for x in rows.sample(column) if isinstance(x, Real) and x == x]
    if numbers and not any(_LEAST_SECONDS <= abs(x) < _MOST_SECONDS for x in numbers):
        raise DataError(
            f"The column '{column}' is used as times, but numbers such as {numbers[0]} are "
            "unlikely to be seconds since 1970. Say what they are, as in "
            f"hr.data.table(..., types={{'{column}': 'epoch_ms'}}). Other formats are 'epoch_s', "
            "'epoch_us', 'epoch_ns', '%Y%m%d', and 'excel' for a spreadsheet's day numbers."
        )


def _attempt(function: Function, rows: Rows) -> Graph | _Failure:
    progress, columns = math.inf, list[str]()

    def watched(row: Mapping[str, Any]) -> Mapping[str, Any]:
        nonlocal progress, columns
        assert isinstance(row, Row)
        try:
            return function(row)
        except GraphError:
            progress, columns = len(row.graph.ir.nodes), row.asked
            raise

    try:
        return traced(watched, rows)
    except GraphError as error:
        return _Failure(error, progress, columns)


def _cell_in(rows: Rows, column: str) -> str | None:
    """What most of the first cells of a column of text spell, or else text for times."""
    with contextlib.suppress(DataError):
        if rows.kind(column).cell in TIME_CELLS:
            return "string"
        if _is_text(rows, column):
            texts = [x.strip() for x in rows.sample(column) if isinstance(x, str) and x]
            for cell, fits in _TESTS.items():
                if 2 * sum(bool(fits(text)) for text in texts) > len(texts):
                    return cell
    return None


def _is_text(rows: Rows, column: str) -> bool:
    """Whether it has one string in each row."""
    return rows.kind(column)[:3] == ColumnType("string")[:3]
