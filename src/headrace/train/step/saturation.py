"""Lets a fit bring values back that have left the calibrated ranges of a dequantised graph."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from headrace.edits.rewiring import redirect
from headrace.edits.transaction import editing
from headrace.functional.array.maths import sign, where
from headrace.functional.builder import Builder
from headrace.functional.custom_gradient import custom_gradient
from headrace.functional.tensor import Tensor
from headrace.ops.elementwise.functions import MAXIMUM, MINIMUM


def pass_inward_gradients(graph: Builder, bounded: Sequence[Tensor]) -> None:
    """Gives each calibrated bound a gradient wherever a step would move its input towards it.

    The true gradient is zero beyond the bound, so one step too far would stall the fit for good.
    To pass all of it would let the weights grow without end, for a result that cannot change.
    """
    # An edit may have put something else in a bound's place, such as a new input.
    bounded = [y for y in bounded if y.producer.op in (MAXIMUM, MINIMUM)]
    if not bounded:
        return
    with editing(graph, keeps_types=True):
        for y in bounded:
            readers, x = list(y.readers), y.producer.inputs[0]
            with graph.ir.inside(y.producer.block):
                guided = custom_gradient(y, x, functools.partial(_inward, x, y))
            redirect(readers, {y: guided})


def _inward(x: Tensor, y: Tensor, dy: Tensor) -> Tensor:
    return where(sign(x - y) * dy < 0, 0, dy)
