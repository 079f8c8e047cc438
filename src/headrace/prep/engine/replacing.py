"""Writing a file so that its name never stands for a part of it."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from headrace.errors import DataError, Error


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file to write, which takes the place of `path` if all goes well, and is removed if not."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise DataError(f"Cannot write '{path}': something other than a file is in its place.")
    temporary = target.with_name(f".headrace-{secrets.token_hex(8)}.tmp")
    try:
        temporary.touch()
        yield temporary
        os.replace(temporary, target)
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise DataError(f"Cannot write '{path}': {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
