"""Replaces the several files of a model, so that no moment has old ones beside new ones.

No system renames several files in one step. So all the old files first move into a hidden folder,
the model's own file first, and then the new ones move out of it, that file last. In between there
is no model for any program to load, and the folder holds what is missing of both versions.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from headrace import _system
from headrace.errors import FormatError
from headrace.formats.common.writing import Pieces, file_at, replace_file

_PREFIX, _SUFFIX = ".headrace-", ".tmp"
_NOTE = "unfinished"  # holds the name of the model's own file, while that is away


class Stage:
    """The hidden folder. `new` is for the files to come, laid out as they will be."""

    def __init__(self, folder: Path) -> None:
        self.new, self._old, self._note = folder / "new", folder / "old", folder / _NOTE
        self.new.mkdir()

    def swap(self, moves: Sequence[tuple[Path, Path]]) -> None:
        """Moves each file in `new` to its target. The first is the model's own file.

        A file that does not exist removes its target. If a move fails, the old files return.
        """
        present = [(path, target) for path, target in moves if target.exists()]
        for path, target in present:
            if path.exists():
                path.chmod(stat.S_IMODE(target.stat().st_mode))
        arrivals = [(path, target) for path, target in reversed(moves) if path.exists()]
        if len(moves) <= 1:
            _move_all(arrivals)
            return
        departures = [(target, self._old / path.relative_to(self.new)) for path, target in present]
        for _, place in departures:
            place.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._note.write_bytes(os.fsencode(moves[0][1].name))
            for phase in (departures, arrivals[:-1], arrivals[-1:]):
                _move_all(phase)
        except BaseException:
            _move_all((target, path) for path, target in arrivals[::-1] if not path.exists())
            _move_all((place, target) for target, place in departures[::-1] if place.exists())
            self._note.unlink(missing_ok=True)
            raise
        self._note.unlink()


@contextlib.contextmanager
def stage_for(target: Path | None) -> Iterator[Stage]:
    """On the file system of the model's own file. It stays only if a swap could not be undone."""
    import shutil  # late, as each load imports this module
    import tempfile

    folders = Path(os.path.realpath(target)).parents if target else ()
    folder = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, next(filter(Path.exists, folders), None)))
    try:
        yield Stage(folder)
    finally:
        if not (folder / _NOTE).exists():
            shutil.rmtree(folder, ignore_errors=True)


def replace_files(contents: Mapping[Path, Pieces]) -> None:
    """The files of one model, which lie in one folder. The first is the model's own file."""
    with stage_for(next(iter(contents))) as stage:
        moves = [(stage.new / path.name, file_at(path)) for path in contents]
        for (path, _), pieces in zip(moves, contents.values(), strict=True):
            replace_file(path, pieces)
        stage.swap(moves)


def require_no_unfinished_swap(path: Path) -> None:
    """`path` is a model's own file, or its folder."""
    if os.path.isfile(path):
        return
    real = Path(os.path.realpath(path))
    home = real if os.path.isdir(real) else real.parent
    for stage, name in _unfinished_in(home):
        is_meant = home is real or name in (real.name, f"{real.name}.meta")
        if is_meant and not os.path.exists(home / name):
            raise FormatError(
                f"a save of '{name}' was interrupted, or is still running. To finish it, copy the "
                f"contents of '{stage / 'new'}' into '{home}'. To undo it, copy those of 'old' "
                f"beside that instead. Then delete '{stage.name}'."
            )


def _unfinished_in(folder: Path) -> Iterator[tuple[Path, str]]:
    with contextlib.suppress(OSError):  # reading the model will report it
        for note in folder.glob(f"{_PREFIX}*{_SUFFIX}/{_NOTE}"):
            yield note.parent, os.fsdecode(note.read_bytes())


def _move_all(moves: Iterable[tuple[Path, Path]]) -> None:
    """They reach the disk before any later move."""
    folders = set()
    for path, target in moves:
        _system.replace(path, target)
        folders.add(target.parent)
    for folder in folders:
        with contextlib.suppress(OSError):  # not every system can sync a folder
            _system.sync(folder)
