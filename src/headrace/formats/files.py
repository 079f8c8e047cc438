"""Reading the files of a model."""

from __future__ import annotations

from pathlib import Path

from headrace.errors import FormatError


def read_file(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise FormatError(f"the file '{path.name}' does not exist.") from None
    except OSError as error:
        raise FormatError(f"the file '{path.name}' cannot be read: {error.strerror}.") from None
    if data.startswith(b"version https://git-lfs"):
        raise FormatError(
            f"'{path.name}' is only a Git LFS pointer. Fetch its content with `git lfs pull`."
        )
    return data
