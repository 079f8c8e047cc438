"""Turns at variables, among threads. A run that writes some in place has them to itself."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Hashable
from typing import Any, ClassVar


class Claim:
    """A context in which no other thread claims any of these items. Claims are met in order."""

    lock: ClassVar[threading.RLock]
    """Whoever holds it sees no claim begin or end. Waiting for a turn gives it up meanwhile."""

    _changed: ClassVar[threading.Condition]
    _queue: ClassVar[list[Claim]]

    def __init__(self, items: frozenset[Hashable], *, in_place: bool = False) -> None:
        self._items, self._thread, self._in_place = items, threading.get_ident(), in_place
        self.interrupts = False  # a run of this thread that is writing one of the items in place

    def __enter__(self) -> Claim:
        with Claim.lock:
            Claim._queue.append(self)
            if len(Claim._queue) > 1:
                self._wait()
        return self

    def __exit__(self, *_: object) -> None:
        with Claim.lock:
            Claim._queue.remove(self)
            if Claim._queue:
                Claim._changed.notify_all()

    def _wait(self) -> None:
        def earlier() -> list[Claim]:
            return Claim._queue[: Claim._queue.index(self)]

        # What this thread holds already is not waited for: those behind it wait for this thread.
        held = [x for x in earlier() if x._thread == self._thread]
        wanted = self._items.difference(*(x._items for x in held))
        self.interrupts = any(x._in_place and x._items & self._items for x in held)
        try:
            Claim._changed.wait_for(lambda: all(wanted.isdisjoint(x._items) for x in earlier()))
        except BaseException:
            self.__exit__()
            raise


_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def lock_freed_by_fork() -> threading.RLock:
    """For state that is whole at every moment, so that a child can go on where a holder left it."""
    _locks.add(lock := threading.RLock())
    return lock


def _reset() -> None:
    """A forked child has none of the threads that held the lock or a claim."""
    for lock in _locks:
        lock._at_fork_reinit()
    Claim.lock = threading.RLock()
    Claim._changed = threading.Condition(Claim.lock)
    Claim._queue = []


_reset()
os.register_at_fork(after_in_child=_reset)
