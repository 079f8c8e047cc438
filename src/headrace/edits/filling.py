"""`hr.edit.load_weights`: fills a graph from a file that holds only weights."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from headrace.edits.matching import Matcher, weights_of
from headrace.edits.transaction import editing
from headrace.errors import FormatError, GraphError, ShapeError, printable
from headrace.functional.builder import Builder, Key, held
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ir.names import quoted
from headrace.ir.types import format_dims
from headrace.ops.sources import Constant
from headrace.ops.state.variables import storage_of


class WeightReport(NamedTuple):
    """The result of `load_weights`.

    Attributes:
        loaded: A dict that maps each tensor that was set to the weight's name in the file.
        missing: The variables that got no value.
        unused: The file's weights that were not used.
    """

    loaded: dict[str, str]
    missing: list[str]
    unused: list[str]


def load_weights(
    graph: Builder,
    /,
    path: str | os.PathLike[str],
    mapping: Mapping[str, Key | None] | None = None,
) -> WeightReport:
    """Sets a graph's weights from a file, matching them by name.

    It warns about variables that get no value. If nothing matches, a name is ambiguous or a shape
    differs, it raises an error and leaves the graph unchanged.

    Args:
        graph: The graph to change, in place.
        path: A `.npz`, safetensors, `.h5` or `.keras` file, a TensorFlow checkpoint, or a TF.js
            model or manifest.
        mapping: A dict from names in the file to names in the graph, for single weights or whole
            scopes. Map a name to None to skip it.

    Returns:
        A report. Its `loaded` maps each tensor that was set to its name in the file, `missing`
        lists the variables that got no value, and `unused` lists the rest of the file.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> y = hr.layers.dense(g.placeholder("x", "float32", [None, 4]), 2, name="head")
        >>> np.savez("weights.npz", **{"fc/kernel": np.ones((4, 2)), "fc/bias": np.ones(2)})
        >>> hr.edit.load_weights(g, "weights.npz", {"fc": "head"}).loaded
        {'head/kernel': 'fc/kernel', 'head/bias': 'fc/bias'}
    """
    from headrace.formats.weights_alone.files import read_weights

    mapping = {} if mapping is None else mapping
    if not isinstance(mapping, Mapping) or not all(
        isinstance(key, str) and isinstance(x, str | Tensor | None) for key, x in mapping.items()
    ):
        raise GraphError("mapping must be a dict from names in the file to names in the graph.")
    if not isinstance(path, str | os.PathLike):
        raise GraphError(f"load_weights takes the path of a file, not {type(path).__name__}.")
    try:
        weights = read_weights(Path(path), functools.partial(_layers_of, graph))
    except FormatError as error:
        raise FormatError(f"Cannot load weights from '{path}': {error}") from None
    except MemoryError:
        raise FormatError(f"Cannot load weights from '{path}': they exceed the memory.") from None
    matcher = Matcher(graph, weights)
    matcher.follow(mapping)
    matcher.match_names()
    report = WeightReport(
        {x.name: weights[matcher.pairs[x]].name for x in graph.tensors if x in matcher.pairs},
        [x.name for x in weights_of(graph) if x not in matcher.pairs],
        [x.name for index, x in enumerate(weights) if index not in matcher.settled],
    )
    if not report.loaded:
        raise GraphError(
            f"No weight in '{path}' matches. It has {quoted(report.unused) or 'none'}, and the "
            f"graph {quoted(report.missing) or 'no variables'}. Pair them, or their scopes, with "
            "mapping={name in the file: name in the graph}."
        )
    arrays = _in_graph_layout({x: weights[index].array for x, index in matcher.pairs.items()})
    _require_shapes(arrays, report.loaded)
    values = {x: held(array, x.dtype, x.name) for x, array in arrays.items()}
    if report.missing:  # before the change, as a warning may be set to be an error
        spare = f" No variable took {quoted(report.unused)}." if report.unused else ""
        warnings.warn(
            printable(f"'{path}' has no weights for {quoted(report.missing)}.{spare}"), stacklevel=2
        )
    _store(graph, values)
    return report


def _layers_of(graph: Builder, kind: str) -> list[str]:
    """By the classes that a loaded model states, or by the names that `hr.layers` generates."""
    if rows := graph.ir.provenance.layers:
        plain = kind.replace("_", "")
        return [row.name for row in rows if row.parameters and row.kind.lower() == plain]
    stems = (kind, re.sub(r"\dd", "", kind))
    scopes = dict.fromkeys(x.name.partition("/")[0] for x in weights_of(graph))
    return [name for name in scopes if re.sub(r"_[0-9]+$", "", name) in stems]


def _in_graph_layout(arrays: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
    from headrace.formats.common.cudnn import converted

    relaid = converted({x.name: (x.shape, array) for x, array in arrays.items()})
    return {x: relaid[x.name].value if x.name in relaid else array for x, array in arrays.items()}


def _require_shapes(arrays: Mapping[Tensor, Array], names: Mapping[str, str]) -> None:
    misfits = [(x, array) for x, array in arrays.items() if array.shape != x.shape]
    if misfits:
        listed = "; ".join(
            f"'{x.name}' is {x.type}, but '{names[x.name]}' has {format_dims(array.shape)}"
            for x, array in misfits[:3]
        )
        more = f"; and {len(misfits) - 3} more" if len(misfits) > 3 else ""
        raise ShapeError(
            f"Weights do not fit: {listed}{more}. To leave one out, "
            f"give mapping={{'{names[misfits[0][0].name]}': None}}."
        )


def _store(graph: Builder, values: Mapping[Tensor, Array]) -> None:
    """Constants go first, as only their edit can still be refused."""
    constants = {x for x in values if isinstance(x.producer.op, Constant)}
    if constants:
        with editing(graph):
            for x in constants:
                x.producer.op = Constant(values[x])
    for x in values.keys() - constants:
        storage_of(x).replace(values[x])
