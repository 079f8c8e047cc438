"""Cuts a CSV file into spans of whole rows, which can be read apart.

A line break ends a row unless it lies within quotes. Runs of quotes decide that. One of even length
changes nothing. An odd one at a cell's start opens a quote, or closes the one that is open. Any
other odd one closes a quote or is plain text, so no quote is open after it, whatever came before.
Looking back from a line break therefore ends at the last such run, which is usually near.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from headrace.data.source import Array
from headrace.data.tables.text.dialects import CsvDialect

SPAN_BYTES = 1 << 23  # the same for any number of threads, so that the results are too
_WINDOW_BYTES = 1 << 13
_QUOTE = ord('"')


def spans_of(path: str, dialect: CsvDialect) -> Iterator[tuple[int, int | None]]:
    """Their starts and stops, in bytes. The first holds the header. The last has no stop."""
    size, start = os.path.getsize(path), 0
    with open(path, encoding="latin-1", newline="") as lines:
        known = sum(map(len, itertools.islice(lines, dialect.skipped)))
    with open(path, "rb") as file:
        if not known and file.read(3) == b"\xef\xbb\xbf":
            known = 3
        # The last is never short, so that a row of totals and the notes below it stay in it.
        while (cut := _row_start(file, known, dialect)) < size - SPAN_BYTES // 2:
            yield start, cut
            start = known = cut
    yield start, None


def _row_start(file: BinaryIO, known: int, dialect: CsvDialect) -> int:
    """That of the first row a span after the one at `known`, or the file's end."""
    place = _line_start(file, known + SPAN_BYTES)
    is_open = dialect.quoted and _is_open(file, known, place, dialect, was_open=False)
    while is_open and (following := _line_start(file, place)) > place:
        is_open, place = _is_open(file, place, following, dialect, was_open=True), following
    return place


def _line_start(file: BinaryIO, after: int) -> int:
    file.seek(after)
    while (piece := file.readline(_WINDOW_BYTES)) and not piece.endswith(b"\n"):
        pass
    return file.tell()


def _is_open(file: BinaryIO, start: int, stop: int, dialect: CsvDialect, *, was_open: bool) -> bool:
    """Whether a quote is open at `stop`. Both places are the starts of lines."""
    turns = 0
    for width in (_WINDOW_BYTES, stop - start):
        first = start if stop - width <= start else min(stop, _line_start(file, stop - width))
        file.seek(first)
        if b'"' in (data := file.read(stop - first)):
            turning = _odd_runs_start_cells(data, dialect.delimiter)
            if len(closing := np.flatnonzero(~turning)):
                return bool((turns + len(turning) - 1 - closing[-1]) % 2)
            turns += len(turning)
        stop = first
    return was_open != bool(turns % 2)


def _odd_runs_start_cells(lines: bytes, delimiter: str) -> Array:
    """For each run of quotes of odd length, whether it follows a delimiter or a line break."""
    data = np.frombuffer(b"\n" + lines + b"\n", np.uint8)
    is_quote = data == _QUOTE
    before, last = np.flatnonzero(is_quote[1:] != is_quote[:-1]).reshape(-1, 2).T
    return np.isin(data[before[(last - before) % 2 == 1]], list(f"{delimiter}\r\n".encode()))
