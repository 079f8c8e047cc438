"""`hr.predict`: a graph's outputs for all rows of the data."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

import numpy as np

from headrace.data.source import Batch
from headrace.errors import GraphError, ShapeError
from headrace.functional.builder import Key
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.model import Graph
from headrace.runtime.listeners import Listener, describe
from headrace.train.hooks import Hooks
from headrace.train.inference.distributed import DistributedLoop
from headrace.train.inference.loop import InferenceLoop
from headrace.train.inference.outputs import model_outputs
from headrace.train.inputs.ragged import source_for

Steps = Generator[tuple[Batch, list[Any]], None, None]


def predict(
    graph: Graph,
    data: Any,
    fetches: Key | Iterable[Key] | None = None,
    *,
    batch_size: int | None = None,
    by_batch: bool = False,
    columns: Mapping[str, Key] | None = None,
    listeners: Iterable[Listener] = (),
    backend: str = "native",
    threads: int | None = None,
    engine: Any = None,
) -> Any:
    """The fetches for every row, in the data's order, and in the form that `g.run` gives.

    With `by_batch` the result is an iterator over each batch's. That holds only one in memory, and
    their shapes may differ. Batches have 32 rows, unless the model's inputs declare a number.
    `engine` is a `dask.distributed.Client`, whose workers then share the files and row groups.
    """
    tensors, formed = _wanted(graph, fetches)
    hooks = Hooks(graph, listeners, "predict")
    settings = graph, source_for(graph, data), hooks, columns, batch_size, backend, threads
    inference = (
        InferenceLoop(*settings) if engine is None else DistributedLoop(*settings, client=engine)
    )
    steps = inference.run(tensors)
    return (
        _each(inference, steps, formed) if by_batch else formed(_joined(inference, steps, tensors))
    )


def _wanted(
    graph: Graph, fetches: Key | Iterable[Key] | None
) -> tuple[list[Tensor], Callable[[list[Any]], Any]]:
    """The tensors, and what gives their values the form in which they were asked for."""
    if fetches is None:
        outputs = model_outputs(graph)
        return list(outputs.values()), lambda values: dict(zip(outputs, values, strict=True))
    if isinstance(fetches, str | Tensor):
        return [graph.ir.find(fetches, graph.ir.outputs)], lambda values: values[0]
    if isinstance(fetches, Mapping) or not isinstance(fetches, Iterable):
        raise GraphError("Fetches are one tensor or name, or a list of them.")
    return [graph.ir.find(key, graph.ir.outputs) for key in fetches], list


def _each(
    inference: InferenceLoop, steps: Steps, formed: Callable[[list[Any]], Any]
) -> Generator[Any, None, None]:
    with contextlib.closing(steps):
        for _, values in steps:
            yield formed(values)
    inference.end()


def _joined(inference: InferenceLoop, steps: Steps, tensors: list[Tensor]) -> list[Array]:
    pieces: list[list[Array]] = [[] for _ in tensors]
    with contextlib.closing(steps):
        for _, values in steps:
            for tensor, value, earlier in zip(tensors, values, pieces, strict=True):
                shape = value.shape if isinstance(value, np.ndarray) else ()
                if shape != (inference.in_hand, *(earlier[0].shape if earlier else shape)[1:]):
                    before = f", after {describe(earlier[0])}" if earlier else ""
                    raise ShapeError(
                        f"{inference.place()}: '{tensor.name}' is {describe(value)}{before}, "
                        "which cannot be joined row by row. Give by_batch=True."
                    )
                earlier.append(value)
    inference.end()
    return [
        np.concatenate(arrays) if arrays else np.empty(0, tensor.dtype)
        for tensor, arrays in zip(tensors, pieces, strict=True)
    ]
