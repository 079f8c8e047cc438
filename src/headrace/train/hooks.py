"""Calls the listeners of a fit, an evaluation or a prediction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from headrace.errors import GraphError
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.runtime.listeners import Event, Listener, require_listeners
from headrace.runtime.observer import watches_nodes

Hook = Literal["on_start", "on_step", "on_validation", "on_epoch", "on_end"]


class Steering(Listener):
    """A listener that changes the fit's state. It is called first, so a checkpoint has that."""


class Hooks:
    """Dispatches events to the graph's listeners and a call's. Each step must fetch `tensors`."""

    def __init__(
        self,
        graph: Graph,
        listeners: Iterable[Listener],
        task: Literal["fit", "evaluate", "predict"],
    ) -> None:
        given = list(listeners) if isinstance(listeners, Iterable) else [listeners]
        self._graph, self._task, self._listeners = graph, task, [*graph.listeners, *given]
        require_listeners(self._listeners)
        self._listeners.sort(key=lambda listener: not isinstance(listener, Steering))
        self.for_nodes = list(filter(watches_nodes, given))
        """Those to hand to a run, which adds the graph's own."""
        self.watching = list(filter(watches_nodes, self._listeners))
        self._asked: dict[str | Tensor, Tensor] = {}
        for listener in self._listeners:
            if isinstance(listener.tensors, str | Tensor):
                raise GraphError(f"The tensors of {type(listener).__name__} must be a list.")
            self._asked |= {key: graph.ir.find(key, graph.ir.outputs) for key in listener.tensors}
        self.tensors = tuple(dict.fromkeys(self._asked.values()))
        self.wants_steps = any(type(x).on_step is not Listener.on_step for x in self._listeners)
        self.maximized: frozenset[str] = frozenset()
        self.stopped_by: Listener | None = None
        self.notes: list[str] = []
        """What the listeners have had to say, until it is printed."""

    @property
    def stopped(self) -> bool:
        return self.stopped_by is not None

    def call(
        self,
        hook: Hook,
        *,
        step: int,
        epoch: int = 0,
        scores: Mapping[str, Any] | None = None,
        values: Sequence[Any] = (),
    ) -> None:
        """`values` are those of `tensors`, after a step."""
        fetched = dict(zip(self.tensors, values, strict=False))
        asked = {key: fetched[x] for key, x in self._asked.items() if x in fetched}
        event = Event(
            self._task, self._graph, epoch, step, scores or {}, asked, False, self.maximized
        )
        for listener in self._listeners:
            getattr(listener, hook)(event)
            if event.stopped and not self.stopped:
                self.stopped_by = listener
        self.notes += event.notes
