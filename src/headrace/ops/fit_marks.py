"""Ops that leave a value as it is, and tell `hr.fit` what else to do whenever that is computed.

Being nodes, they are saved and edited with the graph. Any other run passes over them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from headrace._immutable import immutable, immutable_by_identity
from headrace.graph.dtypes import Array
from headrace.graph.op import Checker
from headrace.graph.types import TensorType
from headrace.ops.operands import Operand, alike, apply
from headrace.ops.views import Identity

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor


@immutable
class Renew(Identity):
    """Takes y, a variable, its target and the momentum, and then the weights of their layer."""

    name = "renew"

    def inputs_read(self, first_is_fed: bool) -> slice:
        return slice(1)

    def infer(self, check: Checker, y: TensorType, *renewal: TensorType) -> TensorType:
        return y

    def evaluate(self, y: Array, *renewal: Array) -> Array:
        return y

    def differentiable_inputs(self, count: int) -> range:
        return range(1)


@immutable_by_identity
class Regularize(Identity):
    """A fit adds the regulariser's penalty of its input, for each example, to the loss."""

    regularizer: Mapping[str, Any]  # a class and its config
    name = "regularize"


def renewing(
    y: Tensor,
    variable: Tensor,
    target: Tensor,
    *,
    momentum: Operand = 0.0,
    weights: Sequence[Tensor] = (),
) -> Tensor:
    """y. A step of `fit` that needs it sets `variable * momentum + target * (1 - momentum)`.

    That is done with the step's other updates, and an optimiser's update comes on top. A layer
    counts as frozen if the fit trains none of its `weights`. Then nothing is set, and if this is
    built in a branch on `g.training`, the fit takes the other one.
    """
    return apply(Renew(), y, variable, *alike(target, momentum), *weights)


def regularized(y: Tensor, regularizer: Mapping[str, Any]) -> Tensor:
    return apply(Regularize(regularizer), y)
