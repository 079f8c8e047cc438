"""The mutable value behind a variable, and the locks that keep a graph's variables consistent."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from headrace.concurrency.locks import Lock
from headrace.errors import RunError
from headrace.ir.dtypes import Array
from headrace.ir.stored_array import StoredArray

if TYPE_CHECKING:
    from headrace.functional.builder import Builder


class VariableStorage:
    """A variable's value. An array that was handed out is never written, so its holder keeps it.

    A run that assigns in place locks the storage, and writes a copy that is the storage's own. That
    copy serves run after run, until the value is next asked for.
    """

    changes: ClassVar[int] = 0  # of all storages, so that one comparison shows a plan to be current
    ownership: ClassVar[object] = object()  # a new one whenever any storage gives up its own copy

    def __init__(self, value: Array, trainable: bool, *, unset: str | None = None) -> None:
        self.latest = StoredArray(value)  # a run may be writing it, so ask only for its type
        self.unset = unset  # the variable's name, as long as `value` gives only its type
        self.trainable = trainable
        self.settings: dict[str, Any] = {}  # plain data: its role, regulariser and constraint
        self.version = 0
        self._own: Array | None = None

    @property
    def value(self) -> Array:
        return self.snapshot().array()

    def snapshot(self) -> StoredArray:
        """The value of this moment, without unpacking it."""
        with Lock(reads=frozenset([self])) as lock:
            if self._own is not None and lock.interrupts(self):
                outdate([self])  # the run goes on writing, so nothing made of this copy may be kept
                return StoredArray(frozen(self._own.copy()))
            self._give_up_own()
            return self.latest

    def __copy__(self) -> VariableStorage:
        """A variable of its own, with the value that this one has now."""
        storage = VariableStorage(np.empty(0), self.trainable, unset=self.unset)
        storage.latest, storage.settings = self.snapshot(), dict(self.settings)
        return storage

    def lock(self) -> Lock:
        return Lock(writes=frozenset([self]))

    def read(self) -> Array:
        if self.unset is not None:
            raise RunError(
                f"The variable '{self.unset}' has no value yet. "
                "Run its initialiser first, or give it one with g.set_value."
            )
        return self.value

    def replace(self, value: Array) -> None:
        with self.lock() as lock, Lock.mutex:
            if self._own is not None and lock.interrupts(self):  # a run points to it
                self._own[...] = value
            else:
                self.latest = StoredArray(frozen(value))
                self._give_up_own()
            self.unset = None
            outdate([self])

    def writable(self, copy: Callable[[Array], Array]) -> Array:
        """The array to change while the storage is locked. `copy` makes it, if that is needed.

        `outdate` must follow, before the array is written.
        """
        if self._own is None:
            self._own = copy(self.value)
            self.latest = StoredArray(frozen(self._own))
        return self._own

    def _give_up_own(self) -> None:
        if self._own is not None:
            self._own, VariableStorage.ownership = None, object()


def outdate(storages: Iterable[VariableStorage]) -> None:
    """Gives them new versions. It takes many at once, since each step of a fit pays for this."""
    with Lock.mutex:
        for storage in storages:
            storage.version += 1
        VariableStorage.changes += 1


def frozen(array: Array) -> Array:
    """The same memory, seen through an array that cannot be written."""
    view = array.view()
    view.flags.writeable = False
    return view


def in_step(graph: Builder) -> Lock:
    """What a fit holds while it changes the variables, the optimiser's state or its progress."""
    return Lock(writes=frozenset([graph.ir]))


def between_steps(graph: Builder) -> Lock:
    """A context in which no other thread's fit is within a step."""
    return Lock(reads=frozenset([graph.ir]))


def at_one_moment(graph: Builder) -> Lock:
    """A context in which no other thread changes a variable, a table or the state of a fit."""
    held = (item for node in graph.nodes for item in vars(node.op).values())
    return Lock(
        reads=frozenset([graph.ir, *(item for item in held if isinstance(item, VariableStorage))])
    )
