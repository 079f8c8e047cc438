"""Object code on disk. A damaged, missing or read-only cache costs only time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def read(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = (_folder() / key).read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == _checksum(key, code):
            return code
    return None


def write(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Moved into place whole, since other processes may be reading or writing the same key.
        with tempfile.TemporaryDirectory(dir=folder) as drafts:
            (draft := Path(drafts) / key).write_bytes(_checksum(key, code) + code)
            draft.replace(folder / key)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _folder() -> Path:
    if named := os.environ.get("HEADRACE_CACHE"):
        return Path(named)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "headrace"
    if not folder.is_absolute():
        raise FileNotFoundError("this user has no home folder")
    if folder.exists() and (folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o022):
        raise PermissionError("others could put code into this folder")
    return folder
