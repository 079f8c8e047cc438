"""Finding and reading the files of a model."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np

from headrace.errors import FormatError

_UNNAMEABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # no file system takes these
_LFS_POINTER = b"version https://git-lfs"


def read_file(path: Path) -> bytes:
    with _reading(path):
        data = path.read_bytes()
    _require_content(data, path)
    return data


class OpenFile:
    """A file that is read in slices, each into memory of its own.

    A map would save the copy, but would change with the file, and end the process if that shrank.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with _reading(path):
            self._file = path.open("rb")
            self._size = os.fstat(self._file.fileno()).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> memoryview:
        start, stop, _ = part.indices(self._size)
        memory = np.empty(max(stop - start, 0), np.uint8).data  # NumPy asks for huge pages
        with _reading(self._path):
            self._file.seek(start)
            if self._file.readinto(memory) != len(memory):
                raise FormatError(f"the file '{self._path.name}' was cut off while it was read.")
        return memory.toreadonly()

    def require_content(self) -> None:
        _require_content(self[: len(_LFS_POINTER)], self._path)

    def close(self) -> None:
        self._file.close()


def file_beside(model: Path, name: object, what: str) -> Path:
    """The path of a file that the file `model` names, which must lie in that model's folder.

    A link may also lead to where the model's own file does, or into the blobs of a hub's cache.
    """
    named = PureWindowsPath(name) if isinstance(name, str) else None  # it takes both separators
    if (
        not named
        or not named.parts
        or named.anchor
        or ".." in named.parts
        or _UNNAMEABLE.search(str(named))
    ):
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
