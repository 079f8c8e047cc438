"""Files with a JSON object on each line, or an array of them. An absent key is a missing cell."""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.json

from headrace.data.missing_values import is_missing_value
from headrace.data.source import matching
from headrace.data.tables.casting import converted
from headrace.data.tables.cells import cleaned, time_type
from headrace.data.tables.files import Sample, blaming, opened_as_text, undecodable
from headrace.data.tables.objects import array_of, stored_type, type_of_objects
from headrace.data.tables.options import ReadOptions
from headrace.data.tables.table import (
    TELLING_VALUES,
    Misfit,
    PartitionedTable,
    batch_of,
    gaps_of,
    is_text,
    read_as,
    slices,
    time_cell,
)
from headrace.errors import DataError

_BLOCK_CHARACTERS = 1 << 22
_BEFORE_ELEMENT = re.compile(r"\s*([\[,])\s*(?=\{)")


@dataclass(frozen=True)
class JsonLines:
    """A file of JSON objects, as one part of a table. An array's elements are read as lines."""

    path: str
    encoding: str
    keys: tuple[str, ...]
    missing: Sequence[str] | None
    is_array: bool
    rows = None

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        keys = list(map(self._key, schema.names))
        first = 1
        with blaming(self.path), opened_as_text(self.path, self.encoding) as file:
            try:
                for lines in self._blocks(file):
                    columns, count = self._columns(lines, first, keys, schema)
                    yield from slices(batch_of(columns, schema, count), rows)
                    first += len(lines)
            except UnicodeDecodeError:
                raise undecodable(self.path, self.encoding) from None

    def type_further_on(self, column: str) -> pa.DataType:
        key = self._key(column)
        plain, escaped = json.dumps(key, ensure_ascii=False), json.dumps(key)
        with blaming(self.path), opened_as_text(self.path, self.encoding, "replace") as file:
            every = itertools.chain.from_iterable(self._blocks(file))
            lines = (line if plain in line or escaped in line else "\n" for line in every)
            found = (record.get(key) for _, record in _objects(self.path, lines, 1))
            values = itertools.islice((x for x in found if x is not None), TELLING_VALUES)
            return _type_of(list(values), self.missing)

    def _blocks(self, file: TextIO) -> Iterator[list[str]]:
        if self.is_array:
            return _elements(file, self.path, is_whole=True)
        return iter(lambda: file.readlines(_BLOCK_CHARACTERS), [])

    def _key(self, column: str) -> str:
        return next(iter(matching(self.keys, column)), column)

    def _columns(
        self, lines: list[str], first: int, keys: list[str], schema: pa.Schema
    ) -> tuple[list[pa.Array], int]:
        """Arrow is quick, but takes only cells of exactly their type, and names no line."""
        with contextlib.suppress(pa.ArrowException, Misfit):
            if len(set(keys)) == len(keys):  # a column may be both fed and kept
                return _parsed_by_arrow(lines, keys, schema)
        objects = dict(_objects(self.path, lines, first))
        columns = []
        for key, field in zip(keys, schema, strict=True):
            values = [record.get(key) for record in objects.values()]
            if not is_text(field.type):
                values = _with_nones(values, gaps_of(field, self.missing))
            try:
                columns.append(converted(array_of(values, stored_type(field.type)), field))
            except Misfit as misfit:
                place = f"'{self.path}', {'record' if self.is_array else 'line'} "
                place += str(list(objects)[misfit.row])
                raise misfit.error(place, field, values[misfit.row]) from None
        return columns, len(objects)


def json_table(sample: Sample, options: ReadOptions) -> PartitionedTable:
    text, encoding = sample.decoded(options.encoding)
    columns: dict[str, list[Any]] = {}
    lines: Iterable[str] = io.StringIO(sample.whole_lines(text), newline="")
    if is_array := text.lstrip().startswith("["):
        blocks = _elements(io.StringIO(text), sample.path, is_whole=sample.is_whole)
        lines = itertools.chain.from_iterable(blocks)
    for _, record in _objects(sample.path, lines, 1):
        for key, value in record.items():
            columns.setdefault(key, []).append(value)
    types = {key: _type_of(values, options.missing) for key, values in columns.items()}
    fields = (
        read_as(pa.field(key, pa.string()), type) if time_cell(type) else pa.field(key, type)
        for key, type in types.items()
    )
    file = JsonLines(sample.path, encoding, tuple(columns), options.missing, is_array)
    return PartitionedTable(
        f"'{sample.path}'", pa.schema(fields), (file,), () if sample.is_whole else (file,)
    )


def _type_of(values: list[Any], missing: Sequence[str] | None) -> pa.DataType:
    type = type_of_objects(_with_nones(values, missing))
    if type == pa.string():
        texts = pa.array([x for x in values if isinstance(x, str) and x.isprintable()], type)
        return time_type(cleaned(texts, missing, text=False).drop_null()) or type
    return type_of_objects(values) if pa.types.is_null(type) else type


def _with_nones(values: list[Any], missing: Sequence[str] | None) -> list[Any]:
    """Among numbers, "NA" stands for no value."""
    spelt = (str, int, float, bool) if missing else (str,)
    return [None if type(x) in spelt and is_missing_value(str(x), missing) else x for x in values]


def _parsed_by_arrow(
    lines: list[str], keys: list[str], schema: pa.Schema
) -> tuple[list[pa.Array], int]:
    data = "".join(lines).encode()
    # Floats go through float64, as the numbers of a Python record do.
    types = [
        pa.float64() if pa.types.is_floating(type) else stored_type(type) for type in schema.types
    ]
    wanted = pa.schema(zip(keys, types, strict=True))
    table = pa.json.read_json(
        pa.BufferReader(data),
        pa.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pa.json.ParseOptions(wanted, unexpected_field_behavior="ignore"),
    )
    pairs = zip(table.columns, schema, strict=True)
    columns = [converted(x.combine_chunks(), field) for x, field in pairs]
    return columns, table.num_rows if columns else sum(not line.isspace() for line in lines)


def _elements(file: TextIO, path: str, *, is_whole: bool) -> Iterator[list[str]]:
    """The objects of an array, each as a line, a block at a time."""
    decode, text, count, fault = json.JSONDecoder().raw_decode, "", 0, None
    problem = "it does not follow a comma, or the array does not end"
    while more := file.read(max(_BLOCK_CHARACTERS, len(text))):
        text, place, lines = (text + more).removeprefix("\ufeff"), 0, list[str]()
        fault = None
        while (gap := _BEFORE_ELEMENT.match(text, place)) and (gap[1] == ",") == bool(count):
            try:
                _, place = decode(text, gap.end())
            except (ValueError, RecursionError) as error:  # or it goes on in the next block
                fault = getattr(error, "msg", "it is nested too deeply")
                break
            lines.append(text[gap.end() : place].replace("\n", " ").replace("\r", " ") + "\n")
            count += 1
        text = text[place:]
        if lines:
            yield lines
    if is_whole and not re.fullmatch(r"\s*,?\s*\]\s*" if count else r"\s*\[\s*\]\s*", text):
        raise DataError(f"'{path}', record {count + 1} is not a JSON object ({fault or problem}).")


def _objects(path: str, lines: Iterable[str], first: int) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, first):
        if line.isspace():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            record = getattr(error, "msg", "it is nested too deeply")
        if not isinstance(record, dict):
            raise DataError(
                f"'{path}', line {number} is not a JSON object ({str(record)[:60]}). "
                "Each line must hold one whole object, or the file one array of them."
            )
        yield number, record
