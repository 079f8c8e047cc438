"""Compares two graphs by their structure."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from headrace.edits.attributes import attributes_of
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import STRING, Array
from headrace.ir.names import quoted
from headrace.ir.sizes import Size
from headrace.ir.types import TensorType
from headrace.ops.random import RandomBits
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Variable


def difference(a: Builder, b: Builder, *, names: bool = False, values: bool = True) -> str | None:
    """Compares two graphs, and describes the first difference that it finds.

    Nodes are matched by following the inputs, outputs and losses, so the order in which they were
    built does not matter.

    Args:
        a, b: The graphs to compare.
        names: Whether the names must be equal too.
        values: Whether stored float values and random seeds must be equal.

    Returns:
        None if the graphs are equivalent, or else a sentence.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> y = hr.layers.dense(g.placeholder("x", "float32", [None, 4]), 2, name="head")
        >>> other = hr.edit.copy(g)
        >>> other.set_value("head/bias", [1, 1])
        >>> hr.edit.difference(g, other) is None
        False
        >>> hr.edit.difference(g, other, values=False) is None
        True
    """
    try:
        _Comparison(names, values).compare(a, b)
    except _Different as found:
        return str(found)
    return None


def same_attribute(x: Any, y: Any) -> bool:
    """Whether the attributes of two ops are equal, also where they are arrays or types."""
    return _Comparison(names=False, values=True).same(x, y)


class _Different(Exception):
    pass


class _Comparison:
    """Matches the nodes of two graphs."""

    def __init__(self, names: bool, values: bool) -> None:
        self._names, self._values = names, values
        self._left: dict[object, object] = {}  # nodes, variables and unknowns, to their partners
        self._right: dict[object, object] = {}
        self._pending: deque[tuple[Node, Node]] = deque()

    def compare(self, a: Builder, b: Builder) -> None:
        for role in ("inputs", "outputs", "losses"):
            left, right = getattr(a, role), getattr(b, role)
            if self._names and list(left) != list(right):
                raise _Different(f"The {role} are {_keys(left)} against {_keys(right)}.")
            self._tensors(list(left.values()), list(right.values()), f"the graph's {role}")
        self._drain()
        # What no result needs can be paired only by its order, from the last reader back.
        rest = (node for node in reversed(b.ir.nodes) if node not in self._right)
        for node in (node for node in reversed(a.ir.nodes) if node not in self._left):
            other = next(rest, None)
            if other is None:
                raise _Different(f"Only the first graph has the node {node.label}.")
            self._nodes([node], [other], "the unused nodes")
            self._drain()
        if extra := next(rest, None):
            raise _Different(f"Only the second graph has the node {extra.label}.")
        if self._names and (odd := _aliases(a) ^ _aliases(b)):
            raise _Different(f"The graphs differ in the alias '{min(odd)[0]}'.")

    def _paired(self, x: object, y: object) -> bool:
        """Makes them partners, unless one has another."""
        return self._left.setdefault(x, y) == y and self._right.setdefault(y, x) == x

    def _nodes(self, left: Sequence[Node], right: Sequence[Node], role: str) -> None:
        if len(left) != len(right):
            raise _Different(f"The number of {role} is {len(left)} against {len(right)}.")
        for x, y in zip(left, right, strict=True):
            if x not in self._left:
                self._pending.append((x, y))
            if not self._paired(x, y):
                raise _Different(f"Among {role}, '{x.name}' does not correspond to '{y.name}'.")

    def _tensors(self, left: Sequence[Tensor], right: Sequence[Tensor], role: str) -> None:
        self._nodes([x.producer for x in left], [y.producer for y in right], role)
        for x, y in zip(left, right, strict=True):
            if x.index != y.index:
                raise _Different(f"Among {role}, '{x.name}' does not correspond to '{y.name}'.")

    def _drain(self) -> None:
        while self._pending:
            x, y = self._pending.popleft()
            if problem := self._own_difference(x, y):
                raise _Different(f"The nodes '{x.name}' and '{y.name}' differ in {problem}.")
            self._tensors(x.inputs, y.inputs, f"the inputs of '{x.name}'")
            self._nodes(x.control_inputs, y.control_inputs, f"the control inputs of '{x.name}'")
            for left, right in zip(x.bodies, y.bodies, strict=True):
                self._tensors(left.parameters, right.parameters, f"the state of '{x.name}'")
                self._tensors(left.results, right.results, f"the results of '{x.name}'")
                self._nodes(left.effects, right.effects, f"the effects of '{x.name}'")

    def _own_difference(self, x: Node, y: Node) -> str | None:
        if type(x.op) is not type(y.op) or x.kind != y.kind:
            return f"their ops: {x.kind} against {y.kind}"
        if (len(x.bodies), x.block.depth) != (len(y.bodies), y.block.depth):
            return "their bodies, or in the body that they lie in"
        if x.block.owner and not self._paired(x.block, y.block):
            return "the body that they lie in"
        if self._names and _names(x) != _names(y):
            return f"their names: {quoted(_names(x))} against {quoted(_names(y))}"
        if isinstance(x.op, Placeholder | Constant | Variable):
            left, right = x.outputs[0], y.outputs[0]
            if (left.dtype, left.shape) != (right.dtype, right.shape):
                return f"their types: {left.type} against {right.type}"
            if not all(map(self._same_size, left.type.dims or (), right.type.dims or ())):
                return "the sizes that they share with other inputs"
        if isinstance(x.op, RandomBits) and not self._values:
            return None
        if isinstance(x.op, Constant) and isinstance(y.op, Constant):
            return None if self._same_array(x.op.value, y.op.value) else "their values"
        theirs = attributes_of(y.op)
        for name, value in attributes_of(x.op).items():
            if not self.same(value, theirs[name]):
                if isinstance(value, VariableStorage):
                    return "their variables: in the value, or in being trainable"
                return f"their {name}: {value} against {theirs[name]}"
        return None

    def _same_size(self, x: object, y: object) -> bool:
        return not isinstance(x, Size) or self._paired(x, y)

    def same(self, x: Any, y: Any) -> bool:
        if type(x) is not type(y) and not isinstance(x, np.ndarray | int | np.integer):
            return False
        if isinstance(x, np.ndarray):
            return self._same_array(x, y)
        if isinstance(x, VariableStorage):
            alike = (x.trainable, x.unset is None) == (y.trainable, y.unset is None)
            return alike and self._paired(x, y) and self._same_array(x.value, y.value)
        if isinstance(x, TensorType):
            return (x.dtype, x.shape, not x.items) == (y.dtype, y.shape, not y.items)
        if isinstance(x, functools.partial):
            keywords = [tuple(sorted(function.keywords.items())) for function in (x, y)]
            return x.func == y.func and self.same(*keywords)
        if isinstance(x, dict):
            return x.keys() == y.keys() and all(self.same(x[key], y[key]) for key in x)
        if isinstance(x, tuple):
            return len(x) == len(y) and all(map(self.same, x, y))
        return isinstance(x, Size) or bool(x == y)

    def _same_array(self, x: Array, y: Array) -> bool:
        if x is y or (not self._values and x.dtype.kind in "fcV"):
            return True
        if x.dtype == STRING:
            return np.array_equal(x, y)
        return x.tobytes() == y.tobytes()


def _names(node: Node) -> list[str]:
    return [x.name for x in node.outputs] or [node.name]


def _keys(names: Iterable[str]) -> str:
    return quoted(names) or "none"


def _aliases(graph: Builder) -> set[tuple[str, str]]:
    return {(alias, x.name) for alias, x in graph.ir.names.aliases.items()}
