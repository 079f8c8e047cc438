"""Keeps the garbage collector from walking a growing graph again and again."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausing: set[int] = set()  # the threads that turned the collector off


@contextmanager
def uncollected() -> Iterator[None]:
    """For work that makes many objects and keeps nearly all. It serves as a decorator too."""
    if not gc.isenabled():  # by the user, or by work that will turn it on again
        yield
        return
    try:
        _pausing.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausing.discard(threading.get_ident())


def _resume_in_child() -> None:
    """The thread that would turn the collector on again may not have been forked."""
    if _pausing:
        gc.enable()
        _pausing.clear()


os.register_at_fork(after_in_child=_resume_in_child)
