"""Chooses a meta graph and a signature, and gives the signature's tensors their keys."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace.errors import FormatError
from headrace.formats.dataflow.definitions import Ref
from headrace.ir.names import quoted

_DEFAULT_TAGS = frozenset({"serve"})
DEFAULT_SIGNATURE = "serving_default"
_RESERVED = "__saved_model_"  # such keys name the ops that initialise and train


def chosen_graph(graphs: Sequence[Any], tags: frozenset[str] | None) -> Any:
    if tags is None and len(graphs) == 1:
        return graphs[0]
    wanted = _DEFAULT_TAGS if tags is None else tags
    for graph in graphs:
        if set(graph.meta_info_def.tags) == wanted:
            return graph
    offered = " or ".join(_listed(graph.meta_info_def.tags) for graph in graphs)
    raise FormatError(f"no graph has the tags {_listed(wanted)}. Choose `tags` as {offered}.")


def _listed(tags: Iterable[str]) -> str:
    return str(sorted(tags))


def signature_names(graph: Any) -> list[str]:
    return sorted(key for key in graph.signature_def if not key.startswith(_RESERVED))


def chosen_signature(graph: Any, name: str | None) -> Any | None:
    """None where the graph has none, and none was asked for."""
    names = signature_names(graph)
    if name is None and len(names) <= 1:
        return graph.signature_def[names[0]] if names else None
    wanted = DEFAULT_SIGNATURE if name is None else name
    if wanted in names:
        return graph.signature_def[wanted]
    if not names:
        raise FormatError("it has no signatures, so leave out `signature`.")
    problem = "several signatures and no default" if name is None else f"no signature '{name}'"
    raise FormatError(f"it has {problem}. Choose `signature` from {quoted(names, len(names))}.")


def ports(side: Mapping[str, Any]) -> dict[str, Ref]:
    """By name, since a file keeps no order. A sparse or ragged value gives a key for each part."""
    return {
        key + suffix: Ref.parse(name)
        for key in sorted(side)
        for suffix, name in _parts(side[key]).items()
    }


def _parts(info: Any) -> dict[str, str]:
    if info.HasField("coo_sparse"):
        parts = ("indices", "values", "dense_shape")
        return {f"/{part}": getattr(info.coo_sparse, f"{part}_tensor_name") for part in parts}
    if not info.HasField("composite_tensor"):
        return {"": info.name}
    names = [component.name for component in info.composite_tensor.components]
    labels = part_labels(info.composite_tensor.type_spec.type_spec_class_name, len(names))
    return {f"/{label}": name for label, name in zip(labels, names, strict=False)}


def part_labels(kind: str, count: int) -> list[str]:
    if kind == "SparseTensorSpec":
        return ["indices", "values", "dense_shape"]
    if kind == "RaggedTensorSpec":
        return ["values", "row_splits", *(f"row_splits_{i}" for i in range(1, count - 1))]
    return list(map(str, range(count)))
