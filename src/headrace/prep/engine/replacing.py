"""Writing a file so that its name never stands for a part of it."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from headrace.errors import DataError, Error
from headrace.formats.common.writing import replacement


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file to write, which takes the place of `path` if all goes well, and is removed if not."""
    try:
        with replacement(path) as (temporary, mode):
            temporary.touch(mode | stat.S_IWUSR)
            yield temporary
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise DataError(f"Cannot write '{path}': {error.strerror or error}.") from error
