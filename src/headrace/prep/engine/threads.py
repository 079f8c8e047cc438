"""Several generators at once, with their items in order and in bounded memory."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")

_END = object()
_AHEAD = 2  # items that a generator may make before they are due


def in_order(
    generators: Iterable[Generator[T | None, None, None]], pool: Executor, threads: int
) -> Generator[T, None, None]:
    """All items of the first generator, then of the second, while the next ones run ahead.

    An exception is raised where its item was due. The work ends with this generator, each at
    its next item; a generator that works long for one can offer None, which is passed over.
    """
    from concurrent.futures import wait

    stopped = threading.Event()
    running: deque[tuple[Any, queue.Queue[Any]]] = deque()

    def drain(generator: Generator[T | None, None, None], items: queue.Queue[Any]) -> None:
        try:
            while not stopped.is_set() and (item := next(generator, _END)) is not _END:
                if item is not None:
                    items.put(item)
            generator.close()
        finally:
            items.put(_END)

    def finished() -> Generator[T, None, None]:
        future, items = running[0]
        while (item := items.get()) is not _END:
            yield item
        running.popleft()
        future.result()

    try:
        for generator in generators:
            items = queue.Queue[Any](_AHEAD)
            running.append((pool.submit(drain, generator, items), items))
            if len(running) > threads + 1:
                yield from finished()
        while running:
            yield from finished()
    finally:
        stopped.set()
        for _, items in running:  # room for a last item and the end, so that none waits
            with items.mutex:
                items.maxsize = 0
                items.not_full.notify_all()
        wait([future for future, _ in running])
