"""Gives a node the gradient that its file states in place of its own, or refuses that gradient."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from headrace.errors import Error, UnsupportedError
from headrace.formats.dataflow.definitions import GRADIENT, NodeDef, Ref
from headrace.formats.dataflow.scope import Scope
from headrace.formats.dataflow.wiring import source_of
from headrace.formats.tensorflow.gradient_lookup import gradient_name
from headrace.functional.array import creation, reductions
from headrace.functional.array.manipulation import concat, reshape
from headrace.functional.custom_gradient import custom_gradient
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INEXACT, INT64, kind_of
from headrace.ops.control.custom_gradient import RefusedGradient
from headrace.ops.control.effects import Assert
from headrace.ops.foreign import Opaque
from headrace.ops.operands import apply

Backward = Callable[[Sequence[Tensor]], Sequence[Tensor]]

_ORDINARY = ' (loading with custom={"IdentityN": lambda *inputs: inputs} takes the ordinary one)'


def is_overridden(node: NodeDef) -> bool:
    return GRADIENT in node.attributes or gradient_name(node) is not None


def overridden(
    scope: Scope, node: NodeDef, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    """The node's outputs, with the same values and the file's gradient."""
    if GRADIENT not in node.attributes and _is_silu(node, scope.function.nodes):
        return outputs
    # An IdentityN also hands on the arguments of a custom gradient, which nothing reads.
    read = scope.function.uses.read(node) if node.op == "IdentityN" else range(len(outputs))
    chosen = [i for i, y in enumerate(outputs) if (i == 0 or i in read) and _has_gradient(y)]
    if not chosen:
        return outputs
    try:
        with scope.graph.ir.all_or_nothing():
            results = _with_stated_gradient(scope, node, inputs, outputs, chosen)
    except Error as error:
        name = gradient_name(node) or node.attributes[GRADIENT]
        cause = str(error).removeprefix(f"Node {scope.graph.ir.origin}: ").rstrip(".")
        reason = (
            f"the file gives it the custom gradient '{name}', but {cause[:1].lower()}{cause[1:]}"
        )
        op = RefusedGradient(reason + _ORDINARY * (node.op == "IdentityN"))
        sources = [x for x in inputs if _has_gradient(x) and not x.type.items]
        results = [apply(op, outputs[i], *sources) for i in chosen]
    replaced = dict(zip(chosen, results, strict=True))
    return [replaced.get(i, y) for i, y in enumerate(outputs)]


def _has_gradient(x: Tensor) -> bool:
    return kind_of(x.dtype) in INEXACT


def _with_stated_gradient(
    scope: Scope,
    node: NodeDef,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    chosen: Sequence[int],
) -> list[Tensor]:
    name = node.attributes.get(GRADIENT)
    if name is None and gradient_name(node) == "Identity" and len(inputs) == len(outputs) == 1:
        return [custom_gradient(outputs[0], inputs[0], lambda dy: dy)]
    if not isinstance(name, str) or name not in scope.library.bodies:
        raise UnsupportedError("does not hold its function.")
    signature = scope.library.bodies[name].as_gradient
    if signature is None:
        raise UnsupportedError(
            "does not say that its results are plain tensors, or whose they are."
        )
    if scope.in_gradient:
        raise UnsupportedError("it lies within another.")
    places = range(len(inputs)) if signature.places is None else signature.places
    if max(places, default=0) >= len(inputs):
        raise UnsupportedError("it has more results than the node has inputs.")
    captured = [_captured(scope, names) for names in signature.captures]

    def backward(cotangents: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(chosen, cotangents, strict=True))
        unused = (
            y if y.type.items or not _has_gradient(y) else creation.zeros_like(y) for y in outputs
        )
        arguments = [given.get(i, zeros) for i, zeros in enumerate(unused)]
        leading = inputs if signature.takes_inputs else ()
        gradients = _called(scope, name, [*leading, *arguments, *captured])
        if len(gradients) != len(places):
            raise UnsupportedError(f"it has {len(gradients)} results, not {len(places)}.")
        return [dx for i, dx in zip(places, gradients, strict=True) if _has_gradient(inputs[i])]

    sources = [inputs[i] for i in places if _has_gradient(inputs[i])]
    return _jointly([outputs[i] for i in chosen], sources, backward)


def _captured(scope: Scope, names: Mapping[str, Ref]) -> Tensor:
    """A tensor of the function that is being built, or of one that calls it."""
    holder: Scope | None = scope
    while holder and holder.callers:
        if (ref := names.get(holder.callers[-1])) and ref.node in holder.made:
            return holder.tensor(ref)
        holder = holder.caller
    raise UnsupportedError("it reads a tensor that this signature lacks.")


def _called(scope: Scope, name: str, arguments: Sequence[Tensor]) -> Sequence[Tensor]:
    graph, start = scope.graph, len(scope.graph.ir.nodes)
    with graph.scope("gradient"):
        results = replace(scope, in_gradient=True).call(name, arguments).outputs
    for node in graph.ir.nodes[start:]:
        if isinstance(node.op, Opaque):
            raise UnsupportedError(f"it needs the op {node.op.foreign_op}, which cannot be run.")
        if node.has_effect and (
            node in scope.library.assertions or not isinstance(node.op, Assert)
        ):
            raise UnsupportedError("it has an effect.")
    return results


def _jointly(ys: Sequence[Tensor], sources: Sequence[Tensor], backward: Backward) -> list[Tensor]:
    """A custom gradient of several results, which need not be linear in their gradients.

    Those meet in the gradient of one vector that joins the results, and that no run computes.
    """
    if len(ys) == 1:
        return [custom_gradient(ys[0], sources, lambda dy: backward([dy]))]
    shapes = [creation.shape(y, dtype=INT64) for y in ys]
    ends = list(itertools.accumulate(reductions.prod(shape) for shape in shapes))

    def joined(parts: Sequence[Tensor]) -> Tensor:
        return concat([reshape(part, [-1]).astype(FLOAT64) for part in parts])

    def parted(whole: Tensor) -> list[Tensor]:
        spans = zip(ys, shapes, [0, *ends], ends, strict=False)
        return [reshape(whole[a:b], shape).astype(y.dtype) for y, shape, a, b in spans]

    def placed(place: int) -> Callable[[Tensor], Tensor]:
        return lambda dy: joined(
            [dy if i == place else creation.zeros_like(y) for i, y in enumerate(ys)]
        )

    vector = custom_gradient(joined(ys), sources, lambda dv: backward(parted(dv)))
    return [custom_gradient(y, vector, placed(place)) for place, y in enumerate(ys)]


def _is_silu(node: NodeDef, nodes: Mapping[str, NodeDef]) -> bool:
    """Whether this is `tf.nn.silu`, whose custom gradient is the true one, in less memory."""

    def operands(ref: Ref, op: str) -> list[Ref]:
        producer = nodes.get(ref.node)
        return (
            [source_of(x, nodes) for x in producer.inputs] if producer and producer.op == op else []
        )

    if node.op != "IdentityN" or len(node.inputs) not in (2, 3):
        return False
    y, x, *_ = (source_of(ref, nodes) for ref in node.inputs)
    factors = operands(y, "Mul")
    logits = [logit for factor in factors for logit in operands(factor, "Sigmoid")]
    return x in factors and any(logit == x or x in operands(logit, "Mul") for logit in logits)
