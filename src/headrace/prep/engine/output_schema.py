"""A graph's outputs as Arrow columns."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.data.source import kept_names
from headrace.errors import DataError, unknown_name
from headrace.functional.ragged import structures_in
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, Array
from headrace.ir.packed import Packed, unpacked
from headrace.ir.traversal import dependencies, reachable
from headrace.ops.sources import Placeholder
from headrace.prep.tracing.missing import stored_and_missing


class _Field(NamedTuple):
    """A column to write. `places` has those of its parts among the outputs or the kept."""

    name: str
    places: dict[str, int]


@dataclass(frozen=True)
class OutputSchema:
    """The columns of an output file, and the names of the tensors that they are made of."""

    fields: tuple[_Field, ...]
    fetches: tuple[str, ...]
    kept: tuple[str, ...]
    """Columns of the data, which are written as they were read."""

    @staticmethod
    def of(
        outputs: Mapping[str, Tensor], names: Iterable[str] | None, keep: str | Iterable[str] = ()
    ) -> OutputSchema:
        """A name that is no output's is taken for a column."""
        features, fetches, fields = structures_in(outputs), list[str](), []
        chosen = list(features if names is None else names)
        first = kept_names(keep, [name for name in chosen if name in features], "outputs")
        kept = list(dict.fromkeys([*first, *(name for name in chosen if name not in features)]))
        for name in [*(name for name in first if name not in chosen), *chosen]:
            if name in kept:
                fields.append(_Field(name, {"kept": kept.index(name)}))
                continue
            feature = features[name]
            parts = {"values": feature} if isinstance(feature, Tensor) else feature._asdict()
            _require_rows(name, parts["values"])
            if pair := stored_and_missing(parts["values"]):
                parts["values"], parts["missing"] = pair
            fields.append(_Field(name, dict(zip(parts, itertools.count(len(fetches))))))
            fetches += (x.name for x in parts.values())
        if chosen and not fetches:
            raise unknown_name("output", chosen[0], features)
        if not fetches:
            raise DataError("There is no output to write.")
        return OutputSchema(tuple(fields), tuple(fetches), tuple(kept))

    def batch(self, rows: int, values: Sequence[Any], kept: Sequence[pa.Array]) -> pa.RecordBatch:
        columns = [
            kept[places["kept"]]
            if "kept" in places
            else _column(name, rows, {part: values[place] for part, place in places.items()})
            for name, places in self.fields
        ]
        # Parquet writes a column much faster if it is known to have no nulls.
        schema = [
            pa.field(name, column.type, nullable="missing" in places or "kept" in places)
            for (name, places), column in zip(self.fields, columns, strict=True)
        ]
        return pa.record_batch(columns, schema=pa.schema(schema))


def _require_rows(name: str, x: Tensor) -> None:
    """A statistic's first axis is no axis of rows, even if a batch happens to be as long."""
    sources = reachable([x.producer], dependencies)
    if x.ndim and not any(isinstance(node.op, Placeholder) for node in sources):
        raise DataError(
            f"The output '{name}' is an array that depends on no row. "
            "Choose the others with outputs=."
        )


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
