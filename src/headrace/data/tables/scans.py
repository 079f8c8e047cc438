"""Tables that another library reads when asked: Arrow datasets, LazyFrames and Dask's frames.

It is asked for the columns in use, and answers through the Arrow stream protocol.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from headrace.data.tables.casting import conformed
from headrace.data.tables.files import blaming
from headrace.data.tables.memory import arrow_table, memory_table
from headrace.data.tables.table import PartitionedTable, column_named, plain_schema, slices


@dataclass(frozen=True)
class Scan:
    """A file of a dataset, a partition of a frame or a whole query, as one part of a table."""

    source: Any
    columns: tuple[str, ...]
    frames: Callable[[Any, list[str]], Iterable[Any]]  # some of the source's columns, in pieces
    name: str
    path: str | None = None
    keeps_order: bool = True  # which a query that joins or groups need not
    rows = None

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        places = {column_named(self.columns, name, self.name) for name in schema.names}
        names, before = [self.columns[place] for place in sorted(places) or [0]], 0
        with blaming(self.path) if self.path else contextlib.nullcontext():
            for frame in self.frames(self.source, names):
                for batch in arrow_table(frame).to_batches():
                    for piece in slices(batch, rows):
                        yield conformed(piece, schema, self.name, before)
                        before += len(piece)

    def collected(self) -> PartitionedTable:
        frames = map(arrow_table, self.frames(self.source, list(self.columns)))
        empty = pa.table({name: pa.nulls(0) for name in self.columns})
        return memory_table(pa.concat_tables([empty, *frames], promote_options="permissive"))


def scanned_table(data: Any) -> PartitionedTable:
    if hasattr(data, "get_fragments"):
        return dataset_table(data, "the dataset")
    if hasattr(data, "collect_batches"):
        name, sample, sources, frames = "the LazyFrame", data.clear().collect(), [data], _of_polars
    else:
        sources = list(data.partitions)
        name, sample, frames = "the Dask frame", sources[0].compute(), _of_dask
    schema = plain_schema(arrow_table(sample).schema)
    schema = pa.schema(x for x in schema if not x.name.startswith("__index_level_"))
    parts = (Scan(x, tuple(schema.names), frames, name, keeps_order=False) for x in sources)
    return PartitionedTable(name, schema, tuple(parts))


def file_table(path: str, format: str) -> PartitionedTable:
    """A file in one of the formats of PyArrow's dataset layer."""
    import pyarrow.dataset

    with blaming(path):
        return dataset_table(pyarrow.dataset.dataset(path, format=format), f"'{path}'")


def dataset_table(dataset: Any, name: str) -> PartitionedTable:
    """Each file is a part, with the columns of its partition."""
    from pyarrow.dataset import FileSystemDataset, InMemoryDataset

    if isinstance(dataset, InMemoryDataset):
        return memory_table(dataset.to_table())
    schema = dataset.schema
    parts = [Scan(dataset, tuple(schema.names), _of_dataset, name)]
    if isinstance(dataset, FileSystemDataset):
        with contextlib.suppress(ValueError):  # one with a filter gives no fragments
            parts = [_fragment(x, dataset) for x in dataset.get_fragments()]
    return PartitionedTable(name, plain_schema(schema), tuple(parts))


def _fragment(fragment: Any, dataset: Any) -> Scan:
    alone = type(dataset)([fragment], dataset.schema, dataset.format, dataset.filesystem)
    path = fragment.path if dataset.filesystem.type_name == "local" else None
    return Scan(alone, tuple(dataset.schema.names), _of_dataset, f"'{fragment.path}'", path)


def _of_dataset(dataset: Any, names: list[str]) -> Iterable[Any]:
    batches: Iterable[Any] = dataset.to_batches(columns=names, batch_readahead=1)
    return batches


def _of_polars(source: Any, names: list[str]) -> Iterable[Any]:
    frames: Iterable[Any] = source.select(names).collect_batches()
    return frames


def _of_dask(source: Any, names: list[str]) -> Iterable[Any]:
    return [source[[x for x in source.columns if str(x) in names]].compute()]
