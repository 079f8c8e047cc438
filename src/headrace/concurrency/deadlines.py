"""A run's deadline: its timeout, and its cancellation."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.errors import Stopped, Timeout

_POLL_SECONDS = 0.05  # how soon a waiting run notices that it was cancelled


class Deadline:
    """The end of one run, counted from now. Any thread may cancel it."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self.end = math.inf if timeout is None else time.monotonic() + timeout
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True

    def check(self) -> float:
        """The seconds that remain. Raises if the run must stop."""
        if self._cancelled:
            raise Stopped("The run was cancelled.")
        if (remaining := self.end - time.monotonic()) <= 0:  # Windows's clock ticks every 16 ms
            raise Timeout(f"The run was ended after its timeout of {self._timeout:g} s.")
        return remaining


def next_wait(deadline: Deadline | None) -> float | None:
    """How many seconds to block before asking again. Raises if the run must stop."""
    return None if deadline is None else min(deadline.check(), _POLL_SECONDS)


@contextmanager
def uncounted(deadline: Deadline | None) -> Iterator[None]:
    """Stops the clock for work that only a plan's first run does: compiling and packing."""
    start = time.monotonic()
    yield
    if deadline:
        deadline.end += time.monotonic() - start
