"""Batches of rows as a Parquet or CSV file. They are encoded in groups, which are then joined."""

from __future__ import annotations

import io
import itertools
import math
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from headrace import _system
from headrace.data.source import Kept
from headrace.data.tables.keeping import decoded
from headrace.errors import FORMULA, DataError, as_cell
from headrace.prep.engine import row_groups
from headrace.prep.engine.chunks import BATCH_ROWS, Chunk
from headrace.prep.engine.output_schema import OutputSchema
from headrace.prep.engine.replacing import replacing
from headrace.prep.engine.tasks import ChunkEvaluator
from headrace.terminal import ProgressBar

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_GROUP_ROWS, _GROUP_BYTES = BATCH_ROWS // 2, 1 << 25
_ENCODED_AT_ONCE = 1 << 14  # values of a column
_WRITTEN_AT_ONCE = 1 << 18  # bytes, for which a worker takes the GIL


class _EncodedRows(NamedTuple):
    """Rows in the file's encoding."""

    schema: pa.Schema
    num_rows: int
    data: bytes


Piece: TypeAlias = pa.RecordBatch | _EncodedRows


@dataclass(frozen=True)
class _ParquetEncoder:
    replaces: bool  # an older file

    def encode(self, batches: Sequence[pa.RecordBatch], sink: pa.NativeFile) -> None:
        table = pa.Table.from_batches(batches)
        # Dictionaries of numbers would take most of the time, and save no more than deltas.
        strings = [x.name for x in table.schema if x.type == pa.string()]
        integers = [x.name for x in table.schema if pa.types.is_integer(x.type)]
        deltas = dict.fromkeys(integers, "DELTA_BINARY_PACKED") or None
        pq.write_table(
            table,
            sink,
            use_dictionary=strings,
            column_encoding=deltas,
            write_page_index=False,
            write_batch_size=_ENCODED_AT_ONCE,
        )

    def join(self, schema: pa.Schema, groups: Iterable[bytes], path: Path) -> None:
        def each(file: IO[bytes]) -> Iterator[memoryview]:
            for group in groups:
                yield memoryview(group)
                if self.replaces:
                    _system.start_writing_out(file)  # while the workers are busy

        with path.open("r+b") as file:
            row_groups.join(each(file), file)


@dataclass(frozen=True)
class _CsvEncoder:
    delimiter: str
    compression: str | None

    def encode(self, batches: Sequence[pa.RecordBatch], sink: pa.NativeFile) -> None:
        options = csv.WriteOptions(include_header=False, delimiter=self.delimiter)
        try:
            csv.write_csv(pa.Table.from_batches(map(_flat, batches)), sink, options)
        except pa.ArrowException as error:  # such as for a kept column of bytes
            raise DataError(f"CSV cannot hold all the columns: {error}. Write Parquet.") from None

    def join(self, schema: pa.Schema, groups: Iterable[bytes], path: Path) -> None:
        header = _flat(pa.RecordBatch.from_pylist([], schema))
        with pa.output_stream(path, self.compression) as file:
            csv.write_csv(header, file, csv.WriteOptions(delimiter=self.delimiter))
            for group in groups:
                file.write(group)


class Writer:
    """Writes batches to a file, which appears only once whole.

    An unfit format is refused at once.
    """

    def __init__(self, path: str | os.PathLike[str], layout: OutputSchema) -> None:
        self._path, self._format = path, _format(path, layout)
        self.is_text = isinstance(self._format, _CsvEncoder)

    def piece_of(self, batch: pa.RecordBatch) -> Piece:
        """A batch that makes a group by itself is encoded by the worker that has computed it."""
        is_full = _fill_a_group(batch.num_rows, batch.get_total_buffer_size())
        return self._encoded([batch]) if is_full else batch

    def write(self, pieces: Iterator[Piece], progress: ProgressBar) -> None:
        with replacing(self._path) as temporary:
            if (first := next(pieces, None)) is None:
                raise DataError("The data has no rows.")
            groups = self._groups(_alike(first, pieces, progress))
            self._format.join(first.schema, (group.data for group in groups), temporary)

    def _groups(self, pieces: Iterable[Piece]) -> Iterator[_EncodedRows]:
        for are_encoded, run in itertools.groupby(pieces, lambda x: isinstance(x, _EncodedRows)):
            if are_encoded:
                yield from run
            else:
                yield from map(self._encoded, _gathered(run))

    def _encoded(self, batches: Sequence[pa.RecordBatch]) -> _EncodedRows:
        # This grows in place. Arrow's own buffer moves at each doubling, to pages that are new.
        encoded = io.BytesIO()
        with pa.output_stream(encoded, buffer_size=_WRITTEN_AT_ONCE) as sink:
            self._format.encode(batches, sink)
            sink.flush()
            return _EncodedRows(batches[0].schema, sum(map(len, batches)), encoded.getvalue())


@dataclass(frozen=True)
class ApplyTask:
    """The work of `apply` on one chunk."""

    evaluation: ChunkEvaluator
    layout: OutputSchema
    writer: Writer
    kept: Sequence[Kept]

    def pieces(self, chunk: Chunk, threads: int) -> Generator[Piece, None, None]:
        for rows, values, cells in self.evaluation.batches(chunk, threads):
            kept = [decoded(cells[column]) for column in self.kept]
            yield self.writer.piece_of(self.layout.batch(rows, values, kept))


def _format(path: str | os.PathLike[str], layout: OutputSchema) -> _ParquetEncoder | _CsvEncoder:
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    compression = _COMPRESSIONS.get(suffixes[-1]) if suffixes else None
    suffix = "".join(suffixes[-2:-1] if compression else suffixes[-1:])
    if suffix in (".parquet", ".pq") and not compression:
        return _ParquetEncoder(os.path.exists(path))
    if suffix not in _DELIMITERS:
        raise DataError(
            f"Cannot infer the format of '{path}'. End the name in .parquet, or in .csv or .tsv, "
            "which .gz, .bz2 or .zst may follow."
        )
    for name, places in layout.fields:
        if not places.keys() <= {"values", "missing", "kept"}:
            raise DataError(f"The output '{name}' has rows of uneven length. Write Parquet.")
    return _CsvEncoder(_DELIMITERS[suffix], compression)


def _fill_a_group(rows: int, size: int) -> bool:
    return rows >= _GROUP_ROWS or size >= _GROUP_BYTES


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, rows, size = [], 0, 0
    for batch in batches:
        group.append(batch)
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if _fill_a_group(rows, size):
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group


def _flat(batch: pa.RecordBatch) -> pa.RecordBatch:
    """An output with several cells a row becomes the columns name_0, name_1 and so on."""
    names, columns = [], []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        sizes = []
        while pa.types.is_fixed_size_list(column.type):
            sizes.append(column.type.list_size)
            column = column.flatten()
        if pa.types.is_nested(column.type):
            raise DataError(
                f"The column '{name}' has lists or records in its cells. Write Parquet."
            )
        width = math.prod(sizes)
        names += [f"{name}_{index}" for index in range(width)] if sizes else [name]
        columns += [column[index::width] for index in range(width)]
    return pa.record_batch(list(map(_as_cells, columns)), names=list(map(as_cell, names)))


def _as_cells(column: pa.Array) -> pa.Array:
    if pa.types.is_duration(column.type) or column.type == pa.uuid():  # Arrow would give their bits
        return pa.array([x if x is None else str(x) for x in column.to_pylist()], pa.string())
    if not (pa.types.is_string(column.type) or pa.types.is_binary(column.type)):
        return column
    return pc.replace_substring_regex(column, f"({FORMULA})", r"'\1")


def _alike(first: Piece, others: Iterable[Piece], progress: ProgressBar) -> Iterator[Piece]:
    for piece in itertools.chain([first], others):
        for expected, field in zip(first.schema, piece.schema, strict=True):
            if field.type != expected.type:
                raise DataError(
                    f"The output '{field.name}' is {expected.type} in some rows and {field.type} "
                    "in others. Give it a fixed width, or return it as a Ragged."
                )
        yield piece
        progress.advance(rows=piece.num_rows)
