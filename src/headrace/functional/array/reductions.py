"""Functions that combine the elements along some axes, wholly or as running totals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from numpy.typing import DTypeLike

from headrace.errors import GraphError
from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import concat, ensure_shape, reshape
from headrace.ir.dtypes import INT64, as_dtype
from headrace.ops.operands import Axes, apply, as_axes, first_tensor
from headrace.ops.reduce.cumulative import Cumulative, Total
from headrace.ops.reduce.reduction import ArgExtreme, Extreme, Reduce

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor


class Reduction(Protocol):
    def __call__(
        self,
        x: Tensor,
        /,
        axis: Axes | None = None,
        *,
        keepdims: bool = False,
        name: str | None = None,
    ) -> Tensor: ...


def _reduction(kind: str, word: str) -> Reduction:
    def function(
        x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False, name: str | None = None
    ) -> Tensor:
        return apply(Reduce(kind, None if axis is None else as_axes(axis), keepdims), x, name=name)

    function.__name__ = function.__qualname__ = kind
    function.__doc__ = f"Computes the {word} over the given axes, or over all, in the dtype of x."
    return function


sum = _reduction("sum", "sum")
mean = _reduction("mean", "mean")
prod = _reduction("prod", "product")
max = _reduction("max", "maximum")
min = _reduction("min", "minimum")
any = _reduction("any", "logical OR")
all = _reduction("all", "logical AND")


def var(
    x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Computes the variance over the given axes, or over all. It divides by n."""
    distance = x - mean(x, axis, keepdims=True)
    return mean(distance * distance, axis, keepdims=keepdims, name=name)


def std(
    x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Computes the standard deviation over the given axes, or over all. It divides by n."""
    return maths.sqrt(var(x, axis, keepdims=keepdims), name=name)


def argmax(
    x: Tensor,
    /,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    dtype: DTypeLike = INT64,
    name: str | None = None,
) -> Tensor:
    """Returns the index of the first maximum along an axis, or in the flattened tensor."""
    return _position_of("argmax", x, axis, keepdims, dtype, name)


def argmin(
    x: Tensor,
    /,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    dtype: DTypeLike = INT64,
    name: str | None = None,
) -> Tensor:
    """Returns the index of the first minimum along an axis, or in the flattened tensor."""
    return _position_of("argmin", x, axis, keepdims, dtype, name)


def _position_of(
    kind: Extreme, x: Tensor, axis: int | None, keepdims: bool, dtype: DTypeLike, name: str | None
) -> Tensor:
    if axis is None:
        leading = [1] * ((x.ndim or 1) - 1) if keepdims else []
        x, axis = reshape(x, [*leading, -1]), -1
    return apply(ArgExtreme(kind, axis, keepdims, as_dtype(dtype)), x, name=name)


def cumulative_sum(
    x: Tensor, /, *, axis: int | None = None, include_initial: bool = False, name: str | None = None
) -> Tensor:
    """Computes running sums along an axis, in x's dtype. `include_initial` prepends a 0."""
    return _cumulative("sum", x, axis, include_initial, name)


def cumulative_prod(
    x: Tensor, /, *, axis: int | None = None, include_initial: bool = False, name: str | None = None
) -> Tensor:
    """Computes running products along an axis, in x's dtype. `include_initial` prepends a 1."""
    return _cumulative("prod", x, axis, include_initial, name)


def _cumulative(
    total: Total, x: Tensor, axis: int | None, include_initial: bool, name: str | None
) -> Tensor:
    if axis is None:
        if first_tensor(x).ndim not in (1, None):
            raise GraphError(f"'{x.name}' is {x.type} and no vector, so give an axis.")
        x, axis = ensure_shape(x, [None]), 0
    op = Cumulative(total, axis)
    if include_initial:
        edge = sum(x, axis, keepdims=True)  # only its shape is needed, so it never runs
        x = concat([creation.full_like(edge, op.neutral), x], axis=axis)
    return apply(op, x, name=name)
