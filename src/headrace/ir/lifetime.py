"""Frees a graph's weights as soon as its user drops it.

Nodes, values and blocks are reference cycles, which only the garbage collector frees, and arrays do
not trigger that. So the object that users hold stands outside the cycles, and its death does.
"""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

_PRESSURE = 1 << 23  # bytes of dropped weights that are worth a collection, which takes 40 ms


class Face:
    """A weak reference from an IR to the object that users hold, which calling it gives.

    A tensor may outlive that object. Then this gives a stand-in with the same `attributes`.
    """

    def __init__(self, graph: object) -> None:
        self.attributes: dict[str, object] = {}
        self._class, self._original = type(graph), weakref.ref(graph)
        self._stand_ins: list[object] = []

    def __call__(self) -> Any:
        if (graph := self._original()) is not None:
            return graph
        if not self._stand_ins:
            vars(graph := object.__new__(self._class)).update(self.attributes)
            self._stand_ins.append(graph)
        return self._stand_ins[0]  # of two threads that get here, the first counts


class Reclaimer:
    """A finaliser that runs the collector once enough weights have been dropped.

    It must be its owner's last attribute, so that the owner's other references are gone before it.
    `release` frees what it can, and gives the bytes that are left to the collector.
    """

    dropped: ClassVar[int] = 0  # bytes, since the last collection

    def __init__(self, release: Callable[[], int]) -> None:
        self._release = weakref.WeakMethod(release)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit the module's names may be gone already, hence the default.
        if is_finalizing() or not (release := self._release()):
            return
        Reclaimer.dropped += release()
        del release
        if Reclaimer.dropped >= _PRESSURE:
            Reclaimer.dropped = 0
            gc.collect()
