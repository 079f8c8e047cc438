"""A graph's outputs as Arrow columns, and those as Parquet or CSV."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from headrace.errors import FORMULA, DataError, as_cell
from headrace.graph.dtypes import STRING, Array
from headrace.graph.names import unknown_name
from headrace.graph.packed import Packed, unpacked
from headrace.ops.tensor import Tensor
from headrace.ops.uneven import Ragged, Sparse
from headrace.prep.engine.progress import Progress
from headrace.prep.engine.replacing import replacing
from headrace.prep.engine.sources import BATCH_ROWS, Chunk
from headrace.prep.engine.tasks import Evaluation
from headrace.prep.tracing.missing import stored_and_missing

Writer = Callable[[Iterator[pa.RecordBatch], Progress], None]
_Format = Callable[[Path, pa.RecordBatch, Iterator[pa.RecordBatch]], None]  # the first, and all

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_GROUP_BYTES = 1 << 25


class _Field(NamedTuple):
    """A column to write. `places` has those of its parts among the evaluation's outputs."""

    name: str
    places: dict[str, int]


@dataclass(frozen=True)
class Layout:
    """The columns of the file, and the names of the tensors that they are made of."""

    fields: tuple[_Field, ...]
    fetches: tuple[str, ...]

    @staticmethod
    def of(outputs: Mapping[str, Tensor], names: Iterable[str] | None) -> Layout:
        features, fetches, fields = _features(outputs), list[str](), []
        for name in features if names is None else [names] if isinstance(names, str) else names:
            if name not in features:
                raise unknown_name("output", name, features)
            parts = dict(features[name])
            if pair := stored_and_missing(parts["values"]):
                parts["values"], parts["missing"] = pair
            fields.append(_Field(name, dict(zip(parts, itertools.count(len(fetches))))))
            fetches += (x.name for x in parts.values())
        if not fields:
            raise DataError("There is no output to write.")
        return Layout(tuple(fields), tuple(fetches))

    def batch(self, rows: int, values: Sequence[Any]) -> pa.RecordBatch:
        columns = [
            _column(name, rows, {part: values[place] for part, place in places.items()})
            for name, places in self.fields
        ]
        # Parquet writes a column much faster if it is known to have no nulls.
        schema = [
            pa.field(name, column.type, nullable="missing" in places)
            for (name, places), column in zip(self.fields, columns, strict=True)
        ]
        return pa.record_batch(columns, schema=pa.schema(schema))


@dataclass(frozen=True)
class Transform:
    evaluation: Evaluation
    layout: Layout

    def batches(self, chunk: Chunk, threads: int) -> Generator[pa.RecordBatch, None, None]:
        for rows, values in self.evaluation.batches(chunk, threads):
            yield self.layout.batch(rows, values)


def _features(outputs: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Ragged and sparse results are outputs such as 'tags/values', and are joined again here."""
    features = {}
    for key, x in outputs.items():
        name, _, part = key.rpartition("/")
        for fields in (Ragged._fields, Sparse._fields):
            if part in fields and all(f"{name}/{field}" in outputs for field in fields):
                features[name] = {field: outputs[f"{name}/{field}"] for field in fields}
                break
        else:
            features[key] = {"values": x}
    return features


def _column(name: str, rows: int, parts: dict[str, Any]) -> pa.Array:
    values = parts["values"]
    if not values.ndim:  # a statistic goes with every row
        values = np.broadcast_to(unpacked(values), rows)
    column = _cells(name, values, parts.get("missing"))
    if "row_splits" in parts:
        column = pa.ListArray.from_arrays(pa.array(parts["row_splits"], pa.int32()), column)
    elif "indices" in parts:
        column = _sparse_vectors(name, parts["indices"], column, parts["dense_shape"])
    if len(column) != rows:
        raise DataError(
            f"The output '{name}' has {len(column)} rows where the data has {rows}. "
            "Choose the others with outputs=."
        )
    return column


def _cells(name: str, values: Array | Packed, missing: Array | None) -> pa.Array:
    if isinstance(values, Packed) or values.dtype == STRING:
        cells = Packed.of(values).to_arrow().cast(pa.binary())
    else:
        cells = pa.array(values.reshape(-1))
    if missing is not None and missing.any():
        cells = pc.if_else(missing.reshape(-1), None, cells)
    if cells.type == pa.binary():
        try:
            cells = cells.cast(pa.string())
        except pa.ArrowInvalid:
            raise DataError(
                f"The output '{name}' holds bytes that are no UTF-8 text. "
                "Leave it out with outputs=."
            ) from None
    for axis in reversed(range(1, values.ndim)):
        if not values.shape[axis]:
            raise DataError(f"The output '{name}' has the shape {values.shape}, with no cells.")
        cells = pa.FixedSizeListArray.from_arrays(cells, values.shape[axis])
    return cells


def _sparse_vectors(name: str, indices: Array, values: pa.Array, shape: Array) -> pa.Array:
    if len(shape) != 2:
        raise DataError(f"The sparse output '{name}' must be a matrix, not of shape {shape}.")
    order = np.argsort(indices[:, 0], kind="stable")
    splits = pa.array(np.searchsorted(indices[order, 0], np.arange(shape[0] + 1)), pa.int32())
    lists = (pa.ListArray.from_arrays(splits, x) for x in (indices[order, 1], values.take(order)))
    sizes = pa.array(np.full(shape[0], shape[1]))
    return pa.StructArray.from_arrays([sizes, *lists], ["size", "indices", "values"])


def writer_for(path: str | os.PathLike[str], layout: Layout) -> Writer:
    """What the name cannot hold is refused now. The file appears only when it is whole."""
    write_format = _format(path, layout)

    def write(batches: Iterator[pa.RecordBatch], progress: Progress) -> None:
        with replacing(path) as temporary:
            if (first := next(batches, None)) is None:
                raise DataError("The data has no rows.")
            write_format(temporary, first, _alike(first, batches, progress))

    return write


def _format(path: str | os.PathLike[str], layout: Layout) -> _Format:
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    compression = _COMPRESSIONS.get(suffixes[-1]) if suffixes else None
    suffix = "".join(suffixes[-2:-1] if compression else suffixes[-1:])
    if suffix in (".parquet", ".pq") and not compression:
        return _write_parquet
    if suffix not in _DELIMITERS:
        raise DataError(
            f"Cannot tell what to write as '{path}'. End the name in .parquet, or in .csv or .tsv, "
            "which .gz, .bz2 or .zst may follow."
        )
    for name, places in layout.fields:
        if not places.keys() <= {"values", "missing"}:
            raise DataError(f"The output '{name}' has rows of uneven length. Write Parquet.")
    return functools.partial(_write_text, _DELIMITERS[suffix], compression)


def _write_parquet(path: Path, first: pa.RecordBatch, batches: Iterator[pa.RecordBatch]) -> None:
    fields = list(first.schema)
    # Building dictionaries for numbers would take most of the time, and save no more than deltas.
    strings = [field.name for field in fields if field.type == pa.string()]
    deltas = {x.name: "DELTA_BINARY_PACKED" for x in fields if pa.types.is_integer(x.type)}
    with pq.ParquetWriter(
        path, first.schema, use_dictionary=strings, column_encoding=deltas or None
    ) as file:
        for group in _row_groups(batches):
            file.write_table(pa.Table.from_batches(group))


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, rows, size = [], 0, 0
    for batch in batches:
        group.append(batch)
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if rows >= BATCH_ROWS // 2 or size >= _GROUP_BYTES:
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group


def _write_text(
    delimiter: str,
    compression: str | None,
    path: Path,
    first: pa.RecordBatch,
    batches: Iterator[pa.RecordBatch],
) -> None:
    options = csv.WriteOptions(delimiter=delimiter)
    with (
        pa.output_stream(path, compression) as stream,
        csv.CSVWriter(stream, _flat(first).schema, write_options=options) as file,
    ):
        for batch in batches:
            file.write_batch(_flat(batch))


def _flat(batch: pa.RecordBatch) -> pa.RecordBatch:
    """An output with several cells a row becomes the columns name_0, name_1 and so on."""
    names, columns = [], []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        sizes = []
        while pa.types.is_fixed_size_list(column.type):
            sizes.append(column.type.list_size)
            column = column.flatten()
        width = math.prod(sizes)
        names += [f"{name}_{index}" for index in range(width)] if sizes else [name]
        columns += [column[index::width] for index in range(width)]
    return pa.record_batch(list(map(_as_cells, columns)), names=list(map(as_cell, names)))


def _as_cells(column: pa.Array) -> pa.Array:
    if not (pa.types.is_string(column.type) or pa.types.is_binary(column.type)):
        return column
    return pc.replace_substring_regex(column, f"({FORMULA})", r"'\1")


def _alike(
    first: pa.RecordBatch, others: Iterable[pa.RecordBatch], progress: Progress
) -> Iterator[pa.RecordBatch]:
    for batch in itertools.chain([first], others):
        for expected, field in zip(first.schema, batch.schema, strict=True):
            if field.type != expected.type:
                raise DataError(
                    f"The output '{field.name}' is {expected.type} in some rows and {field.type} "
                    "in others. Give it a fixed width, or return it as a Ragged."
                )
        yield batch
        progress.advance(rows=batch.num_rows)
