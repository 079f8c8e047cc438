"""CSV and TSV files. PyArrow splits them into cells, and only the columns in use are converted."""

from __future__ import annotations

import codecs
import dataclasses
import functools
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from headrace.data.source import matching
from headrace.data.tables.casting import with_nulls
from headrace.data.tables.cells import cleaned, holds, marks_in, parsed, require_no_codes, type_of
from headrace.data.tables.files import Sample, blaming, compression_of, opened, undecodable
from headrace.data.tables.options import ReadOptions
from headrace.data.tables.table import (
    BATCH_ROWS,
    TELLING_VALUES,
    Misfit,
    PartitionedTable,
    batch_of,
    column_named,
    format_of,
    gaps_of,
    is_guessed,
    is_text,
    require_present,
    slices,
)
from headrace.data.tables.text.dialects import (
    CsvDialect,
    UnclosedQuote,
    dialect_of,
    lines_of,
    records,
)
from headrace.data.tables.text.spans import spans_of
from headrace.errors import DataError

_BLOCK_BYTES = 1 << 22  # also about the longest row
_TOTAL = re.compile(rb"(?i)(grand |sub)?(total[es]?|totaal|sum|summe|somme|suma|gesamt|all$)\b")
_SUPERSETS_OF_ASCII = ("utf-8", "ascii", "cp125", "iso8859")
_LAST_ROWS = 4  # among which totals are sought, since notes may follow them


@dataclass(frozen=True)
class DelimitedFile:
    """A CSV or TSV file, or a span of its rows, as one part of a table."""

    path: str
    encoding: str
    dialect: CsvDialect
    missing: Sequence[str] | None
    decimals: tuple[str | None, ...] = ()
    """Each column's decimal mark, or None where the file leaves it open."""
    sheet: bytes | None = None
    """The text to read in place of the file, which is then a workbook."""
    faults: tuple[tuple[str, str], ...] = ()
    """The columns of a workbook that cannot be read, with the reasons."""
    start: int = 0
    stop: int | None = None
    """The span, in bytes."""
    rows = None

    def divided(self) -> Iterator[DelimitedFile]:
        is_plain = codecs.lookup(self.encoding).name.startswith(_SUPERSETS_OF_ASCII)
        is_whole = self.sheet is None and not self.start and self.stop is None
        with blaming(self.path):
            if not is_plain or not is_whole or compression_of(self.path):
                yield self
                return
            for start, stop in spans_of(self.path, self.dialect):
                yield dataclasses.replace(self, start=start, stop=stop)

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        """A span at a time, since Arrow would read 32 blocks ahead in a whole file."""
        for span in self.divided():
            yield from span.read_span(schema, rows)

    def read_span(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        places = [column_named(self.dialect.names, x.name, f"'{self.path}'") for x in schema]
        for name, reason in self.faults:
            if self.dialect.names.index(name) in places:
                raise DataError(reason)
        before, checked, summed = 0, not self.dialect.quoted, self.stop is not None
        with blaming(self.path), self._opened() as stream:
            for cells in self.split(stream, self.encoding):
                if not checked and self._swallows_rows(cells):
                    self._require_closed_quotes()
                    checked = True
                if not summed and _rows_named_total(cells):
                    self._require_no_totals_in_file()
                    summed = True
                pairs = zip(places, schema, strict=True)
                columns = [self._typed(cells, place, field, before) for place, field in pairs]
                yield from slices(batch_of(columns, schema, len(cells)), rows)
                before += cells.num_rows

    def _opened(self) -> pa.NativeFile:
        if self.sheet is not None:
            return pa.BufferReader(self.sheet)
        if not self.start and self.stop is None:
            return opened(self.path)
        with pa.OSFile(self.path) as file:
            file.seek(self.start)
            return pa.BufferReader(file.read_buffer((self.stop or file.size()) - self.start))

    def _place(self, line: int) -> str:
        """For a line of the span."""
        if self.sheet is not None:
            rows = records(lines_of(self.sheet.decode()), ",", True)
            earlier = sum(first < line for first, _, _ in rows)
            return f"'{self.path}', row {earlier + 1}"
        with open(self.path, encoding="latin-1", newline="") as lines:
            ends = itertools.accumulate(map(len, lines))
            earlier = sum(1 for _ in itertools.takewhile(lambda end: end <= self.start, ends))
        return f"'{self.path}', line {earlier + line}"

    @property
    def _skipped(self) -> int:
        return 0 if self.start else self.dialect.skipped

    def split(
        self, stream: pa.NativeFile, encoding: str, *, lenient: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """The rows that are not blank, as bytes. `lenient` leaves out those of another width."""
        dialect = self.dialect
        columns = list(map(str, range(len(dialect.names))))
        # Arrow reads UTF-8 by itself, and drops its mark.
        encoding = "utf-8" if encoding.lower() == "utf-8-sig" else encoding
        reading = csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=self._skipped,
            column_names=columns,
            encoding=encoding,
        )
        parsing = csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char='"' if dialect.quoted else False,
            newlines_in_values=dialect.quoted,
            invalid_row_handler=lambda x: (
                "skip" if lenient or dialect.is_blank(x.text) else "error"
            ),
        )
        converting = csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.binary()))
        try:
            with csv.open_csv(stream, reading, parsing, converting) as reader:
                for cells in reader:
                    yield _without_headers(_without_blank_rows(cells), dialect)
        except UnicodeDecodeError:
            raise undecodable(self.path, self.encoding) from None
        except pa.ArrowInvalid:
            self._require_equal_rows()
            raise

    def _typed(self, cells: pa.RecordBatch, place: int, field: pa.Field, before: int) -> pa.Array:
        try:
            text = cells.column(place).cast(pa.string())
        except pa.ArrowInvalid:
            raise undecodable(self.path, self.encoding) from None
        try:
            values = cleaned(text, gaps_of(field, self.missing), text=is_text(field.type))
            if is_guessed(field) and pa.types.is_integer(field.type):
                require_no_codes(values, field.name)
            values = parsed(values, field.type, self.decimals[place], format_of(field))
            if not is_text(field.type):  # -999.0 is -999 too
                values = with_nulls(values, gaps_of(field), self.decimals[place])
            return require_present(values, field)
        except Misfit as misfit:
            line, _ = next(itertools.islice(self.body(), before + misfit.row, None))
            value = text[misfit.row].as_py()
            raise misfit.error(self._place(line), field, value) from None

    def body(self, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The rows that `split` gives or refuses, with their lines."""
        (delimiter, quoted, _, names), skipped = dataclasses.astuple(self.dialect), self._skipped
        with io.TextIOWrapper(self._opened(), self.encoding, "replace", newline="") as lines:
            body = itertools.islice(lines, skipped, None)
            for line, _, cells in records(body, delimiter, quoted, strict=strict):
                is_filled = "".join(cells).strip(" \t") or len(cells) == len(names) == 1
                if is_filled and not self.dialect.is_header(cells):
                    yield skipped + line, cells

    def type_further_on(self, column: str) -> pa.DataType:
        if not matching(self.dialect.names, column):
            return pa.null()
        words = pa.array([], pa.string())
        for batch in self.read(pa.schema({column: pa.string()}), BATCH_ROWS):
            if len(words := pa.concat_arrays([words, batch[0].drop_null()])) >= TELLING_VALUES:
                break
        decimal = self.decimals[column_named(self.dialect.names, column, f"'{self.path}'")]
        values = cleaned(words, self.missing, text=False).drop_null()
        return (
            type_of(values, decimal or min(marks_in(values), default=None))
            if len(words)
            else pa.null()
        )

    def _require_no_totals_in_file(self) -> None:
        whole = dataclasses.replace(self, start=0)
        with opened(self.path) if self.start else self._opened() as stream:
            whole.require_no_totals(whole.split(stream, self.encoding))

    def require_no_totals(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Refuses a row at the end that says "Total", and has the sum of some column above it."""
        sums, before = dict.fromkeys(range(len(self.decimals)), 0.0), 0
        for cells in batches:
            named = _rows_named_total(cells)
            for start, stop in itertools.pairwise([0, *named, len(cells)]):
                firsts = ((self._sum(cells.column(x).slice(start, 1), x), sums[x]) for x in sums)
                matches = (own and math.isclose(own, above, rel_tol=1e-3) for own, above in firsts)
                if start in named and before + start > 1 and any(matches):
                    line, _ = next(itertools.islice(self.body(), before + start, None))
                    raise DataError(
                        f"{self._place(line)} holds the totals of the rows above it, which "
                        "would count as one more row. Delete that line."
                    )
                numbers = {x: self._sum(cells.column(x)[start:stop], x) for x in sums}
                sums = {x: sums[x] + more for x, more in numbers.items() if more is not None}
            before += len(cells)

    def _sum(self, cells: pa.Array, place: int) -> float | None:
        """Their sum, or None unless they are numbers."""
        try:
            text = cleaned(cells.cast(pa.string()), self.missing, text=False)
            return float(
                pc.sum(parsed(text, pa.float64(), self.decimals[place]), min_count=0).as_py()
            )
        except (Misfit, pa.ArrowInvalid):
            return None

    def _swallows_rows(self, cells: pa.RecordBatch) -> bool:
        """Whether a cell holds what looks like a whole row, as after a stray quote."""
        delimiter = re.escape(self.dialect.delimiter)
        row = rf"[\r\n]([^\r\n{delimiter}]*{delimiter}){{{min(cells.num_columns - 1, 100)}}}"
        broken = (column for column in cells.columns if holds(column, b"\r\n"))
        return any(pc.match_substring_regex(column, row).true_count for column in broken)

    def _require_closed_quotes(self) -> None:
        try:
            for _ in self.body(strict=True):
                pass
        except UnclosedQuote as error:
            raise DataError(
                f"{self._place(self._skipped + error.line)}: a quote opens a cell, "
                "but does not end it. Where quotes are just text, "
                "give hr.data.table(..., quoted=False)."
            ) from None

    def _require_equal_rows(self) -> None:
        width = len(self.dialect.names)
        for line, cells in self.body():
            if len(cells) != width:
                if any("\n" in cell for cell in cells):
                    self._require_closed_quotes()
                raise DataError(
                    f"{self._place(line)} has {len(cells)} cells between "
                    f"{self.dialect.delimiter!r}, but the header in line {self.dialect.skipped} "
                    f"has {width}. Fix it, or give hr.data.table a delimiter or a header_line."
                ) from None


def delimited_table(
    sample: Sample, options: ReadOptions, *, is_sheet: bool = False
) -> PartitionedTable:
    text, encoding = sample.decoded(options.encoding)
    text = sample.whole_lines(text)
    dialect = dialect_of(text, sample.path, options)
    names = tuple(name or f"column {n}" for n, name in enumerate(dialect.names, 1))
    named = dataclasses.replace(dialect, names=names)
    file = DelimitedFile(
        sample.path, encoding, named, options.missing, sheet=sample.data if is_sheet else None
    )
    # The last line ends keep Arrow from refusing a file that has only a header.
    with blaming(file.path):
        batches = list(file.split(pa.BufferReader(f"{text}\n\n".encode()), "utf-8", lenient=True))
    # Arrow's kernels let go of the GIL, and the other cores wait for these types.
    with ThreadPoolExecutor(pa.cpu_count(), "headrace-types") as pool:
        columns = ([batch.column(n) for batch in batches] for n in range(len(names)))
        sampled = list(pool.map(functools.partial(_sampled, missing=options.missing), columns))
        decimals = _decimals(sampled, dialect.delimiter, options.decimal)
        types = list(pool.map(_SampledColumn.type, sampled, decimals))
    # A delimiter at the end of each line makes no column.
    kept = [n for n, name in enumerate(dialect.names) if name or sampled[n].is_filled]
    schema = pa.schema([(names[n], types[n]) for n in kept])
    file = dataclasses.replace(file, decimals=decimals)
    if sample.is_whole and any(map(_rows_named_total, batches[-1:])):  # else `read` finds it
        file.require_no_totals(batches)
    is_empty = sample.is_whole and not batches and next(file.body(), None) is None
    parts = () if is_empty else (file,)
    advice = (
        f"If its header is not line {dialect.skipped}, with cells between {dialect.delimiter!r}, "
        "give hr.data.table a delimiter or a header_line."
    )
    if is_sheet:
        advice = f"If its header is not row {dialect.skipped}, give hr.data.table a header_line."
    return PartitionedTable(
        f"'{file.path}'", schema, parts, () if sample.is_whole else parts, advice=advice
    )


def _rows_named_total(cells: pa.RecordBatch) -> list[int]:
    rows = range(max(0, len(cells) - _LAST_ROWS), len(cells))
    return [n for n in rows if any(_TOTAL.match(x[n].as_py().strip()) for x in cells.columns)]


class _SampledColumn(NamedTuple):
    """A column's cells in the start of a file."""

    is_filled: bool
    values: pa.Array  # without those that stand for no value
    marks: set[str]

    def type(self, decimal: str | None) -> pa.DataType:
        return type_of(self.values, decimal) if self.is_filled else pa.null()


def _sampled(chunks: list[pa.Array], missing: Sequence[str] | None) -> _SampledColumn:
    cells = pa.chunked_array(chunks, pa.binary()).combine_chunks().cast(pa.string())
    words = cleaned(cells, missing, text=True).drop_null()
    values = cleaned(words, missing, text=False).drop_null()
    return _SampledColumn(len(words) > 0, values, marks_in(values))


def _decimals(
    columns: list[_SampledColumn], delimiter: str, stated: str | None
) -> tuple[str | None, ...]:
    """A column that does not show its decimal mark takes that of the others."""
    if stated:
        return (stated,) * len(columns)
    marks = set[str]().union(*(x.marks for x in columns))
    common = marks.pop() if len(marks) == 1 else None

    def unshown(cells: pa.Array) -> str | None:
        # Where commas are decimal marks, semicolons part the cells. Elsewhere 1.234 is plain.
        has_commas = pc.match_substring(cells, ",").true_count
        return common or (None if has_commas or delimiter == ";" else ".")

    return tuple(min(x.marks) if x.marks else unshown(x.values) for x in columns)


def _without_headers(cells: pa.RecordBatch, dialect: CsvDialect) -> pa.RecordBatch:
    """Files that were joined end to end repeat theirs."""
    if cells.num_columns == 1:
        return cells
    kept = np.ones(len(cells), bool)
    seconds = pc.ascii_trim_whitespace(cells.column(1).view(pa.string()))
    for row in pc.indices_nonzero(pc.equal(seconds, dialect.names[1])).to_pylist():
        texts = [x[row].as_py().decode(errors="replace") for x in cells.columns]
        kept[row] = not dialect.is_header(texts)
    return cells if kept.all() else cells.filter(kept)


def _without_blank_rows(cells: pa.RecordBatch) -> pa.RecordBatch:
    """In a file of one column, an empty cell is a missing value."""
    if cells.num_columns == 1:
        return cells
    blank = pa.scalar(True)
    for column in cells.columns:
        trimmed = pc.ascii_trim(column.view(pa.string()), " \t")
        blank = pc.and_(blank, pc.equal(trimmed, ""))
        if not blank.true_count:
            return cells
    return cells.filter(pc.invert(blank))
