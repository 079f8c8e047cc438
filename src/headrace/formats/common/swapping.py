"""Replaces the several files of a model, so that no moment has old ones beside new ones.

No system renames several files in one step. So all the old files first move into a hidden folder,
the model's own file first, and then the new ones move out of it, that file last. In between there
is no model for any program to load, and the folder holds what is missing of both versions.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from headrace import _system
from headrace.errors import FormatError
from headrace.formats.common.writing import Pieces, file_at, replace_file

_PREFIX, _SUFFIX = ".headrace-", ".tmp"
_NOTE = "unfinished"  # lists the moves, while the model's own file is away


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
            self._note.write_text(json.dumps(self._places(moves)), "ascii")
            for phase in (departures, arrivals[:-1], arrivals[-1:]):
                _move_all(phase)
        except BaseException:
            _move_all((target, path) for path, target in arrivals[::-1] if not path.exists())
            _move_all((place, target) for target, place in departures[::-1] if place.exists())
            self._note.unlink(missing_ok=True)
            raise
        self._note.unlink()

    def _places(self, moves: Sequence[tuple[Path, Path]]) -> dict[str, str]:
        """The target of each file, which a link may have given another name and folder."""
        home = self._note.parent.parent
        return {
            str(path.relative_to(self.new)): str(
                target.relative_to(home) if target.is_relative_to(home) else target
            )
            for path, target in moves
        }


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
    files = [path, Path(f"{path}.meta")]
    if os.path.isdir(path):
        _require_none_in(Path(os.path.realpath(path)))
        files = list(filter(os.path.islink, path.glob("*")))
    for real in (Path(os.path.realpath(x)) for x in files if not os.path.exists(x)):
        _require_none_in(real.parent, real.name)


def _require_none_in(home: Path, meant: str | None = None) -> None:
    for stage, places in _unfinished_in(home):
        name, place = next(iter(places.items()))
        if meant in (None, place) and not os.path.exists(home / place):
            linked = [f"'{x}' belongs at '{home / y}'" for x, y in places.items() if x != y]
            exceptions = f"Where links lead, {', and '.join(linked)}. " if linked else ""
            raise FormatError(
                f"a save of '{name}' was interrupted, or is still running. To finish it, copy the "
                f"contents of '{stage / 'new'}' into '{home}'. To undo it, copy those of 'old' "
                f"beside that instead. {exceptions}Then delete '{stage.name}'."
            )


def _unfinished_in(folder: Path) -> list[tuple[Path, dict[str, str]]]:
    """The latest is first, since an earlier kill may have left a stage that is out of date."""
    found = []
    for note in folder.glob(f"{_PREFIX}*{_SUFFIX}/{_NOTE}"):
        with contextlib.suppress(OSError, ValueError):  # its save had not begun, or has just ended
            found.append((note.stat().st_mtime_ns, note.parent, json.loads(note.read_bytes())))
    return [(stage, places) for _, stage, places in sorted(found, reverse=True)]


def _move_all(moves: Iterable[tuple[Path, Path]]) -> None:
    """They reach the disk before any later move."""
    folders = set()
    for path, target in moves:
        _system.replace(path, target)
        folders.add(target.parent)
    for folder in folders:
        with contextlib.suppress(OSError):  # not every system can sync a folder
            _system.sync(folder)
