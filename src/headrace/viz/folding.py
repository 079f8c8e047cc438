"""Sorts a graph's nodes into a tree of groups, none too large to lay out at once."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir.nodes import BACKWARD
from headrace.ops.control.flow import Parameter

MOST_CHILDREN = 160
_FEW_CHILDREN = 40  # beyond these, numbered series such as block_3_* are folded
_DEEPEST_SCOPE = 16
_ORIGIN = re.compile(rf"'(.*)' \((.*)\)({BACKWARD})*", re.DOTALL)
_SERIES = re.compile(r"(.*?\d+[a-z]?)[_.]\D")


class Origin(NamedTuple):
    """The node of a file, or of the forward pass, that some nodes stand for."""

    name: str
    op: str
    backward: bool


class Edge(NamedTuple):
    source: Node
    target: Node
    tensor: Tensor | None
    """None for a control dependency."""


@dataclass(eq=False)
class Item:
    """A box of the page: a node, or a group of items."""

    label: str
    kind: Literal["node", "scope", "loop", "cond", "branch", "part"] = "scope"
    name: str = ""
    origin: Origin | None = None
    """The node of the file, where this item is the whole of one."""
    node: Node | None = None
    children: list[Item] = field(default_factory=list)

    def nodes(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            item = pending.pop()
            pending += item.children
            if item.node:
                yield item.node


def origin_of(node: Node) -> Origin | None:
    match = _ORIGIN.fullmatch(node.origin or "")
    return Origin(match[1], match[2], bool(match[3])) if match else None


def shown_name(node: Node) -> str:
    """An input or a weight goes by its tensor where, as in ONNX, the file names only that."""
    if node.inputs or node.origin or len(node.outputs) != 1:
        return node.name
    name = node.outputs[0].name
    return node.name if name == f"{node.name}:0" else name


class Folding:
    """The tree of a graph's groups. `outside` nodes, such as the inputs, lie in no scope."""

    def __init__(self, nodes: Sequence[Node], edges: Iterable[Edge], outside: Collection[Node]):
        self._members: defaultdict[Block | None, list[Node]] = defaultdict(list)
        self._sources: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            if node not in outside:
                self._members[node.block if node.block.owner else None].append(node)
        for edge in edges:
            self._sources[edge.target].append(edge.source)
        bare = [self._item(node, shown_name(node)) for node in nodes if node in outside]
        self.root = Item("", children=self._bounded([*bare, *self._block(None)]))

    def _block(self, block: Block | None) -> list[Item]:
        """A scope that holds the whole block is left out."""
        paths = {node: _path(node) for node in self._members[block]}
        state = [self._item(x, paths.pop(x)[-1]) for x in list(paths) if type(x.op) is Parameter]
        items = self._scope(list(paths.items()), 0)
        if len(items) == 1 and items[0].kind == "scope":
            items = items[0].children
        return [*state, *items]

    def _scope(self, members: Sequence[tuple[Node, list[str]]], depth: int) -> list[Item]:
        """The items for nodes whose paths start with the same `depth` parts."""
        items, inner = [], defaultdict(list)
        for node, path in members:
            if len(path) == depth:  # it has the name of this scope
                items.append(self._item(node, path[-1]))
            else:
                inner[path[depth]].append((node, path))
        for label, group in inner.items():
            children = self._scope(group, depth + 1)
            name = "/".join(group[0][1][: depth + 1])
            origin = _common_origin([node for node, _ in group], name)
            if len(children) > 1:
                items.append(Item(label, "scope", name, origin, children=self._bounded(children)))
            else:
                (only,) = children
                named = origin is not None or len(group[0][1]) == depth + 1
                only.label = label if named else f"{label}/{only.label}"
                only.origin = origin or only.origin
                items.append(only)
        return items

    def _item(self, node: Node, label: str) -> Item:
        """A node with bodies is a group of them, and then of itself, where their results go."""
        item = Item(label, "node", node.name, node=node)
        if not node.bodies:
            return item
        if node.bodies[0].repeats:
            children = self._bounded([*self._block(node.bodies[0]), item])
            return Item(label, "loop", node.name, children=children)
        boolean = node.inputs[0].dtype.kind == "b"
        names = ["if true", "if false"] if boolean else map("case {}".format, itertools.count())
        branches = [
            Item(name, "branch", f"{node.name}, {name}", children=self._bounded(children))
            for name, body in zip(names, node.bodies, strict=False)
            if (children := self._block(body))
        ]
        return Item(label, "cond", node.name, children=self._bounded([*branches, item]))

    def _bounded(self, items: list[Item]) -> list[Item]:
        items = sorted(items, key=lambda item: max(node.position for node in item.nodes()))
        if len(items) > _FEW_CHILDREN:
            items = _in_series(items)
        while len(items) > MOST_CHILDREN:
            items = self._in_parts(items)
        return items

    def _in_parts(self, items: list[Item]) -> list[Item]:
        """Runs of about equal length, each ending where the fewest edges cross."""
        places = {node: place for place, item in enumerate(items) for node in item.nodes()}
        changes = [0] * (len(items) + 1)
        for node, place in places.items():
            for source in self._sources[node]:
                first, last = sorted((places.get(source, place), place))
                changes[first + 1] += 1
                changes[last + 1] -= 1
        crossing = list(itertools.accumulate(changes))
        size = min(max(math.isqrt(len(items)), _FEW_CHILDREN), MOST_CHILDREN * 2 // 3)
        cuts = [0]
        while len(items) - cuts[-1] > size * 3 // 2:
            aim = cuts[-1] + size
            window = range(aim - size // 4, aim + size // 4)
            cuts.append(min((crossing[cut], abs(cut - aim), cut) for cut in window)[-1])
        return [_part(items[a:b]) for a, b in itertools.pairwise([*cuts, len(items)])]


def _path(node: Node) -> list[str]:
    """A gradient's nodes get the scopes of the forward node."""
    name, origin = shown_name(node), origin_of(node)
    if origin and origin.backward:
        scope, _, own = name.rpartition("/")
        name = f"{scope}/{origin.name}/{own}"
    scoped, joined, rest = name, "", ""
    if origin and ";" in origin.name and name.startswith(origin.name):
        # TFLite joins the names of fused ops with semicolons, and only the first gives scopes.
        start = name.index(";")
        scoped, joined, rest = name[:start], origin.name[start:], name[len(origin.name) :]
    *scopes, last = scoped.split("/", _DEEPEST_SCOPE)
    tail, *inner = rest.split("/", _DEEPEST_SCOPE)
    return [part for part in (*scopes, last + joined + tail, *inner) if part] or [name]


def _common_origin(nodes: Sequence[Node], scope: str) -> Origin | None:
    origin = origin_of(nodes[-1])
    if origin is None or origin.backward or origin.name.strip("/") != scope:
        return None
    return origin if all(node.origin == nodes[-1].origin for node in nodes) else None


def _in_series(items: list[Item]) -> list[Item]:
    """Only neighbours are joined, so that no path leaves a series and comes back."""

    def stem(item: Item) -> str | None:
        match = _SERIES.match(item.label.partition("/")[0])
        return match[1] if match else None

    folded = []
    for name, run in itertools.groupby(items, stem):
        members = list(run)
        if name and 3 <= len(members) <= min(MOST_CHILDREN, len(items) // 2):
            members = [Item(f"{name}…", "part", f"{name}…", children=members)]
        folded += members
    return folded


def _part(items: list[Item]) -> Item:
    label = f"{items[0].label.partition(' … ')[0]} … {items[-1].label.rpartition(' … ')[2]}"
    return Item(label, "part", label, children=items)
