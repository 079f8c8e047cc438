"""Attaches a moving-average update to a tensor, for `hr.fit` to act on."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.functional.tensor import Tensor
from headrace.ops.control.fit_marks import MovingAverageUpdate
from headrace.ops.operands import Operand, alike, apply


def with_moving_average(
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
    return apply(MovingAverageUpdate(), y, variable, *alike(target, momentum), *weights)
