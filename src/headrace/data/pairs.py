"""Data as `(X, y)`, the way scikit-learn, Keras and a DataLoader give it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.errors import DataError


class Positional(str):
    """The name of a column that was given by its place, and so may feed an input of any name."""

    members: tuple[str, ...] = ()  # the columns of the frame that it holds as a matrix


FEATURES, LABELS, _WEIGHTS = Positional("x"), Positional("label"), "sample_weight"


def columns_of_pair(data: Any) -> Any:
    """`(X,)`, `(X, y)` or `(X, y, weights)` as a dict of columns. Other data stays as it is."""
    if not _is_pair(data):
        return data
    features, *others = data
    columns = dict(features) if isinstance(features, Mapping) else {FEATURES: features}
    if is_frame(features):
        names = getattr(features, "column_names", None) or features.columns
        columns = {str(name): np.asarray(features[name]) for name in names}
        if FEATURES not in columns and all(x.dtype.kind in "biuf" for x in columns.values()):
            matrix = Positional(FEATURES)
            matrix.members = tuple(columns)
            columns[matrix] = np.asarray(features)
    for name, values in zip((LABELS, _WEIGHTS), others, strict=False):
        if name in columns:
            raise DataError(f"The pair's X has a column '{name}' of its own. Drop or rename it.")
        columns[name] = values
    return columns


def is_frame(data: Any) -> bool:
    """A table in memory, and not one column of it."""
    return hasattr(data, "__arrow_c_stream__") and any(
        hasattr(data, x) for x in ("columns", "schema")
    )


def _is_pair(data: Any) -> bool:
    """Batches, records, paths and frames also come in tuples and lists."""
    if not isinstance(data, tuple | list) or not 1 <= len(data) <= 3:
        return False
    first, last = data[0], data[-1]
    if is_frame(last):  # y as a frame has one column
        widths = [getattr(x, "shape", ())[1:] for x in (first, last)]
        return isinstance(data, tuple) and widths[0] != widths[1] == (1,)
    if isinstance(last, Mapping | tuple | os.PathLike) or hasattr(last, "npartitions"):
        return False
    if isinstance(last, str):
        return not isinstance(first, str | os.PathLike)
    is_array = hasattr(last, "shape") and not hasattr(last, "with_format")
    is_array = is_array or isinstance(last, int | float | range)
    return is_array or (isinstance(data, tuple) and isinstance(last, list))
