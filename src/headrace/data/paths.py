"""Finding the files of a table, without PyArrow."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from headrace.errors import DataError

_PARQUET = re.compile(r"(?i)\.(parquet|parq|pq)(\.(gz|gzip|snappy|zstd?|lz4|br))?$")
_STREAMED = re.compile(r"(?i)\.(csv|tsv|jsonl|ndjson|tfrecords?)(\.(gz|bz2|zst|lz4))?$")
_ARROW, _WORKBOOK = re.compile(r"(?i)\.(feather|arrow|ipc|orc)$"), re.compile(r"(?i)\.xls[xm]$")
# What Spark, Dask and Databricks write beside the parts, and Excel beside an open workbook.
_MARKER = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_\w+)|~\$.*")
# These keep the files of deleted and rewritten rows, and only their log tells which still count.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
# A hash or a UUID is matched whole, since its digits are no numbers.
_NUMBER = re.compile(r"(?=\d*[a-f])[0-9a-f]{16,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d+")


def is_paths(data: Any) -> bool:
    """A path or a glob, or a list of them."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def is_table_name(path: str) -> bool:
    return any(kind.search(path) for kind in (_PARQUET, _STREAMED, _ARROW, _WORKBOOK))


def is_table_folder(path: str | os.PathLike[str]) -> bool:
    """Whether it is a folder that holds a table, rather than images with one beside them."""
    from headrace.data.pictures import image_suffixes

    if not os.path.isdir(path):
        return False
    if any(map(_PARQUET.search, os.listdir(path))):
        return True
    suffixes = image_suffixes()
    has_images = any(Path(x).suffix.lower() in suffixes for x in _files_under(os.fspath(path)))
    return not has_images and bool(_parts_in(os.fspath(path)))


def require_existing(paths: Any) -> None:
    """Checks that each path or glob matches something, without listing all that it matches."""
    for pattern in map(os.fspath, paths if isinstance(paths, list | tuple) else [paths]):
        if not os.path.exists(pattern) and not any(glob.iglob(pattern, recursive=True)):
            raise DataError(f"No file or folder matches '{pattern}'.")


def files_named(pattern: str) -> list[str]:
    """The files of a path or a glob, in natural order. A folder stands for the parts under it."""
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    files = set()
    for path in matches:
        if os.path.isdir(path):
            if path == pattern or not _is_hidden(Path(path).name):
                files.update(_parts_in(path))
        elif path == pattern or not _MARKER.fullmatch(os.path.basename(path)):
            files.add(path)
    if not files:
        hint = " It is a folder: name its files, as in 'folder/*.txt'." * os.path.isdir(pattern)
        raise DataError(f"No table file matches '{pattern}'.{hint}")
    return _in_natural_order(set(map(os.path.normpath, files)))


def folders_below(pattern: str, path: str) -> list[str]:
    """The folders on the way to one of a pattern's files, from the first that it does not name."""
    pairs = itertools.zip_longest(Path(path).parent.parts, Path(os.path.normpath(pattern)).parts)
    return [own for own, _ in itertools.dropwhile(lambda pair: pair[0] == pair[1], pairs) if own]


def _in_natural_order(paths: Iterable[str]) -> list[str]:
    """So that part.2 comes before part.10."""

    def padded(found: re.Match[str]) -> str:
        return found[0].zfill(40) if found[0].isdigit() else found[0]

    return sorted(paths, key=lambda path: (_NUMBER.sub(padded, path), path))


def _parts_in(folder: str) -> list[str]:
    """Its tables, which must be of one kind. Others may be parts too, or copies of these."""
    for log, system in _LOGS.items():
        if glob.glob(log, root_dir=folder):
            raise DataError(
                f"'{folder}' is a table of {system}, whose files may hold rows that were deleted. "
                "Open it with that system's library, and give the Arrow table."
            )
    files = list(_files_under(folder))
    tests = (_is_parquet, _STREAMED.search, _ARROW.search, _WORKBOOK.search)
    first, *others = [found for test in tests if (found := list(filter(test, files)))] or [[]]
    if others:
        pattern = os.path.join(glob.escape(folder), "**", "*" + Path(first[0]).suffix)
        raise DataError(
            f"'{folder}' holds files of one kind and other tables, such as '{others[0][0]}'. "
            f"Name those that you mean, as in '{pattern}', or give a list of files."
        )
    return first


def _files_under(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot read the folder '{error.filename}': {error.strerror}.")

    seen = set()
    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # by a link such as 'latest'
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _is_hidden(name))
        for name in names:
            if not name.startswith(".") and not _MARKER.fullmatch(name):
                yield os.path.join(parent, name)


def _is_hidden(folder: str) -> bool:
    """Such as Spark's `_temporary`. `_day=1` is a partition."""
    return folder.startswith((".", "_")) and "=" not in folder


def _is_parquet(path: str) -> bool:
    """Hive and Athena give their parts no extension."""
    if is_table_name(path) or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return bool(_PARQUET.search(path))
    with open(path, "rb") as file:
        return not Path(path).suffix and file.read(4) == b"PAR1"
