"""Holds Ctrl-C back while a step changes the weights."""

from __future__ import annotations

import signal
import threading
from types import FrameType
from typing import Any, Self


class Interrupts:
    """A SIGINT handler for a `with` block. Set `holding` before a step, and `release` after it.

    The handler is set once, since setting it costs as much as a small step.
    """

    def __init__(self) -> None:
        self.holding = False
        self._waiting = False
        self._usual: Any = None

    def __enter__(self) -> Self:
        usual = signal.getsignal(signal.SIGINT)
        if callable(usual) and threading.current_thread() is threading.main_thread():
            self._usual = usual
            signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._usual:
            signal.signal(signal.SIGINT, self._usual)
        self.release()

    def release(self) -> None:
        self.holding = False
        if self._waiting:
            self._waiting = False
            self._usual(signal.SIGINT, None)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.holding:
            self._waiting = True
        else:
            self._usual(number, frame)
