"""Consistent views of a graph that another thread fits or assigns to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headrace.ops.state.locks import Lock
from headrace.ops.state.storage import VariableStorage

if TYPE_CHECKING:
    from headrace.functional.builder import Builder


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
