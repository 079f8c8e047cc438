"""A bar on a terminal, and a plain line for each epoch anywhere."""

from __future__ import annotations

import math
import shutil
import sys
import time
from collections.abc import Mapping

from headrace.errors import printable
from headrace.train.loop.history import distinct

_REDRAW_SECONDS = 0.1
_BAR = 20


class Progress:
    """Writes to standard error. Call `draw` when an epoch has done `due` steps."""

    def __init__(self, shown: bool, last_epoch: int) -> None:
        self._file = sys.stderr if shown else None
        self._live = bool(self._file and self._file.isatty())
        self._last_epoch = last_epoch
        self._width = 0

    def start(self, epoch: int, done: int, batches: int | None) -> None:
        self._title = f"epoch {epoch:{len(str(self._last_epoch))}}/{self._last_epoch}"
        self._batches, self._drawn = batches, (done, time.perf_counter())
        self.due = done + 1 if self._live else -1

    def draw(self, done: int, loss: float) -> None:
        # The clock is read only here: the pace so far tells after how many steps to come back.
        (before, then), now = self._drawn, time.perf_counter()
        pace = max(now - then, 1e-9) / (done - before)
        self.due, self._drawn = done + math.ceil(_REDRAW_SECONDS / pace), (done, now)
        if self._batches:
            filled = min(_BAR * done // self._batches, _BAR)
            left = max(self._batches - done, 0) * pace
            place = f"[{'=' * filled:{_BAR}}] {done}/{self._batches}  {left:.0f} s left"
        else:
            place = f"step {done}"
        line = f"{self._title}  {place}  loss {loss:.4g}"
        self._write(line[: shutil.get_terminal_size().columns - 1], end="")

    def finish(self, scores: Mapping[str, float], seconds: float) -> None:
        if self._file:
            listed = "  ".join(f"{name} {x:.4g}" for name, x in distinct(scores).items())
            self._write(f"{self._title}  {listed}  ({seconds:.2f} s)", end="\n")

    def close(self) -> None:
        """Ends a bar that an exception cut short."""
        if self._width:
            print(file=self._file)

    def _write(self, line: str, end: str) -> None:
        line = printable(line)
        covering = "\r" + line.ljust(self._width) if self._live else line
        print(covering, end=end, file=self._file, flush=True)
        self._width = 0 if end else len(line)
