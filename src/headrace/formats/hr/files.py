"""Opens and saves a .hr file, by its path or as a file object."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from headrace.errors import FormatError, GraphError
from headrace.formats.common.files import OpenFile
from headrace.formats.common.writing import Pieces, name_of_file, replace_file, saving, write_all
from headrace.formats.hr.container import START_BYTES, is_container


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
    require_target(file)
    with saving(file):
        if isinstance(file, str | os.PathLike):
            _require_extension(Path(file))
            replace_file(Path(file), write())
        else:
            write_all(file, write())


def require_target(file: object) -> None:
    if not isinstance(file, str | os.PathLike) and not hasattr(file, "write"):
        raise GraphError(f"g.save takes a path or a binary file, not {type(file).__name__}.")
    _require_binary(file)


def _require_extension(path: Path) -> None:
    if path.suffix.lower() != ".hr":
        given = (
            f"headrace cannot create '{path.suffix}' files"
            if path.suffix
            else "it has no extension"
        )
        raise FormatError(
            f"{given}. End the name in '.hr' or '.onnx'. To write new weights into a copy of the "
            "original model, give that model as like=SOURCE."
        )


def _require_binary(file: object) -> None:
    if isinstance(file, io.TextIOBase):
        raise GraphError(f"Open {name_of_file(file)} in binary mode.")
