"""How far a pass has come: a changing line on a terminal, and a plain one at its end anywhere."""

from __future__ import annotations

import sys
import threading
import time
from typing import Self

_REDRAW_SECONDS = 0.1


class Progress:
    """Writes to standard error. Any thread may call `advance`."""

    def __init__(self, shown: bool, title: str, chunks: int) -> None:
        self._file = sys.stderr if shown else None
        self._live = bool(self._file and self._file.isatty())
        self._title, self._chunks = title, chunks
        self._start = self._drawn = time.perf_counter()
        self._done = self.rows = self._width = 0
        self._lock = threading.Lock()

    def advance(self, *, rows: int = 0, chunks: int = 0) -> None:
        with self._lock:
            self.rows, self._done = self.rows + rows, self._done + chunks
            if self._live and time.perf_counter() - self._drawn > _REDRAW_SECONDS:
                rows_done = f"{self.rows:,} rows, " if self.rows else ""
                self._write(f"{rows_done}{self._done}/{self._chunks} parts", "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._lock:
            if self._file and failure is None:
                self._write(f"{self.rows:,} rows ({time.perf_counter() - self._start:.2f} s)", "\n")
            elif self._width:
                print(file=self._file)
            self._live = False

    def _write(self, state: str, end: str) -> None:
        line = f"{self._title}  {state}"
        covering = "\r" + line.ljust(self._width) if self._live else line
        print(covering, end=end, file=self._file, flush=True)
        self._width, self._drawn = len(line), time.perf_counter()
