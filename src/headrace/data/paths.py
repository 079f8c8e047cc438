"""Telling files from other data, without PyArrow."""

from __future__ import annotations

import glob
import os
from typing import Any


def is_paths(data: Any) -> bool:
    """A path or a glob, or a list of them."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def parquet_files(folder: str | os.PathLike[str]) -> list[str]:
    """Spark and Dask write one table as a folder of these."""
    return sorted(glob.glob(os.path.join(glob.escape(os.fspath(folder)), "*.parquet")))
