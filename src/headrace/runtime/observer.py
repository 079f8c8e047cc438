"""Tells listeners of a plan's nodes, in terms of the user's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.backends.reference.interpreter import Iterations, Values
from headrace.compiler.plan import Plan
from headrace.functional.tensor import Node, Tensor
from headrace.ops.lists.items import Items
from headrace.ops.sources import Constant
from headrace.ops.state.storage import frozen
from headrace.ops.state.variables import Variable
from headrace.runtime.listeners import Listener, NodeEvent


def watches_nodes(listener: Listener) -> bool:
    hooks = ("on_node_start", "on_node_end")
    return any(getattr(type(listener), hook) is not getattr(Listener, hook) for hook in hooks)


class ListenerDispatcher:
    """The interpreter's observer that passes each node's events on to listeners."""

    def __init__(self, plan: Plan, listeners: Sequence[Listener]) -> None:
        self._plan = plan
        self._listeners = listeners

    def started(self, node: Node, values: Values, iterations: Iterations) -> None:
        if node in self._plan.originals:
            event = self._event(node, values, iterations, ended=False)
            for listener in self._listeners:
                listener.on_node_start(event)

    def ended(self, node: Node, values: Values, iterations: Iterations) -> None:
        if node in self._plan.originals:
            event = self._event(node, values, iterations, ended=True)
            for listener in self._listeners:
                listener.on_node_end(event)

    def _event(self, node: Node, values: Values, loops: Iterations, *, ended: bool) -> NodeEvent:
        original = self._plan.originals[node]

        def shown(tensors: Sequence[Tensor]) -> tuple[Any, ...]:
            return tuple(_read_only(values.get(x)) for x in tensors)

        def copies(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [self._plan.copies.get(x, x) for x in tensors]

        # A plan drops the unused state and results of loops and branches.
        inputs = copies(original.inputs) if node.bodies else node.inputs[: len(original.inputs)]
        outputs = copies(original.outputs) if node.bodies else node.outputs
        held = [v for x, v in values.items() if not isinstance(x.producer.op, Constant | Variable)]
        return NodeEvent(
            node=original,
            inputs=shown(inputs),
            outputs=shown(outputs) if ended else (),
            loops=tuple((self._plan.originals[loop].name, count) for loop, count in loops),
            live_tensors=len(held),
            live_bytes=_bytes_in(held),
        )


def _read_only(value: Any) -> Any:
    if isinstance(value, Items):
        return [_read_only(item) for item in value.elements()]
    return None if value is None else frozen(value)


def _bytes_in(values: Sequence[Any]) -> int:
    """Views of one array count once."""
    arrays = [x for v in values for x in (v.elements() if isinstance(v, Items) else [v])]
    owners = [x.base if isinstance(x.base, np.ndarray) else x for x in arrays if x is not None]
    return sum({id(owner): owner.nbytes for owner in owners}.values())
