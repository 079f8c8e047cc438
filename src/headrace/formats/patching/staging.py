"""A copy of a model's files, which lies in a hidden folder until it has proved good."""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from headrace import _system
from headrace.errors import FormatError
from headrace.formats.common.files import file_beside
from headrace.formats.common.swapping import Stage, stage_for


class Copy:
    """`main` starts as a copy of the model's own file, `source`. A writer changes it in place."""

    def __init__(self, source: Path, target: Path, stage: Stage) -> None:
        self.source, self._target, self._stage = source, target, stage
        self.main = stage.new / target.name
        self._originals: dict[Path, Path] = {}  # of the copied files
        self._copy(source, self.main)

    def beside(
        self, name: str, ending: str | None = None, *, renames: bool = True
    ) -> tuple[str, Path]:
        """The name and the path of the copy of another of the model's files.

        If the model gets a new name, so does this file, since both may come to lie in one folder.
        It then ends in `ending`, where readers find it by that. One that is never changed, and that
        the model finds by a fixed name, keeps that.
        """
        original, old, new = file_beside(self.source, name, "file"), self.source, self.main
        place = original.relative_to(old.parent)
        if renames and new.name != old.name:
            rest = original.name.removeprefix(old.stem)
            own = new.stem + (ending or (f"_{rest}" if rest == original.name else rest))
            place = place.with_name(own)
            name = place.as_posix()
        if (path := new.parent / place) not in self._originals:
            self._copy(original, path)
        elif self._originals[path] != original:
            raise FormatError(f"two of its files would be named '{name}'. Choose another name.")
        return name, path

    def include_folder(self) -> None:
        """Adds all else that lies in the source's folder, such as assets and labels."""
        home = self.source.parent
        for folder, folders, files in os.walk(home):
            inner = (x for x in folders if not _is_same(Path(folder, x), self._target.parent))
            folders[:] = [x for x in inner if not x.startswith(".")]
            place = Path(folder).relative_to(home)
            (self.main.parent / place).mkdir(exist_ok=True)
            for name in (name for name in files if not name.startswith(".")):
                self.beside(str(place / name))

    def only_file(self) -> Path:
        if len(self._originals) > 1:
            raise FormatError("the model has several files, so give a path.")
        return self.main

    def commit(self) -> None:
        """Moves the files into place. If one fails, the old ones return."""
        new, home = self.main.parent, self._target.parent
        for path in filter(Path.exists, self._originals):
            _system.sync(path)
        if not home.exists():
            home.parent.mkdir(parents=True, exist_ok=True)
            _system.replace(new, home)
            return
        moves = list(self._moves())
        for folder, _, _ in os.walk(new):
            (home / Path(folder).relative_to(new)).mkdir(exist_ok=True)
        main = self.main, Path(os.path.realpath(self._target))
        if len(moves) > 1 and main not in moves:  # it must be away meanwhile, changed or not
            moves.insert(0, main)
        self._stage.swap(moves)

    def _moves(self) -> Iterator[tuple[Path, Path]]:
        in_place = _is_same(self.source, self._target)
        own = {os.path.realpath(x) for x in self._originals.values()}
        for path in self._originals:
            named = self._target.parent / path.relative_to(self.main.parent)
            target = Path(os.path.realpath(named))
            if target.exists() and not target.is_file():
                raise FormatError(f"something other than a file is in the place of '{named}'.")
            if str(target) in own and path.exists() and _is_equal(path, target):
                continue
            if str(target) in own and not in_place:
                raise FormatError(
                    f"that would replace '{named}' of the source. Choose another name."
                )
            yield path, target

    def _copy(self, original: Path, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, path)
        self._originals[path] = original


@contextlib.contextmanager
def staged(source: Path, target: Path | None) -> Iterator[Copy]:
    """`target` is where the model's own file will lie. Nothing is left of a copy not committed."""
    with stage_for(target) as stage:
        yield Copy(source, target or Path(source.name), stage)


def _is_same(a: Path, b: Path) -> bool:
    return os.path.realpath(a) == os.path.realpath(b)


def _is_equal(a: Path, b: Path) -> bool:
    return filecmp.cmp(a, b, shallow=False)
