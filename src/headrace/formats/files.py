"""Finding and reading the files of a model."""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from headrace.errors import FormatError

_LFS_POINTER = b"version https://git-lfs"


def read_file(path: Path) -> bytes:
    with _reading(path):
        data = path.read_bytes()
    _require_content(data, path)
    return data


def map_file(path: Path) -> memoryview:
    """A file's content, of which only the pages that are read take memory."""
    with _reading(path), path.open("rb") as file:
        try:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except (OSError, ValueError):  # it is empty, or its file system cannot map
            data = memoryview(file.read())
    _require_content(data, path)
    return data


def file_beside(model: Path, name: object, what: str) -> Path:
    """The path of a file that the file `model` names, which must lie in that model's folder.

    A link may also lead to where the model's own file does, or into the blobs of a hub's cache.
    """
    named = PureWindowsPath(name) if isinstance(name, str) else None  # it takes both separators
    if not named or not named.parts or named.anchor or ".." in named.parts or "\0" in str(named):
        raise FormatError(f"the {what} {name!r} does not name a file in the model's folder.")
    path = model.parent.joinpath(*named.parts)
    target = Path(os.path.realpath(path))
    homes = os.path.realpath(model.parent), os.path.dirname(os.path.realpath(model))
    if not any(map(target.is_relative_to, homes)) and target.parent.name != "blobs":
        raise FormatError(
            f"the {what} {name!r} is a link that leaves the model's folder, to '{target}'. "
            "If you trust it, copy that file in its place."
        )
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise FormatError(f"the {what} {name!r} is a pipe or a device, which may never end.")
    return path


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FormatError(f"the file '{path.name}' does not exist.") from None
    except OSError as error:
        raise FormatError(f"the file '{path.name}' cannot be read: {error.strerror}.") from None


def _require_content(data: bytes | memoryview, path: Path) -> None:
    if data[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise FormatError(
            f"'{path.name}' is only a Git LFS pointer. Fetch its content with `git lfs pull`."
        )
