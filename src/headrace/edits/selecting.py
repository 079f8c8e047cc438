"""Chooses sources by name, pattern or scope."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Sequence

from headrace.errors import GraphError
from headrace.functional.builder import Builder, Key, listed
from headrace.functional.tensor import Node, Tensor
from headrace.ir.traversal import reachable
from headrace.ops.shape.views import Identity, behind_identities
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Variable

Selection = Key | Iterable[Key] | None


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
        exact = graph.ir.lookup(key)
        if exact is not None and _is_held(behind_identities(exact)):
            chosen.append(behind_identities(exact))
            continue
        found = [x for x in candidates if any(matches(name, key) for name in names[x])]
        if not found and exact is None:
            raise GraphError(
                f"No {what} has the name, the scope or the pattern '{key}'. "
                "A pattern must match the whole name, as '*/kernel*' does."
            )
        chosen += found or [_source_behind(graph[key])]
    return list(dict.fromkeys(chosen))


def matches(name: str, key: str) -> bool:
    return name.startswith(key.rstrip("/") + "/") or fnmatch.fnmatchcase(name, key)


def _is_held(x: Tensor) -> bool:
    return isinstance(x.producer.op, Constant | Variable)


def _source_behind(x: Tensor) -> Tensor:
    if not _is_held(behind_identities(x)):
        raise GraphError(
            f"'{x.name}' is not a constant or a variable. It comes from {x.producer.kind}."
        )
    return behind_identities(x)


def _names_of(source: Tensor) -> list[str]:
    """A frozen file may call a weight `unknown_3`, and name its layer only where it is read."""

    def copies(node: Node) -> Iterable[Node]:
        return (reader for reader in node.outputs[0].readers if type(reader.op) is Identity)

    found = reachable([source.producer], copies)
    return [name for node in found for name in (node.name, node.outputs[0].name)]
