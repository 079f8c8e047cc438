"""`hr.grad`, and the cache of the gradients that runs ask for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

from headrace._garbage import uncollected
from headrace.autodiff.activity import Activity
from headrace.autodiff.sweep import Sweep, Totals
from headrace.autodiff.tape import Tape
from headrace.errors import GraphError, ShapeError
from headrace.functional.array.creation import ones_like, shape
from headrace.functional.array.manipulation import broadcast_to
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import kind_of
from headrace.ir.names import quoted
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.operands import Operand, alike, first_tensor, is_tensor
from headrace.ops.quantization import Dequantize, Rounding
from headrace.ops.state.variables import storage_of

Unconnected = Literal["error", "zeros"]


@overload
def grad(  # type: ignore[overload-overlap]  # a tensor is iterable
    of: Tensor | Sequence[Tensor],
    wrt: Tensor,
    *,
    cotangents: Operand | Sequence[Operand | None] | None = None,
    unconnected: Unconnected = "error",
) -> Tensor: ...


@overload
def grad(
    of: Tensor | Sequence[Tensor],
    wrt: Iterable[Tensor],
    *,
    cotangents: Operand | Sequence[Operand | None] | None = None,
    unconnected: Unconnected = "error",
) -> list[Tensor]: ...


@uncollected()
def grad(
    of: Tensor | Sequence[Tensor],
    wrt: Tensor | Iterable[Tensor],
    *,
    cotangents: Any = None,
    unconnected: Unconnected = "error",
) -> Tensor | list[Tensor]:
    """Adds nodes that compute the gradient of `of` with respect to each tensor in `wrt`.

    Args:
        of: The tensor or tensors to differentiate. All their elements are summed.
        wrt: A float tensor, or several. Each can be a placeholder, a variable, a constant or an
            intermediate result.
        cotangents: Weights for the elements of `of`, which make the result a vector-Jacobian
            product. Pass one value, or a list if `of` is a list.
        unconnected: What to do if `of` does not depend on a tensor in `wrt`. "error" raises
            `hr.GraphError`, and "zeros" returns a gradient of zeros.

    Returns:
        A tensor in the shape of `wrt`, or a list of tensors if `wrt` has several. They are ordinary
        tensors of the same graph, which you can run or differentiate again.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [2])
        >>> g.run({x: [3, 4]}, hr.grad(hr.sum(x * x), x))
        array([6., 8.], dtype=float32)
    """
    losses, sources = _tensors(of), _tensors(wrt)
    graph = first_tensor(losses).graph
    weights = [cotangents] * len(losses) if is_tensor(of) or cotangents is None else cotangents
    if not isinstance(weights, list | tuple) or len(weights) != len(losses):
        raise GraphError(f"There must be a cotangent, or None, for each of {len(losses)} losses.")
    if unconnected not in ("error", "zeros"):
        raise GraphError(f"unconnected must be 'error' or 'zeros', not {unconnected!r}.")
    for x in (*losses, *sources):
        _require_differentiable(graph, x)
    activity = Activity(losses, sources)
    activity.require_gradients()
    graph.ir.metadata.loose_sizes = False  # the rules rely on the sizes that names call equal
    if unconnected == "error" and (apart := [x.name for x in sources if x not in activity]):
        raise GraphError(
            f"{quoted(x.name for x in losses)} does not depend on {quoted(apart)}, or only through "
            "integers or hr.stop_gradient. Pass unconnected='zeros' to get zeros."
            + quantisation_advice(graph)
        )

    tape = Tape(graph, losses)
    if tape.pin_variables(activity.nodes):
        activity = Activity(losses, sources)
    with tape.recording(), graph.ir.all_or_nothing(), graph.scope("gradients"):
        totals = Totals(activity)
        for loss, weight in zip(losses, weights, strict=True):
            totals.add(loss, _seed(loss, weight) if loss in activity else None)
        Sweep(graph, activity, tape).run(totals)
        results = [totals.finished(x) for x in sources]
    return results[0] if is_tensor(wrt) else results


def trained_by(losses: Sequence[Tensor]) -> dict[str, Tensor]:
    """The trainable variables on which the losses depend."""
    variables = losses[0].graph.variables
    trainable = {name: x for name, x in variables.items() if storage_of(x).trainable}
    activity = Activity(losses, trainable.values())
    if found := {name: x for name, x in trainable.items() if x in activity}:
        return found
    raise GraphError(
        f"{quoted(x.name for x in losses)} depends on no trainable variable. "
        "Name other tensors with wrt=, or make variables with hr.edit.unfreeze."
        + quantisation_advice(losses[0].graph)
    )


def quantisation_advice(graph: Builder) -> str:
    """A sentence for the error that a gradient has no way through, if levels may be why."""
    if any(isinstance(node.op, Rounding | Dequantize | MatMulNBits) for node in graph.ir.nodes):
        return " The model is quantised, so first make it a float one with hr.edit.dequantize(g)."
    return ""


def has_gradient(losses: Sequence[Tensor], x: Tensor) -> bool:
    floats = [loss for loss in losses if kind_of(loss.dtype) == "f"]
    activity = Activity(floats, [x])
    outside = x.producer.block in x.graph.ir.block.outward()
    return outside and x in activity and not x.type.items and not activity.obstacles()


def _tensors(given: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [given] if is_tensor(given) or not isinstance(given, Iterable) else list(given)
    if isinstance(given, str) or not all(map(is_tensor, listed)):
        raise GraphError("hr.grad takes tensors. Look a name up with g[name].")
    return listed


def _require_differentiable(graph: Builder, x: Tensor) -> None:
    if kind_of(x.dtype) != "f" or x.type.items:
        raise ShapeError(f"'{x.name}' is {x.type}, and only float tensors have gradients.")
    graph.ir.require_visible(x.producer)


def _seed(loss: Tensor, weight: Operand | None) -> Tensor:
    if weight is None:
        return ones_like(loss)
    _, weight = alike(loss, weight)
    if weight.dtype != loss.dtype:
        raise ShapeError(f"'{loss.name}' is {loss.type}, but its cotangent is {weight.type}.")
    return broadcast_to(weight, shape(loss))
