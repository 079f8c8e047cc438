"""What differs between Linux, macOS and Windows. No other module asks which of them it runs on."""

from __future__ import annotations

import ctypes
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

IS_LINUX = sys.platform == "linux"


class Runtime(NamedTuple):
    """The functions of a system that generated code calls."""

    yield_core: str
    clock_id: int | None  # for `clock_gettime`, or None where there is a performance counter


_LINUX = Runtime("sched_yield", 1)  # CLOCK_MONOTONIC
_MACOS = Runtime("sched_yield", 8)  # CLOCK_UPTIME_RAW, as the monotonic one counts microseconds
_WINDOWS = Runtime("SwitchToThread", None)

_LIBM = (
    "acos acosh asin asinh atan atan2 atanh ceil cos cosh erf erfc exp exp2 expm1 floor fma fmod "
    "lgamma log log1p lrint pow rint sin sinh sqrt tan tanh trunc"
)


def runtime_for(triple: str) -> Runtime:
    """By LLVM's triple, since a package is compiled for Linux on any system."""
    return _WINDOWS if "-windows" in triple else _MACOS if "-apple" in triple else _LINUX


def ambiguous_symbols() -> dict[str, int]:
    """The addresses of the C functions for which the JIT linker might choose the wrong library.

    A process on Windows often holds several, and the older ones treat NaN and infinity otherwise.
    """
    if sys.platform != "win32":
        return {}
    library = ctypes.CDLL("ucrtbase")
    names = (name + suffix for name in _LIBM.split() for suffix in ("", "f"))
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names}


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """As in `os`. Windows never forks."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def allowed_cores() -> int:
    """Those of the process's affinity on Linux, and all of them elsewhere."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def print_in_utf8() -> None:
    """Windows encodes redirected output in a code page, which lacks most letters."""
    if sys.platform == "win32":
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)


def cache_home() -> Path:
    """The folder of this user's caches. It is relative if they have no home folder."""
    if named := os.environ.get("XDG_CACHE_HOME"):
        return Path(named)
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local"))
    return Path(os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache"))


def others_can_write(path: Path) -> bool:
    """By its owner and mode. Windows has neither, and keeps others out of a user's profile."""
    if sys.platform == "win32":
        return False
    status = path.stat()
    return status.st_uid != os.getuid() or bool(status.st_mode & 0o022)


def write_unnamed(path: Path, mode: int, write: Callable[[IO[bytes]], None]) -> bool:
    """Linux can name a file once it is whole, so that a kill leaves nothing. False elsewhere."""
    if sys.platform != "linux" or not hasattr(os, "O_TMPFILE"):
        return False
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, mode)
    except OSError:
        return False
    with open(descriptor, "wb") as file:
        write(file)
        try:
            # The path is absolute. The descriptor only makes Python use the call that follows it.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        except OSError:
            return False
    return True


def start_writing_out(file: IO[bytes]) -> None:
    """Starts what Linux would otherwise do in one go, when the file replaces another."""
    if sys.platform == "linux":
        file.flush()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    if sys.platform == "win32" and path.is_dir():  # it cannot be opened there
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Whether it has got the folder's lock, which ends with the process at the latest.

    Nobody gets one on Windows, or on a file system without locks.
    """
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        has_lock = True
    except OSError:
        has_lock = False
    try:
        yield has_lock
    finally:
        os.close(descriptor)


def replace(new: Path, old: Path) -> None:
    """Renames `new` over `old` in one step."""
    with _unless_open():
        os.replace(new, old)


def exchange(a: Path, b: Path) -> None:
    """Swaps two folders. That takes one step, except on Windows, where `b` is briefly absent."""
    if sys.platform == "win32":
        with _unless_open():
            aside = b.rename(a.with_name(f"{a.name}.old"))
            try:
                a.rename(b)
            except BaseException:
                aside.rename(b)
                raise
            aside.rename(a)
        return
    libc, swap = ctypes.CDLL(None, use_errno=True), 2  # RENAME_SWAP and RENAME_EXCHANGE
    if sys.platform == "darwin":
        failed = libc.renamex_np(os.fsencode(a), os.fsencode(b), swap)
    else:
        here = -100  # AT_FDCWD
        failed = libc.renameat2(here, os.fsencode(a), here, os.fsencode(b), swap)
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _unless_open() -> Iterator[None]:
    """Windows moves nothing that is open, and then says only that access is denied."""
    try:
        yield
    except PermissionError as error:
        if sys.platform != "win32":
            raise
        problem = "it is read-only, or a program has it open. Close it, or choose another name"
        raise PermissionError(error.errno, problem) from error
