"""Frees a graph's weights as soon as the graph is dropped.

Nodes, tensors and blocks are cycles, which only the garbage collector frees, and arrays do not
trigger it. So the graph object stands outside those cycles: they reach it only through a weak
reference, and its death is noticed at once. Its weights go then, unless somebody still holds one
of its tensors or nodes. That is decided as the collector would, by trial deletion: an object is
held if its reference count exceeds the references from within the graph.
"""

from __future__ import annotations

import gc
import itertools
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any

from headrace.graph.nodes import Block, Node, Value
from headrace.graph.op import Op
from headrace.graph.sizes import Size
from headrace.graph.types import TensorType

_PARTS = Node, Value, Block

# Graphs that were dropped while parts of them were held.
_orphans: dict[weakref.ref[Anchor], None] = {}
_freeing = threading.local()


class Anchor:
    """How blocks find their graph. It shares the graph's attributes, which thus outlive it."""

    def __init__(self, graph: Any) -> None:
        self._class = type(graph)
        graph.__dict__ = self._state = dict(vars(graph))
        self._weak = weakref.ref(graph, self._dropped)
        self._revived: list[Any] = []
        self._witness: tuple[object, int] | None = None  # a held part, and its reference count
        self.dismantled = False

    def graph(self) -> Any:
        """The graph, or once that is dropped, another object with the same attributes."""
        if (graph := self._weak()) is not None:
            return graph
        if not self._revived:
            self._revived.append(self._stand_in())
        return self._revived[0]  # of two threads that get here, the first counts

    def _stand_in(self) -> Any:
        graph = object.__new__(self._class)
        graph.__dict__ = self._state
        return graph

    def _dropped(self, _: object, is_finalizing: Any = sys.is_finalizing) -> None:
        # At exit the module's names may be gone already, hence the default.
        if self.dismantled or is_finalizing() or "_root" not in self._state:
            return
        _orphans[weakref.ref(self)] = None
        free_orphans()

    def _free_unless_held(self) -> bool:
        if self._witness and sys.getrefcount(self._witness[0]) == self._witness[1]:
            return False
        self._witness = None
        if not self._revived or sys.getrefcount(self._revived[0]) == 2:  # nobody runs it now
            self._stand_in()._drop_caches()
        if (held := self._held()) is not None:
            self._witness = held, sys.getrefcount(held)  # `held` counts as the tuple will
            return False
        self._stand_in()._dismantle()
        self._state.clear()
        return True

    def _held(self) -> object | None:
        """An object that is held from outside, and through which a part can be reached."""
        control: list[object] = []  # nothing refers to it, so its count is that of this function
        objects = [control, *_reachable([self._state, self._revived])]
        del control
        # No bytecode runs while this is unpacked, and so no other thread: all is of one moment.
        snapshot: Iterable[Any] = itertools.chain(
            itertools.starmap(gc.get_referents, [objects]), map(sys.getrefcount, objects)
        )
        edges, *counts = snapshot
        inner = Counter(map(id, edges))  # each is counted twice, since `edges` holds it too
        for item, count in zip(objects, counts, strict=True):
            outside = count - 2 * inner[id(item)] > counts[0]
            if (
                outside
                and item is not self._state
                and item is not self._revived
                and _leads_to_parts(item)
            ):
                return item
        return None


def free_orphans() -> None:
    """Frees each dropped graph of which nothing is held any more."""
    _freeing.again = True
    if getattr(_freeing, "active", False) or sys.is_finalizing():  # freeing one may drop another
        return
    try:
        _freeing.active = True
        while _freeing.again:
            _freeing.again = False
            for key in reversed(list(_orphans)):
                # It is taken off the list meanwhile, so that no two threads look at one graph.
                if _orphans.pop(key, True) or not (anchor := key()) or anchor.dismantled:
                    continue
                if anchor._free_unless_held():
                    _freeing.again = True
                else:
                    _orphans[key] = None
    finally:
        _freeing.active = False


class _Freed(Op):
    name = "freed"


def dismantle(graph: Any) -> None:
    """Takes the ops from a graph's nodes, even from those that only a stale table still lists."""
    if sys.is_finalizing():
        return
    anchor, freed = graph._anchor, _Freed()
    anchor.dismantled = True
    for item in _reachable([vars(graph)]):
        if isinstance(item, Node) and item.block._anchor is anchor:
            item.op = freed


def _leads_to_parts(item: object) -> bool:
    return isinstance(item, _PARTS) or any(isinstance(x, _PARTS) for x in _reachable([item]))


def _reachable(roots: Iterable[object]) -> list[object]:
    """The roots, and the containers and objects of ours that they lead to."""
    found = {id(root): root for root in roots}
    frontier = list(found.values())
    while frontier:
        referents = gc.get_referents(*frontier)
        followed = set(filter(_is_followed, set(map(type, referents))))
        fresh = {id(x): x for x in referents if type(x) in followed}
        frontier = [fresh[key] for key in fresh if key not in found]
        found.update(fresh)
    return list(found.values())


def _is_followed(kind: type) -> bool:
    """What is not followed counts as outside, which can only make a graph seem to be held."""
    if issubclass(kind, Op | TensorType | Size | Anchor):
        return False
    containers = dict, list, tuple, set, frozenset, weakref.WeakKeyDictionary
    return issubclass(kind, containers) or str(kind.__module__).startswith("headrace.")
