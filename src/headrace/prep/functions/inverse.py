"""Back from a scaler's or a vocabulary's results, such as a model's predictions of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from headrace.edits.copying import copy
from headrace.errors import GraphError
from headrace.functional.array import maths
from headrace.functional.array.manipulation import concat, identity
from headrace.functional.ragged import length_of, picked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT64, INTEGERS, STRING
from headrace.ir.metadata import Mapper
from headrace.model import Graph
from headrace.ops.operands import Operand, as_tensor, is_tensor
from headrace.ops.shape.views import Identity
from headrace.prep.functions.structures import as_type, float_dtype, values_of


def invert(
    result: Tensor, values: Any, *, default: Operand | None = None, name: str | None = None
) -> Any:
    """Converts scaled values or token ids back to the original values.

    If several mappers were applied in a row, all of them are reversed.

    Args:
        result: The output of a scaler or a vocabulary, such as `fitted.outputs["fare"]`.
        values: The values to convert, as an array or as a tensor of the same graph. A per-key
            scaler needs each row's key, so it needs a tensor.
        default: The result for an id outside the vocabulary. It defaults to the empty string, or to
            -1 for integer tokens.
        name: A name for the result's node.

    Returns:
        The original values: an array for an array, and a tensor for a tensor.

    Example:
        >>> def features(row):
        ...     return {"fare": hr.prep.scale_to_z_score(row["fare"])}
        >>> fitted = hr.prep.analyze(features, {"fare": [20.0, 40.0]})
        >>> hr.prep.invert(fitted.outputs["fare"], [0.0, 2.0]).tolist()
        [30.0, 50.0]
    """
    graph = values_of(result).graph
    if not is_tensor(values):
        private = cast(Graph, copy(graph))
        given = private.constant(np.asarray(values))
        return private.run(
            None, invert(private.ir.names.values[result.name], given, default=default)
        )
    steps = list(_mappers(result))
    if not steps:
        raise GraphError(
            f"'{result.name}' is not the result of a scaler or a vocabulary, so it has no inverse."
        )
    for step in steps:
        tokens = step.tokens
        values = _unscaled(step, values) if tokens is None else _token(tokens, values, default)
    return identity(values, name=name)


def _mappers(x: Tensor) -> Iterator[Mapper[Tensor]]:
    """From the last one back."""
    while True:
        if mapper := x.graph.ir.metadata.mappers.get(x):
            yield mapper
            x = mapper.input
        elif type(x.producer.op) is Identity:
            (x,) = x.producer.inputs
        else:
            return


def _token(tokens: Tensor, ids: Tensor, default: Operand | None) -> Tensor:
    ids = as_type(values_of(ids, INTEGERS), INT64)
    tokens = tokens if tokens.dtype == STRING else as_type(tokens, INT64)
    unknown = (b"" if tokens.dtype == STRING else -1) if default is None else default
    padded, size = (
        concat([tokens, as_tensor(ids.graph, unknown, tokens.dtype)[None]]),
        length_of(tokens),
    )
    return picked(padded, maths.where((ids >= 0) & (ids < size), ids, size))


def _unscaled(mapper: Mapper[Tensor], scaled: Tensor) -> Tensor:
    source, _, center, spread, low, width, varies, left, right = mapper
    u = as_type(scaled, FLOAT64)
    if left is not None and right is not None:
        u = u * maths.exp(maths.where(u < 0, left, right) * u * u * 0.5)
    if low is not None and width is not None:
        u = (u - low) / width
    x = u * cast(Tensor, spread) + cast(Tensor, center)
    if varies is not None:
        x = maths.where(varies, x, maths.log(u / (1 - u)))
    return as_type(x, source.dtype) if float_dtype(source) == source.dtype else x
