"""Replaces a file atomically, so that no failure leaves half of it."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TypeAlias

from headrace import _system
from headrace.errors import FormatError

Pieces: TypeAlias = Sequence[bytes | memoryview]


@contextlib.contextmanager
def saving(file: object) -> Iterator[None]:
    """Words a failure to write."""
    try:
        yield
    except (OSError, ValueError) as error:
        problem = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise FormatError(f"Cannot save {name_of_file(file)}: {problem}.") from error


def replace_file(path: Path, pieces: Pieces) -> None:
    """Afterwards the path holds the new file or the old one."""
    with replacement(path) as (temporary, mode):
        if not _system.write_unnamed(temporary, mode, lambda file: _write_durably(file, pieces)):
            _write_named(temporary, pieces, mode)
    with contextlib.suppress(OSError):  # not every system can sync a folder
        _system.sync(temporary.parent)


@contextlib.contextmanager
def replacement(path: str | os.PathLike[str]) -> Iterator[tuple[Path, int]]:
    """The name and the permissions for a file that takes the place of `path` if all goes well."""
    target = file_at(path)
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    temporary = target.with_name(f".headrace-{os.urandom(8).hex()}.tmp")
    try:
        yield temporary, 0o666 if mode is None else mode
        if mode is not None:
            temporary.chmod(mode)  # the umask may have taken some bits
        _system.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise


def file_at(path: str | os.PathLike[str]) -> Path:
    """The file that a save to `path` replaces or makes. Links are followed."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError("something other than a file is in its place")
    return target


def _write_named(path: Path, pieces: Pieces, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        _write_durably(file, pieces)


def _write_durably(file: IO[bytes], pieces: Pieces) -> None:
    write_all(file, pieces)
    file.flush()
    os.fsync(file.fileno())


def name_of_file(file: object) -> str:
    """A path or a file object, as messages name it."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return f"'{os.fspath(name)}'" if isinstance(name, str | os.PathLike) else "the file object"


def write_all(file: IO[bytes], pieces: Pieces) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            written: int | None = file.write(rest)  # a file without a buffer may take only a part
            rest = rest[len(rest) if written is None else written :]
