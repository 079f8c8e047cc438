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
    """Returns `x` unchanged, but lets no gradient flow back through it.

    Args:
        x: The tensor to treat as a constant when differentiating.
        name: The name of the result.

    Returns:
        A tensor with the value of `x`.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [2])
        >>> g.run({x: [3, 4]}, hr.grad(x * hr.stop_gradient(x), x))
        array([3., 4.], dtype=float32)
    """
    return apply(StopGradient(), x, name=name)


def custom_gradient(
    y: Tensor,
    inputs: Tensor | Sequence[Tensor],
    backward: Callable[[Tensor], Tensor | Sequence[Tensor]],
    /,
    *,
    name: str | None = None,
) -> Tensor:
    """Returns `y` unchanged, with your own rule for its gradient.

    Args:
        y: The result of the forward computation.
        inputs: The tensor or tensors that receive the gradient. The nodes between them and `y` are
            not differentiated.
        backward: A function that takes the gradient of the result, and returns a gradient for each
            of `inputs`. It is called once, immediately, to build nodes. It may use any tensor, but
            no branch, loop or side effect.
        name: The name of the result.

    Returns:
        A tensor with the value of `y`.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [2])
        >>> rounded = hr.custom_gradient(hr.round(x), x, lambda dy: dy)  # straight through
        >>> g.run({x: [0.4, 2.6]}, hr.grad(rounded * rounded, x))
        array([0., 6.], dtype=float32)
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
