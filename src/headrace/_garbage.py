"""Pauses the cyclic garbage collector while a graph is loaded, differentiated or compiled.

Python has no such switch for one thread, so the pause holds for the whole process, and is undone at
its end. Without it the collector walks the growing graph again and again, which adds about 4% to
the time until MobileNetV2's first result, and 20% to planning 20,000 nodes.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from headrace import _system

_pausing: set[int] = set()  # the threads that turned the collector off
_inside = threading.local()


@contextmanager
def uncollected() -> Iterator[None]:
    """For work that makes many objects and keeps nearly all. It serves as a decorator too.

    The cycles that the work leaves behind may hold weights. They are all young, so collecting the
    youngest generation at the end frees them, and walks no older object.
    """
    if getattr(_inside, "pause", False):
        yield
        return
    enabled = gc.isenabled()  # else the user turned it off, or work that will turn it on again
    try:
        _inside.pause = True
        if enabled:
            _pausing.add(threading.get_ident())
            gc.disable()
        yield
        gc.collect(0)
    finally:
        _inside.pause = False
        if enabled:
            gc.enable()
            _pausing.discard(threading.get_ident())


def _resume_in_child() -> None:
    """The thread that would turn the collector on again may not have been forked."""
    if _pausing:
        gc.enable()
        _pausing.clear()


_system.register_at_fork(after_in_child=_resume_in_child)
