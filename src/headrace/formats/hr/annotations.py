"""The member "annotations" of a file's graph: the metadata's tables, which describe tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.errors import FormatError
from headrace.formats.hr.records import checked, member
from headrace.formats.hr.setup import Find
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir import metadata


def write_annotations(tables: dict[str, dict[Tensor, Any]]) -> dict[str, Any]:
    """Only the tables that hold something. They must list no removed tensor."""
    return {
        key: [(x.name, _plain(entry)) for x, entry in table.items()]
        for key, table in tables.items()
        if table
    }


def _plain(entry: Any) -> Any:
    if hasattr(entry, "_fields"):
        parts = zip(entry._fields, entry, strict=True)
        return {field: _plain(part) for field, part in parts if part is not None}
    return entry.name if isinstance(entry, Tensor) else entry


def _normalization(entry: Any) -> metadata.Normalization:
    mean, std = (tuple(checked(x, float) for x in member(entry, k, list)) for k in ("mean", "std"))
    if len(mean) != len(std) or not std or not all(std):
        raise FormatError("a normalisation needs a std that is not 0 for each mean.")
    return metadata.Normalization(mean, std, member(entry, "blue_first", bool))


def read_annotations(graph: Builder, record: Any, find: Find) -> None:
    def of_tensors(kind: Any) -> Callable[[Any], Any]:
        def read(entry: Any) -> Any:
            absent = kind._field_defaults.keys() - checked(entry, dict).keys()
            given = (field for field in kind._fields if field not in absent)
            return kind(**{field: find(member(entry, field, str)) for field in given})

        return read

    readers: dict[str, Callable[[Any], Any]] = {
        "masks": lambda entry: None if entry is None else find(entry),
        "states": lambda entry: checked(entry, str),
        "first_states": find,
        "losses": of_tensors(metadata.LossParts),
        "judgements": of_tensors(metadata.Judgement),
        "class_weights": lambda entry: tuple(checked(x, float) for x in checked(entry, list)),
        "added_losses": lambda entry: checked(entry, str),
        "bounds": lambda x: metadata.Bounds(member(x, "low", int), member(x, "high", int)),
        "vocabularies": lambda entry: checked(entry, str),
        "mappers": of_tensors(metadata.Mapper),
        "nulls": of_tensors(metadata.NullMask),
        "heads": of_tensors(metadata.SngpHead),
        "calibrations": of_tensors(metadata.SngpCalibration),
        "power_vectors": find,
        "adapters": of_tensors(metadata.Adapter),
        "literals": lambda entry: None,
        "quantization": of_tensors(metadata.Quantization),
        "calibrated_bounds": lambda entry: None,
        "pixels": _normalization,
    }
    for key, table in graph.ir.metadata.tables().items():
        for name, entry in (checked(pair, list) for pair in member(record, key, list, [])):
            table[find(name)] = readers[key](entry)
