"""The code cache: object code on disk. A damaged, missing or read-only one costs only time."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
from pathlib import Path

import headrace
from headrace import _system
from headrace.errors import UnsupportedError
from headrace.version import __version__

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DEFAULT_MEGABYTES = 256
# Each shelf is a folder that keeps its share of the limit, so that a write lists only a few files.
_SHELVES = 64
_OURS = re.compile(r"\w+_[0-9a-f]{32}(\.[0-9a-f]{16})?")  # an entry or its draft


def read(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = _path(key).read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == _checksum(key, code):
            return code
    return None


def write(key: str, code: bytes) -> None:
    """`key` is a word, an underscore and 32 hexadecimal digits."""
    limit = _limit_bytes() // _SHELVES
    if len(code) > limit:  # it would empty its shelf, and then go itself
        return
    with contextlib.suppress(OSError):
        path = _path(key)
        _store(path, _checksum(key, code) + code)
        _trim(path.parent, limit)


def source_version(*folders: str) -> str:
    """A digest of these folders of the package. Installs from git can share a version number."""
    top = headrace.__path__[0]
    return " ".join([__version__, *(_digest_of(os.path.join(top, x)).hex() for x in folders)])


@functools.cache
def _digest_of(folder: str) -> bytes:
    digest = hashlib.sha256()
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            with open(entry, "rb", buffering=0) as file:
                digest.update(file.read())
        elif entry.name != "__pycache__" and entry.is_dir():
            digest.update(_digest_of(entry.path))
    return digest.digest()


def warmed_cpus() -> list[str]:
    """The CPUs that some model's code was stored for ahead of time."""
    try:
        return os.listdir(folder() / "warmed")
    except OSError:
        return []


def note_warmed(cpu: str) -> None:
    """Raises OSError if the cache cannot be written."""
    _store(folder() / "warmed" / cpu, b"")


def folder() -> Path:
    if named := os.environ.get("HEADRACE_CACHE"):
        return Path(named)
    path = _system.cache_home() / "headrace"
    if not path.is_absolute():
        raise FileNotFoundError("this user has no home folder")
    if path.exists() and _system.others_can_write(path):
        raise PermissionError(f"others could put code into '{path}'")
    return path


def _path(key: str) -> Path:
    return folder() / f"{int(key[-4:], 16) % _SHELVES:02}" / key


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _store(path: Path, content: bytes) -> None:
    # Others may read a folder that the user named, since an image often runs as another user.
    folder().mkdir(0o755 if os.environ.get("HEADRACE_CACHE") else 0o700, True, exist_ok=True)
    path.parent.mkdir(0o755, exist_ok=True)
    # Moved into place whole, since other processes may be reading or writing the same key.
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _trim(shelf: Path, limit: int) -> None:
    """Removes the entries that were used longest ago, as far as the file system records reads."""
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(shelf)):
        with contextlib.suppress(FileNotFoundError):  # another process is trimming too
            status = os.stat(os.path.join(shelf, name))
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, name))
    for _, size, name in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            (shelf / name).unlink(missing_ok=True)


def _limit_bytes() -> int:
    given = os.environ.get("HEADRACE_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not given.isdecimal():
        raise UnsupportedError(f"HEADRACE_CACHE_MB must be a whole number, not '{given}'.")
    return int(given) * 10**6
