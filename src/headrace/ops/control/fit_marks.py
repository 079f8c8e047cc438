"""Ops that leave a value as it is, and tell `hr.fit` what else to do whenever that is computed.

Being nodes, they are saved and edited with the graph. Any other run passes over them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from headrace._immutable import immutable, immutable_by_identity
from headrace.ops.control.custom_gradient import Annotation
from headrace.ops.shape.views import Identity


@immutable
class MovingAverageUpdate(Annotation):
    """A moving-average update for a fit: (y, variable, target, momentum, *layer's weights) to y."""

    name = "renew"

    def differentiable_inputs(self, count: int) -> range:
        return range(1)


@immutable_by_identity
class Regularize(Identity):
    """An activity regulariser: an identity whose input's penalty a fit adds for each example."""

    regularizer: Mapping[str, Any]  # a class and its config
    name = "regularize"
