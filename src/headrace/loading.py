"""`hr.load`: from a model's file to a graph."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from headrace.errors import FormatError, GraphError
from headrace.model import Graph
from headrace.summary import Provenance


def load(
    path: str | os.PathLike[str],
    *,
    signature: str | None = None,
    tags: Iterable[str] | None = None,
    custom: Mapping[str, Callable[..., Any]] | None = None,
) -> Graph:
    """Opens a frozen TensorFlow GraphDef, binary or text, or a TF.js graph model or its folder.

    The format is told from the content. An op that headrace lacks loads as an opaque node, which
    fails only a run that needs it. `custom` supplies ops by name: each function gets the node's
    input tensors, and the attributes that it names as keywords, and gives the output tensors.
    `signature` and `tags` choose among the graphs of a format that holds several.
    """
    from headrace.formats.detection import read_definition
    from headrace.formats.tensorflow.importer import import_graph

    if not isinstance(path, str | os.PathLike):
        raise GraphError(f"hr.load takes the path of a model, not {type(path).__name__}.")
    custom = {} if custom is None else custom
    if not isinstance(custom, Mapping) or not all(map(callable, custom.values())):
        raise GraphError("custom must be a dict from the names of ops to functions.")
    graph = Graph()
    try:
        format, definition = read_definition(Path(path))
        if signature is not None or tags is not None:
            option = "tags" if signature is None else "signature"
            raise FormatError(f"a {format} holds a single graph, so leave out `{option}`.")
        import_graph(graph, definition, custom)
    except FormatError as error:
        raise FormatError(f"Cannot load '{path}': {' '.join(str(error).split())}") from None
    except RecursionError:
        raise FormatError(f"Cannot load '{path}': its control flow nests too deeply.") from None
    graph._provenance = Provenance(format, Counter(node.op for node in definition.all_nodes()))
    return graph
