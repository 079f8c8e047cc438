"""Ops that leave a value as it is, and change its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir.dtypes import Array
from headrace.ir.op import Checker, Op
from headrace.ir.traversal import reachable
from headrace.ir.types import TensorType
from headrace.ops.operands import apply
from headrace.ops.shape.views import Identity

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Node, Tensor


class Annotation(Identity):
    """The identity of its first input. The others serve a gradient or a fit, and no run."""

    def inputs_read(self, first_is_fed: bool) -> slice:
        return slice(1)

    def infer(self, check: Checker, x: TensorType, *others: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array, *others: Array) -> Array:
        return x


@immutable
class StopGradient(Identity):
    name = "stop_gradient"

    def differentiable_inputs(self, count: int) -> range:
        return range(0)


@immutable
class RefusedGradient(Annotation):
    """The identity of y, at which `hr.grad` fails. The other inputs are what y depends on."""

    reason: str
    name = "refused_gradient"

    @property
    def no_vjp(self) -> str:  # type: ignore[override]
        return self.reason

    vjp = Op.vjp


@immutable
class Cotangent(Op):
    """A placeholder for its input's gradient, in the nodes that spell out a custom VJP."""

    name = "cotangent"
    checks_values = True
    no_vjp = "it has no value"

    def infer(self, check: Checker, y: TensorType) -> TensorType:
        return y.with_dims(y.dims)

    def evaluate(self, y: Array) -> NoReturn:
        raise RunError("it is part of a custom gradient, and has a value only through hr.grad.")


@immutable
class CustomGradient(Annotation):
    """A custom VJP of y: (y, a `Cotangent`, some tensors, the gradient of each by it) to y.

    The rule is thus a part of the graph, and is saved with it. A run needs only y.
    """

    name = "custom_gradient"

    def infer(self, check: Checker, y: TensorType, *rule: TensorType) -> TensorType:
        if rule and len(rule) % 2 == 0:
            check.fail("it takes a cotangent, some tensors, and a gradient for each.")
        return y

    def differentiable_inputs(self, count: int) -> range:
        return range(2, 1 + count // 2)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, *inputs: Tensor) -> Tensor:
        _, cotangent, *rule = inputs
        gradients = rule[len(rule) // 2 :]
        return b.once(lambda: _replayed(cotangent, dy, gradients))[b.index - 2]


def computed_from(cotangent: Tensor) -> list[Node]:
    """The nodes that are computed from a cotangent."""

    def readers(node: Node) -> list[Node]:
        following = (reader for x in node.outputs for reader in x.readers)
        return [reader for reader in following if not isinstance(reader.op, CustomGradient)]

    return reachable([cotangent.producer], readers)[1:]


def _replayed(cotangent: Tensor, dy: Tensor, gradients: Sequence[Tensor]) -> list[Tensor]:
    copies = {cotangent: dy}
    for node in computed_from(cotangent):
        outputs = dy.graph.ir.apply(node.op, [copies.get(x, x) for x in node.inputs])
        copies.update(zip(node.outputs, outputs, strict=True))
    return [copies[x] if x in copies else apply(Identity(), x) for x in gradients]
