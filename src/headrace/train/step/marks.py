"""Acts on what layers ask of a fit: moving statistics, and penalties on their outputs."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

import numpy as np

from headrace.autodiff.tape import Tape
from headrace.errors import UnsupportedError
from headrace.functional.array import maths
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import reshape
from headrace.functional.tensor import Node, Tensor
from headrace.ir.types import TensorType
from headrace.ops.control.fit_marks import MovingAverageUpdate, Regularize
from headrace.ops.shape.views import behind_views
from headrace.ops.sources import Training
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Variable, storage_of
from headrace.train.step.gradients import total_of, widened, working_dtype
from headrace.train.step.penalties import penalties


def freeze_layers(
    nodes: Sequence[Node], trained: Collection[Tensor], chosen: Collection[Tensor]
) -> set[Node]:
    """Makes each frozen layer run as in inference, and gives the renewals that do not count.

    A layer without weights is frozen if its statistic is not among the `chosen` variables.
    """
    frozen = set()
    for node in nodes:
        if isinstance(node.op, MovingAverageUpdate):
            _, variable, _, _, *weights = map(behind_views, node.inputs)
            learns = any(x in trained for x in weights) if weights else variable in chosen
            if not (learns and isinstance(variable.producer.op, Variable)):
                frozen.add(node)
    for branch in {node.block.owner for node in frozen}:
        if branch and branch.kind == "cond":
            choice = behind_views(branch.inputs[0])
            if isinstance(choice.producer.op, Training):
                branch.connect((choice.graph.constant(False),))
    return frozen


def renewed_values(
    nodes: Sequence[Node], tape: Tape, done: VariableStorage
) -> dict[Tensor, Tensor]:
    """The variables' new values. A layer that runs several times renews them as often.

    `done` counts the steps before this one.
    """
    values: dict[Tensor, Tensor] = {}
    for node in nodes:
        if isinstance(node.op, MovingAverageUpdate):
            variable = behind_views(node.inputs[1])
            kept, added = _renewal(node, variable, tape)
            old = values.get(variable, widened(variable))
            if storage_of(variable).settings.get("debiased"):
                # An average that started at zero, over the weight that it has gathered since.
                steps = variable.graph.ir.source(Variable(done), None).astype(kept.dtype)
                faded = kept**steps
                values[variable] = (old * (kept * (1 - faded)) + added) / (1 - faded * kept)
            else:
                values[variable] = old * kept + added
    return values


def _renewal(node: Node, variable: Tensor, tape: Tape) -> tuple[Tensor, Tensor]:
    """The share of the old value that stays, and what is added, after all runs of the node."""
    graph, dtype, sizes = variable.graph, working_dtype(variable), variable.type.known_dims
    target, momentum = node.inputs[2:4]

    def averaged(old: Tensor) -> Tensor:
        keep = momentum.astype(dtype)
        return old * keep + reshape(target.astype(dtype), shape(variable)) * (1 - keep)

    one, zeros = graph.constant(1, dtype), graph.constant(np.zeros(variable.shape or ()), dtype)
    return (
        tape.threaded(node.block, one, TensorType(dtype, ()), lambda x: x * momentum.astype(dtype)),
        tape.threaded(node.block, zeros, TensorType(dtype, sizes), averaged),
    )


def activity_penalties(nodes: Sequence[Node], tape: Tape) -> list[Tensor]:
    def added(op: Regularize, y: Tensor, total: Tensor) -> Tensor:
        if refusal := op.regularizer.get("refusal"):
            raise UnsupportedError(f"The activity penalty of '{y.name}' is unknown: {refusal}.")
        whole = y.ndim == 0 or op.regularizer.get("summed")
        rows = 1 if whole else maths.maximum(shape(y)[0], 1).astype(total.dtype)
        return total_of([total, *(term / rows for term in penalties(y, op.regularizer))])

    terms = []
    for node in nodes:
        if isinstance(node.op, Regularize):
            (y,) = node.inputs
            zero, type = y.graph.constant(0, working_dtype(y)), TensorType(working_dtype(y), ())
            terms.append(
                tape.threaded(node.block, zero, type, functools.partial(added, node.op, y))
            )
    return terms
