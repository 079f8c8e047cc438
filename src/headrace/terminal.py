"""Text tables and the progress bar. Both are drawn by rich, which is imported at first use."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from headrace.errors import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_REDRAW_SECONDS = 0.1


def table_lines(rows: Iterable[Sequence[str]], alignments: str) -> list[str]:
    """The rows in aligned columns, whatever the terminal. A column's alignment is < or >."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(justify="left" if x == "<" else "right", no_wrap=True) for x in alignments)
    table = Table.grid(*columns, padding=(0, 2, 0, 0))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=sys.maxsize, height=1, legacy_windows=False)
    return [
        "".join(x.text for x in line).rstrip() for line in console.render_lines(table, pad=False)
    ]


class ProgressBar:
    """A bar on standard error if that is a terminal, and a plain closing line anywhere.

    Any thread may call `advance`. A hot loop calls `draw` once `time.perf_counter` reaches `due`.
    """

    def __init__(self, title: str = "", total: int | None = None, *, shown: bool = False) -> None:
        self._title, self._total, self._file = title, total, sys.stderr if shown else None
        is_live = self._file and self._file.isatty()
        self.due = time.perf_counter() + _REDRAW_SECONDS if is_live else math.inf
        self.rows = self._done = 0
        self._display: Progress | None = None
        self._lock = threading.Lock()

    def advance(self, *, rows: int = 0, chunks: int = 0) -> None:
        with self._lock:
            self.rows, self._done = self.rows + rows, self._done + chunks
            if time.perf_counter() >= self.due:
                self.draw(self._done, f"{self.rows:,} rows" if self.rows else "")

    def draw(self, done: int, note: str) -> None:
        display = self._display = self._display or self._new_display(done)
        display.update(display.task_ids[0], completed=done, note=printable(note), refresh=True)
        self.due = time.perf_counter() + _REDRAW_SECONDS

    def close(self) -> None:
        """Erases the bar."""
        with self._lock:
            if self._display:
                self._display.stop()
            self._display, self.due = None, math.inf

    def finish(self, summary: str) -> None:
        self.close()
        if self._file:
            print(printable(f"{self._title}  {summary}"), file=self._file, flush=True)

    def _new_display(self, done: int) -> Progress:
        from rich import progress
        from rich.console import Console

        console = Console(file=self._file, force_jupyter=False)
        display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=console,
            disable=not console.is_interactive,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,  # these two would replace the streams of the whole process
            redirect_stderr=False,
        )
        display.add_task(printable(self._title), total=self._total, completed=done, note="")
        display.start()
        return display


@contextlib.contextmanager
def counting_rows(title: str, chunks: int | None, *, shown: bool) -> Iterator[ProgressBar]:
    """The bar of a pass over a table, whose closing line gives the rows and the time."""
    start = time.perf_counter()
    with contextlib.closing(ProgressBar(title, chunks, shown=shown)) as bar:
        yield bar
        bar.finish(f"{bar.rows:,} rows ({time.perf_counter() - start:.2f} s)")
