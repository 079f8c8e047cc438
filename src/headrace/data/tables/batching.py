"""A table as batches of NumPy arrays, for `fit`, `evaluate` and `predict`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from headrace.data.arrays import cut
from headrace.data.background import read_ahead
from headrace.data.source import (
    Array,
    Batches,
    Column,
    Epoch,
    Form,
    Forms,
    Kept,
    Source,
    Times,
    matching,
    name_of,
    rows_in,
)
from headrace.data.splitting import Share
from headrace.data.tables.allocator import release_now_and_then
from headrace.data.tables.keeping import KeptCells, kept_field
from headrace.data.tables.memory import MemoryPart
from headrace.data.tables.scans import Scan
from headrace.data.tables.table import (
    BATCH_ROWS,
    NEEDED,
    Part,
    PartitionedTable,
    batch_of,
    cast,
    divided,
    is_guessed,
    is_list,
    is_text,
    noted,
    slices,
)
from headrace.errors import DataError

_BLOCK_ROWS = 4096  # that are read and converted at once


class TableSource(Source):
    """A table as a source of batches."""

    is_table = True

    def __init__(
        self, table: PartitionedTable, shuffle_bytes: int, *, is_piece: bool = False
    ) -> None:
        self.table = table
        self._is_piece = is_piece  # and so may have no rows
        self._shuffle_bytes = shuffle_bytes

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.table.schema.names)

    def seeking(self, names: Iterable[str]) -> TableSource:
        unseen = (name for name in names if not matching(self.table.schema.names, name))
        table = functools.reduce(PartitionedTable.knowing, unseen, self.table)
        return self if table is self.table else TableSource(table, self._shuffle_bytes)

    def with_times(self, times: Mapping[str, Times]) -> TableSource:
        table = self.table
        for column, wanted in times.items():
            table = table.with_times(column, wanted)
        return self if table is self.table else TableSource(table, self._shuffle_bytes)

    def columns_spelt_as(self, names: Iterable[str]) -> tuple[Column, ...]:
        own, wanted = self.table.schema.names, list(names)
        spelling = {found[0]: x for x in wanted if len(found := matching(own, x)) == 1}
        return tuple(x if x in wanted else spelling.get(x, x) for x in own)

    def stores_integers(self, name: str) -> bool:
        is_there = len(matching(self.table.schema.names, name)) == 1
        return (
            is_there and not self.table.is_text and pa.types.is_integer(self.table.field(name).type)
        )

    def kept(self, name: str, *, as_text: bool = False) -> Kept:
        return Kept(name, kept_field(self.table, name, as_text=as_text))

    def repeatable(self) -> TableSource:
        table = dataclasses.replace(self.table, parts=tuple(self._in_fixed_order))
        return TableSource(table, self._shuffle_bytes)

    def require_columns(self, wanted: Iterable[Column]) -> None:
        self.table.select(name_of(x) for x in wanted if not isinstance(x, Kept))

    @property
    def rows(self) -> int | None:
        counts = [part.rows for part in self.table.parts]
        return None if None in counts else sum(filter(None, counts))

    def whole(self, column: Column) -> Array | None:
        in_memory = all(isinstance(part, MemoryPart) for part in self.table.parts)
        if not in_memory or not pa.types.is_integer(self.table.field(name_of(column)).type):
            return None
        (batch,) = self.batches({column: Form()}, self.rows or 1)
        return np.asarray(batch[column])

    def share(self, share: Share) -> TableSource:
        if self.rows is not None:
            share.numbers(min(self.rows, 2 * 10**7))  # fails if there are none
        parts = map(SharedPart, self._in_fixed_order, self._firsts, itertools.repeat(share))
        table = dataclasses.replace(self.table, parts=tuple(parts))
        return TableSource(table, self._shuffle_bytes)

    def pieces(self) -> list[Source]:
        parts = itertools.chain.from_iterable(map(divided, self.table.parts))
        tables = (dataclasses.replace(self.table, parts=(x,), sampled=()) for x in parts)
        return [TableSource(table, self._shuffle_bytes, is_piece=True) for table in tables]

    @functools.cached_property
    def _in_fixed_order(self) -> list[Part]:
        """A query is run once and held, or a row could be on another side of a split each time."""

        def fixed(part: Part) -> Iterable[Part]:
            if isinstance(part, Scan) and not part.keeps_order:
                return part.collected().parts
            return [part]

        return list(itertools.chain.from_iterable(map(fixed, self.table.parts)))

    @functools.cached_property
    def _firsts(self) -> list[int]:
        """The number of each part's first row. Text files but the last are read to count theirs."""

        def count(part: Part) -> int:
            known = part.rows
            return sum(map(len, part.read(pa.schema([]), BATCH_ROWS))) if known is None else known

        return list(itertools.accumulate(map(count, self._in_fixed_order[:-1]), initial=0))

    def _batches(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches:
        with contextlib.closing(read_ahead(self._blocks(forms, size, epoch))) as blocks:
            for block in blocks:
                ragged = [x for x, form in forms.items() if _is_ragged(block[x], form)]
                for batch in cut(block, size, 0, rows_in(block)):
                    yield batch | {x: self._stacked(batch[x], x, forms[x]) for x in ragged}

    def _blocks(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches:
        """Whole batches, many at a time."""
        fields = [
            x.field
            if isinstance(x, Kept)
            else self.table.with_gaps(_read_as(self.table.field(name_of(x)), form), form.gaps)
            for x, form in forms.items()
        ]
        schema, parts = pa.schema(fields), list(self.table.parts)
        if epoch and epoch.shuffle:
            parts = [parts[number] for number in epoch.random(0).permutation(len(parts))]
        pieces = (x.cast(schema) for part in parts for x in part.read(schema, _BLOCK_ROWS))
        stream = (
            _shuffled(pieces, self._shuffle_bytes, epoch) if epoch and epoch.shuffle else pieces
        )
        skip, seen = epoch.start * size if epoch else 0, 0
        for block in _regrouped(stream, size * max(1, _BLOCK_ROWS // size)):
            release_now_and_then()
            rest, seen = block.slice(max(0, skip - seen)), seen + len(block)
            if len(rest):
                pairs = zip(forms.items(), rest.columns, strict=True)
                yield {
                    x: KeptCells(cells) if isinstance(x, Kept) else _as_array(cells, form)
                    for (x, form), cells in pairs
                }
        if not seen and not self._is_piece:
            side = " on this side of the split" * any(isinstance(x, SharedPart) for x in parts)
            raise DataError(f"There are no rows in {self.table.name}{side}.")

    def _stacked(self, rows: Array, column: Column, form: Form) -> Array:
        """Lists that differ in length may still agree within a batch."""
        shapes = {None if row is None else np.shape(row) for row in rows}
        if len(shapes) > 1 or None in shapes:
            some = " and ".join(sorted(str((x and list(x)) or "none") for x in shapes)[:2])
            raise DataError(
                f"The column '{name_of(column)}' of {self.table.name} has lists of shape {some}, "
                "which make no batch. Pad them, as hr.prep can, or give batch_size=1."
            )
        return _in_shape(np.array(rows.tolist()), form)


@dataclass(frozen=True)
class SharedPart:
    """The rows of a part that are on one side of a split."""

    part: Part
    first: int
    share: Share

    @property
    def path(self) -> str | None:
        return self.part.path

    @functools.cached_property
    def rows(self) -> int | None:
        count = self.part.rows
        return None if count is None else int(self.share.mask(self.first, count).sum())

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        first = self.first
        for batch in self.part.read(schema, rows):
            mask, first = self.share.mask(first, len(batch)), first + len(batch)
            if count := int(mask.sum()):
                yield batch_of([x.filter(mask) for x in batch.columns], schema, count)


def _read_as(field: pa.Field, form: Form) -> pa.Field:
    """The type in which to read a column, so that a cell which its tensor cannot take is named."""
    type, kind = field.type, None if form.dtype is None else form.dtype.kind
    if kind == "O" and not is_list(type) and not is_text(type):
        type = pa.string()
    elif kind in ("b", "i", "u") and (is_text(type) or pa.types.is_floating(type)):
        type = pa.from_numpy_dtype(form.dtype)
    elif (is_text(type) and kind not in ("O", None)) or pa.types.is_null(type):
        type = pa.float64()
    elif kind == "f" and is_guessed(field) and pa.types.is_integer(type):
        type = pa.float64()  # fractions may come further on
    takes_nulls = form.missing is not None or kind in ("f", None) or is_list(type)
    field = field.with_type(type).with_nullable(takes_nulls)
    is_needed = kind is not None and (kind != "f" or not pa.types.is_integer(type))
    return noted(field, NEEDED) if is_needed else field


def _shuffled(
    pieces: Iterator[pa.RecordBatch], most_bytes: int, epoch: Epoch
) -> Iterator[pa.RecordBatch]:
    """Whenever the buffer is full, a random half of it leaves. What fits is shuffled wholly."""
    random, held, size = epoch.random(1), [], 0
    for piece in itertools.chain(pieces, [None]):
        if piece is not None:
            held.append(piece)
            size += piece.nbytes
        if held and (piece is None or size > most_bytes):
            pool = pa.concat_batches(held)
            order = random.permutation(len(pool))
            leaving, staying = np.split(order, [len(order) // (1 if piece is None else 2)])
            held = [pool.take(staying)]
            size = held[0].nbytes
            for start in range(0, len(leaving), _BLOCK_ROWS):
                yield pool.take(leaving[start : start + _BLOCK_ROWS])


def _regrouped(pieces: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    for piece in pieces:
        held.append(piece)
        if (count := sum(map(len, held))) >= rows:
            joined = pa.concat_batches(held)
            yield from slices(joined.slice(0, count - count % rows), rows)
            held = [joined.slice(count - count % rows)]
    if any(map(len, held)):
        yield pa.concat_batches(held)


def _as_array(cells: pa.Array, form: Form) -> Array:
    """Lists of one length become further axes. Others stay one object for each row."""
    shape, flat = [len(cells)], cells
    while is_list(flat.type):
        lengths = flat.value_lengths().unique()
        if len(lengths) > 1 or lengths.null_count:
            return np.asarray(cells.to_numpy(zero_copy_only=False))
        shape, flat = [*shape, lengths[0].as_py() if len(lengths) else 0], flat.flatten()
    if flat.null_count and form.missing is not None and not pa.types.is_temporal(flat.type):
        wide = pa.binary() if is_text(flat.type) else pa.from_numpy_dtype(form.dtype)
        flat = cast(flat, wide).fill_null(form.missing)
    return _in_shape(flat.to_numpy(zero_copy_only=False).reshape(shape), form)


def _in_shape(array: Array, form: Form) -> Array:
    """A flat list may hold a matrix, and a single value a vector of one."""
    sizes = (form.shape or ())[1:]
    if array.ndim > 2 or not form.shape or array.ndim == len(form.shape) or None in sizes:
        return array
    known = [size or 0 for size in sizes]
    return array.reshape(len(array), *known) if math.prod(known) == array[:1].size else array


def _is_ragged(values: Array, form: Form) -> bool:
    """Whether rows of varying shapes are to feed a dense tensor."""
    is_objects = len(form.shape or ()) > 1 and values.dtype == object and values.ndim == 1
    return is_objects and any(isinstance(row, np.ndarray) for row in values)
