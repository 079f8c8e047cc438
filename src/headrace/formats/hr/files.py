"""Paths and file objects: opening a file, and replacing one so that no failure leaves half."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, TypeAlias

from headrace.errors import FormatError, GraphError
from headrace.formats.common.files import OpenFile
from headrace.formats.hr.container import START_BYTES, is_container

Pieces: TypeAlias = Sequence[bytes | memoryview]


def name_of_file(file: object) -> str:
    """A path or a file object, as messages name it."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return f"'{os.fspath(name)}'" if isinstance(name, str | os.PathLike) else "the file object"


@contextlib.contextmanager
def opened_if_ours(source: Path | bytes) -> Iterator[memoryview | OpenFile | None]:
    """The content of a file of ours. Any other is left for the other formats to judge."""
    if isinstance(source, bytes):
        yield memoryview(source) if is_container(source[:START_BYTES]) else None
    elif os.path.isfile(source):  # a look at the start of a pipe would use it up
        with contextlib.closing(OpenFile(source)) as file:
            yield file if is_container(bytes(file[:START_BYTES])) else None
    else:
        yield None


def read_all(file: IO[bytes]) -> bytes:
    _require_binary(file)
    try:
        return bytes(file.read())
    except (OSError, ValueError) as error:
        raise FormatError(f"it cannot be read: {error}.") from None


def save(file: str | os.PathLike[str] | IO[bytes], write: Callable[[], Pieces]) -> None:
    """Puts what `write` gives in a file object, or in place of the file at a path."""
    if not isinstance(file, str | os.PathLike) and not hasattr(file, "write"):
        raise GraphError(f"g.save takes a path or a binary file, not {type(file).__name__}.")
    _require_binary(file)
    with saving(file):
        if isinstance(file, str | os.PathLike):
            _require_extension(Path(file))
            replace_file(Path(file), write())
        else:
            _write_all(file, write())


@contextlib.contextmanager
def saving(file: object) -> Iterator[None]:
    """Words a failure to write."""
    try:
        yield
    except (OSError, ValueError) as error:
        problem = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise FormatError(f"Cannot save {name_of_file(file)}: {problem}.") from error


def _require_extension(path: Path) -> None:
    if path.suffix.lower() != ".hr":
        given = (
            f"headrace writes no '{path.suffix}' files" if path.suffix else "it has no extension"
        )
        raise FormatError(f"{given}. End the name in '.hr' or '.onnx'.")


def _require_binary(file: object) -> None:
    if isinstance(file, io.TextIOBase):
        raise GraphError(f"Open {name_of_file(file)} in binary mode: a model is no text.")


def _write_all(file: IO[bytes], pieces: Pieces) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            written: int | None = file.write(rest)  # a file without a buffer may take only a part
            rest = rest[len(rest) if written is None else written :]


def replace_file(path: Path, pieces: Pieces) -> None:
    """Afterwards the path holds the new file or the old one."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise FormatError("something other than a file is in its place.")
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    temporary = target.with_name(f".headrace-{secrets.token_hex(8)}.tmp")
    try:
        if not _write_unnamed(temporary, pieces, mode):
            _write_named(temporary, pieces, mode)
        if mode is not None:
            temporary.chmod(mode)  # the umask may have taken some bits
        os.replace(temporary, target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    with contextlib.suppress(OSError):  # not every system can sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _write_unnamed(path: Path, pieces: Pieces, mode: int | None) -> bool:
    """Linux can name a file once it is whole, so that a kill leaves nothing. False elsewhere."""
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, _permissions(mode))
    except (AttributeError, OSError):
        return False
    with open(descriptor, "wb") as file:
        _write_durably(file, pieces)
        try:
            # The path is absolute. The descriptor only makes Python use the call that follows it.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        except OSError:
            return False
    return True


def _write_named(path: Path, pieces: Pieces, mode: int | None) -> None:
    with open(
        path, "xb", opener=lambda name, flags: os.open(name, flags, _permissions(mode))
    ) as file:
        _write_durably(file, pieces)


def _permissions(mode: int | None) -> int:
    return 0o666 if mode is None else mode


def _write_durably(file: IO[bytes], pieces: Pieces) -> None:
    _write_all(file, pieces)
    file.flush()
    os.fsync(file.fileno())
