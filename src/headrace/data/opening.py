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
from headrace.data.paths import is_paths, is_table_folder, require_existing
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
        "The data must be a dict of arrays such as {'x': x, 'label': y}, a pair (x, y), an "
        f"iterable of batches, a table or a path, not {type(data).__name__}."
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
    r"""Opens a table with explicit reading options, for use as `data`.

    You need this only to override what is detected, because a path or a data frame can be passed as
    `data` directly. Reading tables needs the `data` extra.

    Args:
        data: A path to a file or a folder, a glob, an Arrow, pandas, Polars, Dask or Hugging Face
            table, or a list of these.
        types: A type for each named column. It is a dtype, `"string"`, `"timestamp"`, `"duration"`,
            a date format such as `"%d/%m/%Y"`, an Arrow type, or `["int64"]` for lists.
        encoding: The text encoding of a CSV or JSON file, such as `"cp1251"`.
        delimiter: The character between the cells of a CSV file.
        quoted: Whether a CSV file quotes its cells. If false, quotes are ordinary characters.
        decimal: The decimal separator, `"."` or `","`.
        header_line: The line that holds the column names, counted from 1.
        names: The column names, for a file without a header.
        missing: All the values that mean "missing", besides an empty cell. They replace the
            defaults, such as `NA`.
        sheet: The name of the sheet to read from an Excel workbook.
        shuffle_bytes: The size of the buffer through which `hr.fit` shuffles the rows.

    Returns:
        A data source for `hr.fit`, `hr.evaluate`, `hr.predict` and `hr.prep`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("birds.csv").write_text("ring;mass\n17;3,5\n18;-999\n")
        >>> birds = hr.data.table("birds.csv", types={"ring": "string"}, missing=[-999])
        >>> g = hr.prep.analyze(lambda row: {"mass": row["mass"]}, birds)
        >>> hr.predict(g, birds)["mass"].tolist()
        [3.5, nan]
    """
    if is_paths(data):  # before the imports, so that a mistyped path does not ask for the extra
        require_existing(data)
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
    """Splits data into a training part and a held-out part, without copying it.

    The same seed selects the same rows, whatever the format of the data. You can give at most one
    of `stratify`, `group` and `time`.

    Args:
        data: Anything that `hr.fit` accepts as data, including a part of an earlier split.
        fraction: The fraction of the rows to hold out, between 0 and 1.
        seed: The seed for the random choice of rows.
        stratify: The name of a column of classes. The fraction is held out from each class.
        group: The name of a column. Rows that share a value in it stay in the same part.
        time: The name of a column of dates or numbers. The latest rows are held out.

    Returns:
        The training part and the held-out part. Each can be passed as `data`.

    Example:
        >>> hr.data.split({"x": np.arange(100), "label": [0, 1] * 50}, 0.2, stratify="label")
        (<Arrays: 80 rows of 'x', 'label'>, <Arrays: 20 rows of 'x', 'label'>)
    """
    source, held_out = as_source(data), Share(fraction, seed, True)
    rules = {in_proportion: stratify, whole_groups: group, latest: time}
    given = [(rule, column) for rule, column in rules.items() if column is not None]
    if len(given) > 1 or not all(isinstance(column, str) for _, column in given):
        raise DataError("Give one of stratify, group and time, as the name of a column.")
    if given:
        return split_by(source, *given[0], held_out)
    return source.share(Share(fraction, seed, False)), source.share(held_out)
