"""A file's bytes, whatever compresses them."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from headrace.errors import DataError, extra

_COMPRESSIONS = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    **{b"BZh%d1AY" % level: "bz2" for level in range(1, 10)},
}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


@dataclass(frozen=True)
class Sample:
    """The start of a file, from which its format and its columns' types are told."""

    path: str
    data: bytes
    is_whole: bool

    def decoded(self, encoding: str | None) -> tuple[str, str]:
        """Its text, and the encoding."""
        with extra("data", "Reading a table"):
            import chardet

        if encoding is None:
            found = chardet.detect(
                self.data, max_bytes=len(self.data) + 1, include_encodings=_ENCODINGS
            )
            encoding = found["encoding"] or "utf-8"
        # What does not decode is named when it is read, with its line.
        return self.data.decode(encoding, "replace").removeprefix("\ufeff"), encoding

    def whole_lines(self, text: str) -> str:
        return text if self.is_whole else text[: max(map(text.rfind, "\r\n")) + 1]


def sample_of(path: str, size: int) -> Sample:
    with blaming(path), opened(path) as stream:
        return Sample(path, stream.read(size), not stream.read(1))


def opened(path: str) -> pa.NativeFile:
    return pa.input_stream(path, compression_of(path))


def compression_of(path: str) -> str | None:
    with open(path, "rb") as file:
        start = file.read(8)
    return next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)


def opened_as_text(path: str, encoding: str, errors: str = "strict") -> io.TextIOWrapper:
    return io.TextIOWrapper(opened(path), encoding, errors, newline="")


def undecodable(path: str, encoding: str) -> DataError:
    with opened_as_text(path, encoding, "replace") as lines:
        line = next((n for n, text in enumerate(lines, 1) if "\ufffd" in text), 1)
    return DataError(
        f"'{path}', line {line} is not {encoding} text. "
        "Name the file's encoding, as in hr.data.table(..., encoding='cp1252')."
    )


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read '{path}': {str(reason).rstrip('.')}.") from None
