"""A package's folder: its name, its manifest, and replacing it in one step."""

from __future__ import annotations

import contextlib
import json
import keyword
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from headrace import _system
from headrace.backends.cpu.aot.linking import OLDEST_GLIBC
from headrace.errors import FormatError, quoted
from headrace.formats.common.writing import saving
from headrace.version import __version__

_MANIFEST = "headrace.json"
_WORK = ".headrace-compile-"
_TAKEN_IN_C = "c", "sem", "shm"  # by libc.so, sem_open and shm_open


def module_name(folder: Path) -> str:
    name = Path(os.path.abspath(folder)).name
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_]*[A-Za-z0-9])?", name) or keyword.iskeyword(name):
        raise FormatError(
            f"The folder's name is that of the module, so '{name}' cannot serve. Choose one of "
            "ASCII letters, digits and inner underscores, such as 'my_model'."
        )
    if name in sys.stdlib_module_names or name in ("numpy", "headrace"):
        raise FormatError(f"A module named '{name}' exists already. Choose another folder.")
    if name in _TAKEN_IN_C:
        raise FormatError(f"The C library uses the name '{name}' already. Choose another folder.")
    return name


def write_manifest(folder: Path, name: str, build: str, machine: str) -> None:
    """Each build is a version of its own, so that pip replaces an earlier one."""
    manifest = {
        "written_by": f"headrace {__version__}",
        "name": name,
        "version": f"1.0+b{build[:12]}",
        "platform": f"manylinux_{OLDEST_GLIBC.replace('.', '_')}_{machine}",
        "files": sorted([_MANIFEST, *(x.name for x in folder.iterdir() if x.is_file())]),
    }
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8", newline="\n")


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Gives an empty folder, which takes the place of this one if all goes well."""
    target = Path(os.path.realpath(folder))
    with saving(folder):
        _require_movable(target)
        _require_ours(target)
        near = next(filter(Path.exists, target.parents))
        _remove_abandoned(near)
        work = tempfile.TemporaryDirectory(".tmp", _WORK, near)
    with _system.locked(Path(work.name)), work:
        (draft := Path(work.name, module_name(folder))).mkdir()
        try:
            yield draft
        except OSError as error:  # our own errors pass, although some are ValueErrors
            with saving(folder):
                raise error from None
        with saving(folder):
            for path in (*draft.iterdir(), draft):
                _system.sync(path)
            if _require_ours(target):
                _exchange(draft, target)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                draft.rename(target)
        with contextlib.suppress(OSError):  # the package is in place, whatever comes of this
            _system.sync(target.parent)


def _remove_abandoned(parent: Path) -> None:
    """What killed runs have left. A living one has locked its folder before it writes there."""
    for work in parent.glob(f"{_WORK}*.tmp"):
        with contextlib.suppress(OSError):  # another run may be removing it
            if any(work.iterdir()):
                with _system.locked(work) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(work)


def _require_movable(folder: Path) -> None:
    if os.path.ismount(folder) or (folder.exists() and folder.samefile(os.curdir)):
        kind = "a mount point" if os.path.ismount(folder) else "the working folder"
        raise FormatError(
            f"it is {kind}, and a package replaces its folder as a whole. Name one within it."
        )


def _require_ours(folder: Path) -> bool:
    """Whether it holds a package. It must hold nothing else."""
    names = set(os.listdir(folder)) if folder.exists() else set()
    if not names:
        return False
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        written = {*manifest["files"], "__pycache__"} if manifest["written_by"] else set()
    except (OSError, ValueError, KeyError, TypeError):
        written = set()
    if others := sorted(names - written):
        raise FormatError(
            f"it holds {quoted(others, 3)}, which `headrace compile` did not write. "
            "Move those away, or choose another folder."
        )
    return True


def _exchange(new: Path, old: Path) -> None:
    try:
        _system.exchange(new, old)
    except PermissionError:
        raise
    except OSError as error:
        raise FormatError(
            f"its file system cannot swap it for the new one ({error.strerror}). "
            "Remove the old package first."
        ) from error
