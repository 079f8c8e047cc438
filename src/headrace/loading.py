"""`hr.load`: from a model's file to a graph."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from headrace._garbage import uncollected
from headrace.errors import FormatError, GraphError, printable
from headrace.formats.common.choice import Choice
from headrace.formats.common.files import OpenFile
from headrace.formats.common.limits import TOO_DEEP, require_shallow
from headrace.ir.names import quoted
from headrace.model import Graph, read_hr


def load(
    path: str | os.PathLike[str] | IO[bytes],
    *,
    signature: str | None = None,
    tags: str | Iterable[str] | None = None,
    custom: Mapping[str, Any] | None = None,
    optimizer_state: bool = True,
) -> Graph:
    """Loads a TensorFlow, TF.js, Keras, SameDiff, ONNX, TFLite or .hr model as a graph.

    The format is detected from the content. A model with an unsupported op still loads, and only
    the runs that need that op fail.

    Args:
        path: The model's file, or a folder, zip or tar archive that contains one model. It can
            also be a binary file object.
        signature: The signature of a SavedModel or a TFLite model, which sets the inputs and
            outputs. The default is the only signature, or else "serving_default". A SavedModel
            without signatures uses its `__call__`.
        tags: The tags of a SavedModel's meta graph. The default is the only meta graph, or else
            "serve".
        custom: Your own implementations of ops, by op name. Each function takes the node's input
            tensors, and any attributes that it names as keyword parameters, and returns the output
            tensors. For a Keras model, the keys are layer classes, layer names, or the global
            names that its Lambda layers use.
        optimizer_state: Whether to load the optimiser's state. Without it, the next fit starts
            with a fresh optimiser.

    Returns:
        The graph, with all its weights in memory.

    Raises:
        FormatError: The file is missing, damaged or not a model.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> list(g.inputs), list(g.outputs)
        (['image:0'], ['scores:0'])
        >>> g.run({"image": np.zeros((2, 8, 8, 1))}, "scores").shape
        (2, 10)
    """
    from headrace.formats.common.custom import checked_custom
    from headrace.formats.common.writing import name_of_file
    from headrace.formats.hr.files import opened_if_ours, read_all
    from headrace.formats.locating import located

    if not isinstance(path, str | os.PathLike) and not hasattr(path, "read"):
        raise GraphError(
            f"hr.load takes the path of a model or a binary file, not {type(path).__name__}."
        )
    custom = checked_custom({} if custom is None else custom)
    choice = Choice.of(signature, tags)
    name = name_of_file(path)
    try:
        source = Path(path) if isinstance(path, str | os.PathLike) else read_all(path)
        with located(source) as found, opened_if_ours(found) as data:
            if data is not None:
                choice.require_none("headrace file")
                graph = _restored(data, name, custom)
            else:
                graph = _imported(found, choice, custom)
        blocks = {node.block for node in graph.ir.nodes}
        require_shallow(max((len(list(block.outward())) - 1 for block in blocks), default=0))
    except FormatError as error:
        raise FormatError(f"Cannot load {name}: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise FormatError(f"Cannot load {name}: {TOO_DEEP}") from None
    except MemoryError:
        raise FormatError(f"Cannot load {name}: it does not fit in memory.") from None
    graph.ir.provenance = dataclasses.replace(graph.ir.provenance, custom=custom)
    if not optimizer_state:
        graph.ir.metadata.setup.state = graph.ir.metadata.setup.state_fault = None
    return graph


@uncollected()
def _restored(
    data: memoryview | OpenFile, name: str, custom: Mapping[str, Callable[..., Any]]
) -> Graph:
    from headrace.formats.hr.functions import MissingFunction

    graph = read_hr(data, custom)
    ops = (node.op for node in graph.nodes)
    if missing := dict.fromkeys(op.foreign_op for op in ops if isinstance(op, MissingFunction)):
        warnings.warn(
            f"The graph in {name} calls NumPy functions, whose code a file does not hold: "
            f"{printable(quoted(missing, len(missing)))}. A run that needs one will fail. "
            "Supply them with hr.load(path, custom={name: hr.numpy_function(function)}).",
            stacklevel=4,
        )
    return graph


@uncollected()
def _imported(
    source: Path | bytes, choice: Choice, custom: Mapping[str, Callable[..., Any]]
) -> Graph:
    from headrace.formats.detection import parse_model

    fill = parse_model(source, choice)
    graph = Graph()
    graph.ir.provenance = fill(graph, custom)
    return graph
