"""Chooses sources by name, pattern or scope, and tells weights from other constants."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Sequence

from headrace.errors import GraphError
from headrace.graph.dtypes import kind_of
from headrace.graph.traversal import reachable
from headrace.ops.builder import Builder, Key, listed
from headrace.ops.control_ops import Parameter
from headrace.ops.creation import ShapeOf
from headrace.ops.foreign import Opaque
from headrace.ops.gathering import Gather, GatherNd
from headrace.ops.moves import Move
from headrace.ops.products import MatMul
from headrace.ops.random_ops import RandomBits
from headrace.ops.sources import Constant, Placeholder, Variable
from headrace.ops.tensor import Node, Tensor
from headrace.ops.views import Default, Identity
from headrace.ops.windows import Conv, DepthwiseConv

Selection = Key | Iterable[Key] | None

# A moving average in training mode is scaled and added like a bias, so its use does not tell.
_STATISTICS = re.compile(r"(moving|running)_(mean|var)")


def selected(
    graph: Builder, selection: Selection, candidates: Sequence[Tensor], what: str
) -> list[Tensor]:
    """Patterns and scopes choose among the candidates. An exact name may be any source's."""
    if selection is None:
        return list(candidates)
    chosen: list[Tensor] = []
    names = {x: _names_of(x) for x in candidates}
    for key in listed(selection):
        if not isinstance(key, str):
            chosen.append(_source_behind(graph[key]))
            continue
        exact = graph._lookup(key)
        if exact is not None and _is_held(_origin(exact)):
            chosen.append(_origin(exact))
            continue
        matches = [x for x in candidates if any(_matches(name, key) for name in names[x])]
        if not matches and exact is None:
            raise GraphError(
                f"No {what} has the name, the scope or the pattern '{key}'. "
                "A pattern must match the whole name, as '*/kernel*' does."
            )
        chosen += matches or [_source_behind(graph[key])]
    return list(dict.fromkeys(chosen))


def _matches(name: str, key: str) -> bool:
    return name.startswith(key.rstrip("/") + "/") or fnmatch.fnmatchcase(name, key)


def _is_held(x: Tensor) -> bool:
    return isinstance(x.producer.op, Constant | Variable)


def _origin(x: Tensor) -> Tensor:
    while type(x.producer.op) is Identity:
        (x,) = x.producer.inputs
    return x


def _source_behind(x: Tensor) -> Tensor:
    if not _is_held(_origin(x)):
        raise GraphError(
            f"'{x.name}' is no constant or variable, but comes from {x.producer.kind}."
        )
    return _origin(x)


def _names_of(source: Tensor) -> list[str]:
    """A frozen file may call a weight `unknown_3`, and name its layer only where it is read."""

    def copies(node: Node) -> Iterable[Node]:
        return (reader for reader in node.outputs[0].readers if type(reader.op) is Identity)

    found = reachable([source.producer], copies)
    return [name for node in found for name in (node.name, node.outputs[0].name)]


def weights(graph: Builder) -> list[Tensor]:
    """The float constants, other than scalars, that act as kernels, tables, scales or offsets.

    Such a constant meets data in a product, a look-up or a sum, perhaps after some steps. A mean
    is subtracted and a variance goes through a root, which is how statistics are left out.
    """
    data = data_nodes(graph)

    def is_data(x: Tensor) -> bool:
        return x.producer in data

    def leading_to(node: Node) -> list[Node]:
        return [x.producer for x in _linear_operands(node) if not is_data(x)]

    meetings = [node for node in data if _applies_weights(node)]
    used = reachable(meetings, leading_to)
    constants = (node.outputs[0] for node in used if isinstance(node.op, Constant))
    return [
        x
        for x in constants
        if kind_of(x.dtype) == "f" and x.ndim and not any(map(_STATISTICS.search, _names_of(x)))
    ]


def data_nodes(graph: Builder) -> set[Node]:
    """Those whose results can depend on the values that are fed or drawn."""
    data: set[Node] = set()
    for node in graph._nodes:
        fed = isinstance(node.op, Placeholder | Default | Parameter | Opaque | RandomBits)
        derived = any(x.producer in data for x in node.inputs) and not isinstance(node.op, ShapeOf)
        if fed or derived or node.bodies:
            data.add(node)
    return data


def _applies_weights(node: Node) -> bool:
    return isinstance(node.op, MatMul | Conv | DepthwiseConv | Gather | GatherNd) or node.kind in (
        "add",
        "divide",
        "multiply",
        "subtract",
    )


def _linear_operands(node: Node) -> tuple[Tensor, ...]:
    """The inputs through which a weight stays one."""
    if node.kind in ("subtract", "divide"):
        return node.inputs[:1]
    passing = isinstance(node.op, Move) or node.kind in (
        "astype",
        "carry",
        "negative",
        "split",
        "unstack",
    )
    return node.inputs if passing or _applies_weights(node) else ()
