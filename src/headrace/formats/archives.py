"""Unpacks a zip, a tar or a compressed file: only plain files, within one folder and a limit."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from headrace.errors import MAX_FILES, FormatError
from headrace.formats.common.limits import Allowance

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
_CHUNK_BYTES = 1 << 20
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError),
    *(NotImplementedError, RuntimeError),  # an unknown compression; a password
    *(ValueError, OverflowError),  # a name or a position that cannot be
)


@contextlib.contextmanager
def reading(kind: str) -> Iterator[None]:
    """Goes around the calls to the standard library that read an archive."""
    try:
        yield
    except FormatError:
        raise
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise FormatError(f"the {kind} cannot be unpacked: {error.strerror}.") from None
        raise FormatError(f"the {kind} is cut off or damaged: {error}.") from None


def is_one_model(file: IO[bytes]) -> bool:
    """Whether it is a zip that is a format of its own, as those of Keras and Deeplearning4j are."""
    names = _zipped_names(file)
    keras = {"config.json", "metadata.json"} <= names
    return keras or "coefficients.bin" in names or any(x.endswith(".sdnb") for x in names)


def refuse_pytorch(file: IO[bytes]) -> None:
    """Raises for the zip that `torch.save` and TorchScript write, before it is unpacked."""
    if {"data.pkl", "version"} <= {name.partition("/")[2] for name in _zipped_names(file)}:
        raise FormatError("it is a PyTorch file. Export the model with torch.onnx.export first.")


def read_entry(archive: zipfile.ZipFile, name: str) -> bytes:
    """`archive.read` would unpack all that the entry holds, whatever size it declares."""
    with archive.open(name) as stream:
        return stream.read(archive.getinfo(name).file_size + 1)


@contextlib.contextmanager
def unpacked(file: IO[bytes]) -> Iterator[Path]:
    allowance = Allowance(file.seek(0, io.SEEK_END))
    with tempfile.TemporaryDirectory(prefix="headrace-", ignore_cleanup_errors=True) as folder:
        members = _zipped if _starts(file, b"PK\3\4") else _streamed
        with reading("archive"):
            for name, stream in members(file, allowance):
                with _place_for(name, Path(folder)).open("wb") as target:
                    shutil.copyfileobj(stream, target, _CHUNK_BYTES)
        yield Path(folder)


def _zipped_names(file: IO[bytes]) -> set[str]:
    if not _starts(file, b"PK"):
        return set()
    with reading("zip"), zipfile.ZipFile(file) as archive:
        return set(archive.namelist())


def _starts(file: IO[bytes], magic: bytes) -> bool:
    file.seek(0)
    start = file.read(len(magic))
    file.seek(0)
    return start == magic


def _place_for(name: str, folder: Path) -> Path:
    named = PureWindowsPath(name)  # it takes both separators
    if named.anchor or ".." in named.parts:
        raise FormatError(f"the archive's file {name!r} would lie outside the archive's folder.")
    path = folder.joinpath(*named.parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _require_few(count: int) -> None:
    if count > MAX_FILES:
        raise FormatError(f"the archive exceeds the limit of {MAX_FILES:,} files.")


def _zipped(file: IO[bytes], allowance: Allowance) -> Iterator[tuple[str, Any]]:
    with zipfile.ZipFile(file) as archive:
        _require_few(len(entries := archive.infolist()))
        allowance.spend(sum(entry.file_size for entry in entries))
        for entry in entries:
            if not entry.filename.endswith(("/", "\\")):
                with archive.open(entry) as stream:
                    yield entry.filename, stream


def _streamed(file: IO[bytes], allowance: Allowance) -> Iterator[tuple[str, Any]]:
    opener = next((x for magic, x in _DECOMPRESSORS.items() if _starts(file, magic)), None)
    stream = io.BufferedReader(_Counted(opener(file) if opener else file, allowance), _CHUNK_BYTES)
    if stream.peek()[257:262] != b"ustar":
        yield "model", stream
        return
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for count, entry in enumerate(archive, 1):
            _require_few(count)
            if entry.isfile() and not entry.issparse():  # links and devices are left out
                allowance.require(entry.size)
                yield entry.name, archive.extractfile(entry)
    while stream.read(_CHUNK_BYTES):  # the checksum comes last
        pass


class _Counted(io.RawIOBase):
    def __init__(self, stream: Any, allowance: Allowance) -> None:
        self._stream, self._allowance = stream, allowance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self._allowance.spend(count)
        return count
