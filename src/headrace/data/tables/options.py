"""The options for reading a table's files."""

from __future__ import annotations

import codecs
import dataclasses
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.data.tables.table import TIME_TYPES
from headrace.data.times import is_format
from headrace.errors import DataError

_TYPES = {"string": pa.string(), "binary": pa.binary(), **TIME_TYPES}


@dataclass(frozen=True)
class ReadOptions:
    """The options of `hr.data.table`. None leaves a thing to be detected from the file."""

    encoding: str | None = None
    delimiter: str | None = None
    quoted: bool = True
    decimal: str | None = None
    header_line: int | None = None
    names: Sequence[str] | None = None
    missing: Sequence[str] | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (".", ",", None):
            raise DataError(f"decimal is '.' or ',', not {self.decimal!r}.")
        if self.delimiter is not None and (
            len(self.delimiter) != 1 or not self.delimiter.isascii()
        ):
            raise DataError(f"delimiter is one character, such as ';', not {self.delimiter!r}.")
        if self.header_line is not None and self.header_line < 1:
            raise DataError(f"header_line counts from 1, so it cannot be {self.header_line}.")
        if isinstance(self.names, str) or isinstance(self.missing, str):
            raise DataError("names and missing are lists of strings.")
        if not isinstance(self.sheet, str | None):
            raise DataError(f"sheet is the name of one, such as 'Sheet1', not {self.sheet!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise DataError(f"There is no encoding named '{self.encoding}'.") from None

    def require_only(self, used: Container[str], source: str) -> None:
        """Refuses an option that would have no effect."""
        for field in dataclasses.fields(self):
            if field.name not in used and getattr(self, field.name) is not field.default:
                raise DataError(
                    f"The option '{field.name}' has no meaning for {source}. Leave it out."
                )


def stated_field(name: str, spec: Any) -> pa.Field:
    """From an entry of `types`, which may be the format of a time."""
    if is_format(spec):
        return pa.field(name, TIME_TYPES["timestamp"], metadata={b"format": spec.encode()})
    return pa.field(name, _arrow_type(spec))


def _arrow_type(spec: Any) -> pa.DataType:
    """From a dtype or its name, "timestamp", an Arrow type, or a list of one of these."""
    if isinstance(spec, pa.DataType):
        return spec
    if isinstance(spec, list) and len(spec) == 1:
        return pa.list_(_arrow_type(spec[0]))
    if isinstance(spec, str) and spec in _TYPES:
        return _TYPES[spec]
    try:
        dtype = np.dtype(spec)
        return pa.string() if dtype.kind in "OU" else pa.from_numpy_dtype(dtype)
    except (TypeError, pa.ArrowException):
        raise DataError(
            f"{spec!r} is not a column type, such as 'float32', 'string' or ['int64'], "
            "and no format of a date, such as '%d/%m/%Y'."
        ) from None
