"""The names of a graph's nodes and tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Generic

from headrace.errors import GraphError, quoted as quoted
from headrace.ir.nodes import Node, V


class Names(Generic[V]):
    """Nodes and tensors share one space of names. Names are opaque: nothing parses them."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node[V]] = {}
        self.values: dict[str, V] = {}
        self.aliases: dict[str, V] = {}
        self.reserved: set[str] = set()  # names that a file will use, and generated ones avoid
        self.prefix = ""
        self._suffixes: dict[str, int] = {}

    @contextmanager
    def under(self, prefix: str) -> Iterator[None]:
        outer, self.prefix = self.prefix, prefix
        try:
            yield
        finally:
            self.prefix = outer

    def given(self, name: str) -> str:
        """The full form of a name that the user chose."""
        if not isinstance(name, str) or not name:
            raise GraphError(f"A name must be a string that is not empty, not {name!r}.")
        return self.require_free(self.prefix + name)

    def require_free(self, name: str) -> str:
        if name in self.nodes or name in self.values:
            raise GraphError(f"The name '{name}' is taken. Choose another, or open a new scope.")
        return name

    def is_free(self, name: str) -> bool:
        return not (name in self.nodes or name in self.values or name in self.reserved)

    def generated(self, stem: str) -> str:
        stem = name = self.prefix + stem
        while not self.is_free(name):
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{self._suffixes[stem]}"
        return name

    def enter(self, node: Node[V]) -> None:
        for value in node.outputs:
            self.require_free(value.name)
        self.nodes[node.name] = node
        for value in node.outputs:
            self.values[value.name] = value

    def leave(self, node: Node[V]) -> None:
        del self.nodes[node.name]
        for value in node.outputs:
            del self.values[value.name]

    def rename_node(self, node: Node[V], name: str) -> None:
        self.nodes[self.require_free(name)] = self.nodes.pop(node.name)
        node.name = name

    def rename_value(self, value: V, name: str) -> None:
        self.values[self.require_free(name)] = self.values.pop(value.name)
        value.name = name

    def rename_values(self, names: Mapping[V, str]) -> None:
        """All at once. Whatever has one of the names gives it up, except the tensor's own node."""
        wanted = set(names.values())
        displaced = [x for name, x in self.values.items() if name in wanted and x not in names]
        for value in (*names, *displaced):
            del self.values[value.name]
        for value, name in names.items():
            self.values[name], value.name = value, name
        for value in displaced:
            value.name = self.generated(value.name)
            self.values[value.name] = value
        for value, name in names.items():
            if (node := self.nodes.get(name, value.producer)) is not value.producer:
                self.rename_node(node, self.generated(name))
