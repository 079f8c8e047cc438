"""Preparing the next item while the caller works on this one."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")


def read_ahead(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """The same items, each made in another thread while the one before is in use.

    An exception is raised where its item was due. The thread ends with this generator.
    """
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, thread_name_prefix="headrace-data") as worker:
        try:
            coming = worker.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = worker.submit(next, items, None)
                yield item
        finally:
            with contextlib.suppress(RuntimeError):  # as Python exits, workers take no more work
                worker.submit(items.close)
