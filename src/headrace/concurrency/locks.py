"""Readers-writer locks on sets of variables, and on whatever else threads take turns at."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable
from typing import ClassVar, TypeAlias

from headrace import _system
from headrace.concurrency.deadlines import Deadline, next_wait

Items: TypeAlias = frozenset[Hashable]

_NOTHING: Items = frozenset()


class Lock:
    """A readers-writer lock on sets of items: shared on `reads`, and exclusive on `writes`.

    All items are taken at once, and locks are granted in order. But a thread that holds a lock
    goes ahead of those that wait, since they may be waiting for it.
    """

    mutex: ClassVar[threading.RLock]
    """Whoever holds it sees no lock begin or end. All graphs share it, so hold it briefly."""

    _changed: ClassVar[threading.Condition]
    _queue: ClassVar[list[Lock]]
    _waiting: ClassVar[set[Lock]]

    __slots__ = ("_deadline", "granted", "in_place", "reads", "thread", "writes")

    def __init__(
        self,
        reads: Items = _NOTHING,
        writes: Items = _NOTHING,
        deadline: Deadline | None = None,
        *,
        in_place: bool = False,
    ) -> None:
        self.reads, self.writes, self._deadline = reads, writes, deadline
        self.thread, self.in_place, self.granted = threading.get_ident(), in_place, False

    def __enter__(self) -> Lock:
        with Lock.mutex:
            try:
                Lock._queue.append(self)
                for other in Lock._queue:
                    if other.thread != self.thread:
                        self._wait()
                        break
                self.granted = True
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        with Lock.mutex:
            self.granted = False
            if self in Lock._queue:  # a fork empties it
                Lock._queue.remove(self)
            if Lock._waiting:
                Lock._changed.notify_all()

    def end_reading(self) -> None:
        """Gives up the items that it only reads."""
        with Lock.mutex:
            self.reads = _NOTHING
            if Lock._waiting:
                Lock._changed.notify_all()

    def interrupts(self, item: Hashable) -> bool:
        """Whether this thread is within a run that writes the item in place."""
        with Lock.mutex:
            own = (x for x in Lock._queue if x.thread == self.thread)
            return any(x.in_place and item in x.writes for x in own)

    @classmethod
    def reset(cls) -> None:
        """Frees all locks and mutexes, since a forked child has none of their threads."""
        for holder in _fork_safe:
            holder.mutex = threading.RLock()
        cls.mutex = threading.RLock()
        cls._changed, cls._queue, cls._waiting = threading.Condition(cls.mutex), [], set()

    def _wait(self) -> None:
        try:
            Lock._waiting.add(self)
            while self._is_blocked():
                Lock._changed.wait(next_wait(self._deadline))
        finally:
            Lock._waiting.discard(self)

    def _is_blocked(self) -> bool:
        queue = Lock._queue
        nested = any(x.granted and x.thread == self.thread for x in queue)
        ahead = 0 if nested else queue.index(self)
        return any(
            x.thread != self.thread and (x.granted or place < ahead) and self._conflicts(x)
            for place, x in enumerate(queue)
        )

    def _conflicts(self, other: Lock) -> bool:
        return not (
            self.writes.isdisjoint(other.writes)
            and self.writes.isdisjoint(other.reads)
            and self.reads.isdisjoint(other.writes)
        )


class ForkSafeMutex:
    """A reentrant mutex that is free in a forked child, for state that is whole at every moment."""

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        _fork_safe.add(self)


_fork_safe: weakref.WeakSet[ForkSafeMutex] = weakref.WeakSet()
Lock.reset()
_system.register_at_fork(after_in_child=Lock.reset)
