"""What lets one function serve dense, ragged and sparse features."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from headrace.errors import GraphError, ShapeError
from headrace.functional.array import creation
from headrace.functional.array.manipulation import broadcast_to, identity, reshape
from headrace.functional.ragged import Ragged, Sparse, picked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOATS, INT64, DType, as_dtype, describe_kinds, kind_of
from headrace.ir.metadata import Mapper
from headrace.ops.columns import Column
from headrace.ops.operands import is_tensor, rank_of

Feature: TypeAlias = Tensor | Ragged | Sparse
F = TypeVar("F", Tensor, Ragged, Sparse)

KEYS = "biuO"


def values_of(x: Feature, kinds: str | None = None) -> Tensor:
    """The tensor that holds a feature's elements, which must be of these kinds."""
    values = x.values if isinstance(x, Ragged | Sparse) else x
    if not is_tensor(values):
        raise GraphError(f"Expected a tensor, a Ragged or a Sparse, not {type(x).__name__}.")
    if kinds and kind_of(values.dtype) not in kinds:
        raise ShapeError(
            f"'{values.name}' is {values.type}, but {describe_kinds(kinds)} values are needed. "
            + _remedy(values, kinds)
        )
    return values


def _remedy(x: Tensor, kinds: str) -> str:
    if not isinstance(op := x.producer.op, Column) or op.layout != "dense":
        return "Convert it with hr.astype or hr.strings."
    type = "float64" if "f" in kinds else "int64" if "i" in kinds else "string"
    dates = ", or as 'timestamp' for dates" * (type == "float64" and op.cell == "string")
    return (
        f"Convert it, or read its column as those, as in hr.data.table(..., "
        f"types={{'{op.column}': '{type}'}}){dates}. A cell that does not fit is then named."
    )


def with_values(x: F, values: Tensor) -> F:
    return x._replace(values=values) if isinstance(x, Ragged | Sparse) else values


def flat(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else reshape(x, [-1])


def beside(x: Feature, other: Feature, kinds: str) -> Tensor:
    """Keys or weights in the shape of x's values. They are given for each row or each value."""
    values, given = values_of(x), values_of(other, kinds)
    if is_tensor(other) and isinstance(x, Ragged | Sparse):
        given = picked(flat(given), x.row_ids() if isinstance(x, Ragged) else x.indices[:, 0])
    purpose = "keys and weights"
    if (extra := rank_of(values, purpose) - rank_of(given, purpose)) < 0:
        raise ShapeError(f"'{given.name}' is {given.type}, which does not go with {values.type}.")
    if given.type.dims == values.type.dims:
        return given
    return broadcast_to(given[(..., *[None] * extra)], creation.shape(values, dtype=INT64))


def as_rows(x: Feature) -> Ragged:
    if is_tensor(x) and x.ndim != 2:
        raise GraphError(f"'{x.name}' is {x.type}, not rows of tokens. Use hr.strings.split.")
    if isinstance(x, Ragged):
        return x
    return x.to_ragged() if isinstance(x, Sparse) else Ragged.from_dense(x)


def as_matrix(x: Feature) -> Sparse:
    """An element of a ragged row goes by its place in that row."""
    sparse = x.to_sparse() if isinstance(x, Ragged) else x
    assert isinstance(sparse, Sparse)
    if sparse.dense_shape.shape != (2,):
        raise ShapeError(
            f"Elementwise statistics of '{sparse.values.name}' need it to be a matrix."
        )
    return sparse


def float_dtype(x: Tensor, stated: DTypeLike | None = None) -> DType:
    """That of a mean: x's own, or float32 for integers."""
    if stated is not None and kind_of(as_dtype(stated)) not in FLOATS:
        raise GraphError(f"The dtype of the result must be a float, not {stated!r}.")
    own = x.dtype if kind_of(x.dtype) in FLOATS else FLOAT32
    return own if stated is None else as_dtype(stated)


def as_type(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def require_count(count: Any, name: str, least: int = 1) -> int:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < least:
        raise GraphError(f"{name} must be an integer of at least {least}, not {count!r}.")
    return int(count)


@contextlib.contextmanager
def scope(x: Feature, stem: str, name: str | None) -> Iterator[Callable[[Tensor], Tensor]]:
    """Names the nodes made inside. Gives the function that puts the scope's name on the result."""
    names = values_of(x).graph.ir.names
    full = names.generated(stem) if name is None else names.given(name)

    def named(result: Tensor) -> Tensor:
        with names.under(""):
            return identity(result, name=full)

    with names.under(f"{full}/"):
        yield named


def mapped(x: F, result: Tensor, mapper: Mapper[Tensor]) -> F:
    """x with a mapper's result as its values, which `invert` can then undo."""
    result.graph.ir.metadata.mappers[result] = mapper
    return with_values(x, result)
