"""Functions that leave a value as it is, and change its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from headrace.errors import GraphError, ShapeError
from headrace.functional.tensor import Tensor
from headrace.ops.control.custom_gradient import (
    Cotangent,
    CustomGradient,
    StopGradient,
    computed_from,
)
from headrace.ops.operands import apply, first_tensor, is_tensor


def stop_gradient(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """x, as a constant to `hr.grad`."""
    return apply(StopGradient(), x, name=name)


def custom_gradient(
    y: Tensor,
    inputs: Tensor | Sequence[Tensor],
    backward: Callable[[Tensor], Tensor | Sequence[Tensor]],
    /,
    *,
    name: str | None = None,
) -> Tensor:
    """y, with `backward(dy)` giving the gradient of each of `inputs` from that of the result.

    The nodes between the inputs and y are not differentiated. `backward` is called once, now. It
    may use any tensor, but no branch, loop or effect.
    """
    graph = first_tensor(y).graph
    with graph.ir.all_or_nothing():
        cotangent = apply(Cotangent(), y)
        sources, gradients = (
            [given] if is_tensor(given) else list(given) for given in (inputs, backward(cotangent))
        )
        if len(gradients) != len(sources) or not all(map(is_tensor, gradients)):
            raise GraphError(f"The custom gradient must give a tensor for each of {len(sources)}.")
        for x, gradient in zip(sources, gradients, strict=True):
            if not x.type.may_equal(gradient.type):
                raise ShapeError(f"'{x.name}' is {x.type}, but its gradient is {gradient.type}.")
        if any(
            n.bodies or n.has_effect or n.block is not graph.ir.block
            for n in computed_from(cotangent)
        ):
            raise GraphError("A custom gradient cannot hold a branch, a loop or an effect.")
        return apply(CustomGradient(), y, cotangent, *sources, *gradients, name=name)
