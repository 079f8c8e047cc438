"""Operand conversion: turns a builder function's arguments into tensors of one graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, get_args

import numpy as np
from numpy.typing import ArrayLike

from headrace.errors import GraphError, ShapeError
from headrace.ir.dtypes import DType, convert, default_dtype
from headrace.ir.nodes import Value
from headrace.ir.op import Op
from headrace.ops.sources import Constant
from headrace.ops.state.storage import frozen

if TYPE_CHECKING:
    from headrace.functional.builder import Builder
    from headrace.functional.tensor import Tensor

Operand: TypeAlias = "Tensor | ArrayLike"
SizesLike: TypeAlias = "Tensor | int | Sequence[Tensor | int] | ArrayLike"
Axes: TypeAlias = int | Sequence[int]


def is_tensor(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Value)


def first_tensor(*operands: object) -> Tensor:
    """The first tensor among the operands, or in a list among them. It decides the graph."""
    for operand in operands:
        for item in operand if isinstance(operand, list | tuple) else (operand,):
            if is_tensor(item):
                return item
    raise GraphError(
        "An op joins the graph of its inputs, so one of them must be a tensor. "
        "Make one with g.constant(...)."
    )


def as_tensor(graph: Builder, operand: Operand, dtype: DType | None = None) -> Tensor:
    """A tensor as it is; anything else as a constant of `dtype`."""
    if is_tensor(operand):
        return operand
    try:
        array = convert(operand, default_dtype(operand) if dtype is None else dtype)
    except ValueError as error:
        raise ShapeError(f"Cannot use {_brief(operand)} here: {error}.") from None
    with graph.ir.inside(graph.ir.root):
        return graph.ir.apply(Constant(frozen(array.copy())))[0]


def alike(*operands: Operand, graph: Builder | None = None) -> list[Tensor]:
    """The operands as tensors, with plain numbers taking the dtype of the first tensor."""
    if graph is not None and not any(map(is_tensor, operands)):
        widest = max(map(default_dtype, operands), key=lambda dtype: "biufc".find(dtype.kind))
        return [as_tensor(graph, operand, widest) for operand in operands]
    first = first_tensor(*operands)
    return [as_tensor(first.graph, operand, first.dtype) for operand in operands]


def apply(op: Op, *inputs: Tensor, name: str | None = None) -> Tensor:
    """The single output of a new node."""
    (output,) = apply_many(op, *inputs, name=name)
    return output


def apply_many(op: Op, *inputs: Tensor, name: str | None = None) -> tuple[Tensor, ...]:
    first = first_tensor(*inputs)
    tensors = [as_tensor(first.graph, operand) for operand in inputs]
    return first.graph.ir.apply(op, tensors, name)


def as_axes(axes: Axes) -> tuple[int, ...]:
    try:
        return tuple(int(axis) for axis in np.atleast_1d(axes))
    except GraphError:
        raise
    except (TypeError, ValueError):
        raise ShapeError(f"An axis is an integer, not {axes!r}.") from None


def require_choice(given: Any, choices: object) -> Any:
    """`given`, which must be a member of the `Literal`."""
    if given not in get_args(choices):
        raise GraphError(f"{given!r} is not one of {', '.join(map(repr, get_args(choices)))}.")
    return given


def rank_of(x: Tensor, purpose: str) -> int:
    rank = first_tensor(x).ndim
    if rank is None:
        raise ShapeError(
            f"The rank of '{x.name}' must be known for {purpose}. State it with hr.ensure_shape, "
            "which hr.edit.replace(..., insert=True) puts into a loaded graph."
        )
    return rank


def _brief(operand: object) -> str:
    text = " ".join(repr(operand).split())
    return text if len(text) <= 40 else text[:37] + "..."
