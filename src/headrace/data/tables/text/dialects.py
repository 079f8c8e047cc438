"""How a CSV file is written: its delimiter, and where its header is."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from headrace.data.tables.options import ReadOptions
from headrace.errors import DataError, extra

_FIRST_LINES = 60  # in which the delimiter and the header are sought
_FIRST_CHARACTERS = 1 << 16


@dataclass(frozen=True)
class CsvDialect:
    """A CSV file's delimiter, quoting and header."""

    delimiter: str
    quoted: bool
    skipped: int
    """The lines down to the end of the header."""
    names: tuple[str, ...]

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether a row repeats the names, unless those could as well be data."""
        if len(cells) < 2 or tuple(x.strip("\ufeff \t") for x in cells) != self.names:
            return False
        return all(any(map(str.isalpha, name)) for name in self.names)

    def is_blank(self, line: str) -> bool:
        return not line.replace(self.delimiter, "").strip()


def lines_of(text: str) -> Iterator[str]:
    """With their ends, and only as far as they are asked for."""
    return (found[0] for found in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def records(
    lines: Iterable[str], delimiter: str, quoted: bool, *, strict: bool = False
) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first line, last line and cells. It is slow, and serves to find places.

    It splits as `csv.reader` does, whose limit on a cell can be raised only for the whole process.
    """
    mark = re.escape(delimiter)
    # Of each cell: an opening quote, the text within, a closing quote, and the text outside.
    cells_in = re.compile(rf'{mark}(?:(")([^"]*(?:""[^"]*)*)("?))?([^{mark}\r\n]*)').findall
    numbered = enumerate(lines, 1)
    for first, line in numbered:
        if not quoted or '"' not in line:
            yield first, first, text.split(delimiter) if (text := line.rstrip("\r\n")) else []
            continue
        row, cells = [delimiter + line], cells_in(delimiter + line)
        while cells[-1][0] != cells[-1][2] and (more := next(numbered, None)):
            row.append(more[1])
            cells = cells_in(f'{delimiter}"{more[1]}')
        cells = cells_in("".join(row)) if len(row) > 1 else cells
        if strict and any(opens and (rest or not closes) for opens, _, closes, rest in cells):
            raise UnclosedQuote(first)
        yield first, first + len(row) - 1, [x.replace('""', '"') + rest for _, x, _, rest in cells]


class UnclosedQuote(Exception):
    """A quoted cell that starts in this line's row does not end as it should."""

    def __init__(self, line: int) -> None:
        self.line = line


def dialect_of(text: str, path: str, options: ReadOptions) -> CsvDialect:
    delimiter = options.delimiter or _delimiter(text, (options.header_line or 1) - 1)
    found = records(lines_of(text), delimiter, options.quoted)
    filled = (x for x in found if x[0] >= (options.header_line or 1) and "".join(x[2]).strip())
    rows = list(itertools.islice(filled, _FIRST_LINES))
    if not rows:
        raise DataError(f"'{path}' has no header and no rows.")
    if options.names is not None and not options.header_line:
        return CsvDialect(delimiter, options.quoted, 0, tuple(options.names))
    table = [[cell.strip() for cell in cells] for _, _, cells in rows]
    place = 0 if options.header_line else _header_among(table)
    names, body = list(options.names or table[place]), table[place + 1 :]
    if body and all(row[len(names) :] == [""] for row in body):  # rows that end in a delimiter
        names.append("")
    return CsvDialect(delimiter, options.quoted, rows[place][1], tuple(names))


def _delimiter(text: str, first_line: int) -> str:
    with extra("data", "Reading a table"):
        import clevercsv

    lines = itertools.islice(lines_of(text), first_line, first_line + _FIRST_LINES)
    start = re.sub("\r\n?", "\n", "".join(lines)[:_FIRST_CHARACTERS].replace("\0", ""))
    found = clevercsv.Detector().detect(start, delimiters=",;\t|")
    return (found and found.delimiter) or ","


def _header_among(rows: list[list[str]]) -> int:
    """The first row that is no title or note: those leave most of the columns without a name."""
    widths = collections.Counter(len(row) for row in reversed(rows) if not _is_note(row))
    width = max(widths, key=lambda width: (widths[width], width > 1), default=1)
    body = [row for row in rows if len(row) == width]
    # The first column may be an index without a name.
    used = [column for column in range(1, width) if any(row[column] for row in body)]
    for place, row in enumerate(rows):
        named = sum(bool(row[column]) for column in used if column < len(row))
        if not (_is_note(row) and len(row) != width) and (not used or 2 * named > len(used)):
            return place
    return 0


def _is_note(row: list[str]) -> bool:
    return row[0].startswith(("#", "sep="))
