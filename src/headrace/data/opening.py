"""Opens whatever is given as `data` as a source of batches."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.data.arrays import Arrays, columns_of_records
from headrace.data.containers import is_table, stored_table
from headrace.data.folders import images
from headrace.data.holding_out import in_proportion, latest, split_by, whole_groups
from headrace.data.pairs import columns_of_pair
from headrace.data.paths import is_table_folder
from headrace.data.source import Source
from headrace.data.splitting import Share
from headrace.data.streams import IterableSource
from headrace.errors import DataError


def as_source(data: Any, classes: Sequence[str] = (), *, with_lists: bool = False) -> Source:
    """A model's `classes` number the subfolders of a folder that is given by its path.

    `with_lists`, a dict of lists and single values is a record, and otherwise a batch.
    """
    if isinstance(data, Source):
        return data
    data = columns_of_pair(stored_table(data))
    if isinstance(columns := columns_of_records(data, with_lists=with_lists), Mapping):
        return Arrays(columns)
    if isinstance(data, str | os.PathLike) and os.path.isdir(data) and not is_table_folder(data):
        return images(data, classes=classes or None)
    if is_table(data):
        return table(data)
    if isinstance(data, Iterable) and not isinstance(data, np.ndarray | bytes):
        return IterableSource(data, with_lists=with_lists)
    raise DataError(
        "Data is a dict of arrays such as {'x': x, 'label': y}, a pair (x, y), an iterable of "
        f"such, a table or a path, not a {type(data).__name__}."
    )


def table(
    data: Any,
    *,
    types: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    quoted: bool = True,
    decimal: str | None = None,
    header_line: int | None = None,
    names: Sequence[str] | None = None,
    missing: Sequence[str] | None = None,
    sheet: str | None = None,
    shuffle_bytes: int = 1 << 26,
) -> Source:
    """A table, with what its files leave open. Otherwise a path or a table serves as it is.

    `types` maps columns to names such as "float32", "string" or "timestamp", to a date's format
    such as "%d/%m/%Y", or to ["int64"] for lists. The next options are for CSV files, and are by
    default found from them: `decimal` is "." or ","; `header_line` counts from 1; `names` are those
    of a file without a header. `missing` lists all that stands for no value, in any table. `sheet`
    names one of a workbook's. `shuffle_bytes` bounds the buffer through which `fit` shuffles.
    """
    from headrace.data.tables.batching import TableSource
    from headrace.data.tables.opening import open_table
    from headrace.data.tables.options import ReadOptions, stated_field

    if missing is not None and not isinstance(missing, str):
        missing = list(map(str, missing))  # -999 may be given as a number
    options = ReadOptions(encoding, delimiter, quoted, decimal, header_line, names, missing, sheet)
    stated = [stated_field(name, spec) for name, spec in (types or {}).items()]
    opened = open_table(columns_of_records(stored_table(data)), types=stated, options=options)
    opened.select(types or ())  # a type for a column that is not there is a slip
    return TableSource(opened, shuffle_bytes)


def split(
    data: Any,
    fraction: float,
    *,
    seed: int = 0,
    stratify: str | None = None,
    group: str | None = None,
    time: str | None = None,
) -> tuple[Source, Source]:
    """The rows to train on, and the `fraction` of them that is held out. Nothing is copied.

    The same seed picks the same rows of the same data, whatever its format. One column may guide
    the choice: `stratify` holds out that fraction of each of its classes, `group` keeps the rows
    that share a value on one side, and `time` holds out the latest.
    """
    source, held_out = as_source(data), Share(fraction, seed, True)
    rules = {in_proportion: stratify, whole_groups: group, latest: time}
    given = [(rule, column) for rule, column in rules.items() if column is not None]
    if len(given) > 1 or not all(isinstance(column, str) for _, column in given):
        raise DataError("Give one of stratify, group and time, as the name of a column.")
    if given:
        return split_by(source, *given[0], held_out)
    return source.share(Share(fraction, seed, False)), source.share(held_out)
