"""`hr.predict`: a graph's outputs for all rows of the data."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, overload

import numpy as np

from headrace.data.source import Batch, Kept, kept_names
from headrace.errors import GraphError, ShapeError
from headrace.functional.builder import Key
from headrace.functional.ragged import Ragged, Sparse, structures_in
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, Array
from headrace.model import Graph
from headrace.runtime.listeners import Listener, describe
from headrace.train.hooks import Hooks
from headrace.train.inference.distributed import loop_on
from headrace.train.inference.loop import InferenceLoop
from headrace.train.inference.outputs import model_outputs
from headrace.train.inputs.keras_options import knowing_keras
from headrace.train.inputs.ragged import source_for

Steps = Generator[tuple[Batch, list[Any]], None, None]
Feature: TypeAlias = Tensor | Ragged | Sparse
Fetch: TypeAlias = Key | Ragged | Sparse


class PredictOptions(TypedDict, total=False):
    """The options of `predict` that leave the form of its result alone."""

    batch_size: int | None
    columns: Mapping[str, Key] | None
    listeners: Iterable[Listener]
    progress: bool
    backend: str
    threads: int | None
    engine: Any


@overload
def predict(
    graph: Graph,
    data: Any,
    fetches: None = None,
    *,
    by_batch: Literal[False] = False,
    **options: Unpack[PredictOptions],
) -> dict[str, Any]: ...
@overload
def predict(
    graph: Graph,
    data: Any,
    fetches: Key,
    *,
    by_batch: Literal[False] = False,
    **options: Unpack[PredictOptions],
) -> Array: ...
@overload
def predict(
    graph: Graph,
    data: Any,
    fetches: list[str] | list[Tensor] | list[Key],
    *,
    by_batch: Literal[False] = False,
    **options: Unpack[PredictOptions],
) -> list[Array]: ...
@overload
def predict(
    graph: Graph,
    data: Any,
    fetches: Fetch | Iterable[Fetch] | None = None,
    *,
    keep: str | Iterable[str],
    by_batch: Literal[False] = False,
    **options: Unpack[PredictOptions],
) -> dict[str, Any]: ...
@overload
def predict(
    graph: Graph,
    data: Any,
    fetches: None = None,
    *,
    by_batch: Literal[True],
    **options: Unpack[PredictOptions],
) -> Iterator[dict[str, Any]]: ...
@overload
def predict(
    graph: Graph,
    data: Any,
    fetches: Key,
    *,
    by_batch: Literal[True],
    **options: Unpack[PredictOptions],
) -> Iterator[Array]: ...
@overload
def predict(
    graph: Graph,
    data: Any,
    fetches: list[str] | list[Tensor] | list[Key],
    *,
    by_batch: Literal[True],
    **options: Unpack[PredictOptions],
) -> Iterator[list[Array]]: ...
@overload
def predict(
    graph: Graph,
    data: Any,
    fetches: Fetch | Iterable[Fetch] | None = None,
    *,
    keep: str | Iterable[str],
    by_batch: Literal[True],
    **options: Unpack[PredictOptions],
) -> Iterator[dict[str, Any]]: ...
@overload
def predict(
    graph: Graph,
    data: Any,
    fetches: Fetch | Iterable[Fetch] | None = None,
    *,
    keep: str | Iterable[str] = (),
    by_batch: bool = False,
    **options: Unpack[PredictOptions],
) -> Any: ...
@knowing_keras
def predict(
    graph: Graph,
    data: Any,
    fetches: Fetch | Iterable[Fetch] | None = None,
    *,
    keep: str | Iterable[str] = (),
    batch_size: int | None = None,
    by_batch: bool = False,
    columns: Mapping[str, Key] | None = None,
    listeners: Iterable[Listener] = (),
    progress: bool = False,
    backend: str = "native",
    threads: int | None = None,
    engine: Any = None,
) -> Any:
    """Runs the graph on every row of the data, in batches, and returns the outputs in order.

    Args:
        graph: The graph to run.
        data: A dict of arrays, a data frame, a path to a table, a source from `hr.data`, or an
            iterable of batches.
        fetches: A tensor or its name, or a list of them. The default is the graph's outputs, not
            counting losses.
        keep: Columns of the data, such as an id, to copy unchanged into the result.
        batch_size: The number of rows in a batch. By default it is the size that the inputs
            declare, or else it is chosen for speed.
        by_batch: Whether to return an iterator over the batches' results. Only one batch is then in
            memory at a time, and the shapes may differ between batches.
        columns: A `{column: tensor}` dict, for columns that are not named after the input that they
            feed.
        listeners: Listeners to call at the start, after each batch and at the end.
        progress: Whether to show a progress bar on standard error.
        backend: "native" or "numpy", as for `Graph.run`.
        threads: The number of threads, as for `Graph.run`.
        engine: A `dask.distributed.Client`. The data's files and row groups are divided among its
            workers.

    Returns:
        An array for a single fetch, a list for a list of fetches, or a dict of the outputs. With
        `keep`, it is always a dict of the kept columns and the fetches.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> hr.predict(g, {"image": np.zeros((100, 8, 8, 1))}, "scores").shape
        (100, 10)
    """
    structures = structures_in(graph.outputs)
    features, form = _wanted(graph, fetches, structures)
    tensors = [x for _, feature in features for x in _parts(feature).values()]
    source, hooks = source_for(graph, data), Hooks(graph, listeners, "predict")
    kept = list(map(source.kept, kept_names(keep, dict(features), "fetches")))
    title = "predict" if progress else ""
    inference = loop_on(engine, graph, source, hooks, columns, batch_size, backend, threads, title)
    steps = inference.run(tensors, kept, None if by_batch else tensors)

    def formed(arrays: list[Any]) -> Any:
        rest = iter(arrays)
        named = [(column.name, next(rest)) for column in kept]
        for name, x in features:
            parts = [next(rest) for _ in _parts(x)]
            named.append((name, parts[0] if isinstance(x, Tensor) else type(x)(*parts)))
        return dict(named) if kept else form(named)

    if by_batch:
        return _each(inference, steps, kept, formed)
    layouts = (x for x in (*structures.values(), *dict(features).values()) if isinstance(x, tuple))
    parts = {x: part for layout in layouts for part, x in _parts(layout).items()}
    return formed(_joined(inference, steps, kept, tensors, parts))


def _wanted(
    graph: Graph, fetches: Fetch | Iterable[Fetch] | None, structures: Mapping[str, Feature]
) -> tuple[list[tuple[str, Feature]], Callable[[list[tuple[str, Any]]], Any]]:
    """Each fetch with its name, and what gives such pairs the form in which they were asked for."""

    def found(key: Fetch) -> tuple[str, Feature]:
        if isinstance(key, Ragged | Sparse):
            return graph[key.values].name, type(key)(*(graph[x] for x in key))
        if isinstance(key, str):
            return key, structures[key] if key in structures else graph.ir.find(
                key, graph.ir.outputs
            )
        x = graph.ir.find(key, graph.ir.outputs)
        return next((name for name, y in graph.outputs.items() if y is x), x.name), x

    if fetches is None:
        return list(model_outputs(graph).items()), dict
    if isinstance(fetches, str | Tensor | Ragged | Sparse):
        return [found(fetches)], lambda named: named[0][1]
    if isinstance(fetches, Mapping) or not isinstance(fetches, Iterable):
        raise GraphError("Fetches are one tensor or name, or a list of them.")
    return list(map(found, fetches)), lambda named: [value for _, value in named]


def _parts(feature: Feature) -> dict[str, Tensor]:
    return {"": feature} if isinstance(feature, Tensor) else feature._asdict()


def _each(
    inference: InferenceLoop, steps: Steps, kept: list[Kept], formed: Callable[[list[Any]], Any]
) -> Generator[Any, None, None]:
    with contextlib.closing(steps):
        for batch, values in steps:
            yield formed([*_cells(inference, batch, kept), *values])
    inference.end()


def _cells(inference: InferenceLoop, batch: Batch, kept: list[Kept]) -> list[Array]:
    """Copies, since results belong to the caller. A scalar goes with each row."""
    arrays = (np.array(batch[column]) for column in kept)
    return [x if x.ndim else np.repeat(x, inference.in_hand) for x in arrays]


def _joined(
    inference: InferenceLoop,
    steps: Steps,
    kept: list[Kept],
    tensors: list[Tensor],
    parts: Mapping[Tensor, str],
) -> list[Array]:
    """`parts` tells which part of a ragged or a sparse result a tensor is."""
    cells: list[list[Array]] = [[] for _ in kept]
    pieces: list[list[Array]] = [[] for _ in tensors]
    with contextlib.closing(steps):
        for batch, values in steps:
            for value, earlier in zip(_cells(inference, batch, kept), cells, strict=True):
                earlier.append(value)
            for tensor, value, earlier in zip(tensors, values, pieces, strict=True):
                _add(inference, tensor, parts.get(tensor), value, earlier)
    inference.end()
    dtypes = [*[STRING] * len(kept), *(x.dtype for x in tensors)]
    return [
        np.concatenate(arrays) if arrays else np.empty(0, dtype)
        for dtype, arrays in zip(dtypes, cells + pieces, strict=True)
    ]


def _add(
    inference: InferenceLoop, tensor: Tensor, part: str | None, value: Any, earlier: list[Array]
) -> None:
    """Adds a batch's value to the pieces of a result, with its rows numbered after theirs."""
    shape, rows = value.shape if isinstance(value, np.ndarray) else (), inference.in_hand
    if part in ("values", "indices", "dense_shape") and shape:
        rows = shape[0]
    wanted = (rows + (part == "row_splits"), *(earlier[0].shape if earlier else shape)[1:])
    if shape != wanted or (part == "dense_shape" and value[0] != inference.in_hand):
        before = f", after {describe(earlier[0])}" if earlier else ""
        raise ShapeError(
            f"{inference.place()}: '{tensor.name}' is {describe(value)}{before}, "
            "which cannot be joined row by row. Give by_batch=True."
        )
    if earlier and part == "row_splits":
        value = value[1:] + earlier[-1][-1]
    elif earlier and part == "indices":
        value = value.copy()
        value[:, 0] += inference.rows
    elif earlier and part == "dense_shape":
        value = np.maximum(earlier.pop(), value)
        value[0] = inference.rows + inference.in_hand
    earlier.append(value)
