"""The objective of a train step, its trained variables, and the forward pass's own updates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from headrace.analysis.liveness import Liveness
from headrace.autodiff.activity import Activity
from headrace.autodiff.gradients import quantisation_advice
from headrace.autodiff.tape import Tape
from headrace.compiler.admission import require_known_ops
from headrace.compiler.cut import live_part
from headrace.compiler.plan import Request
from headrace.errors import GraphError, UnsupportedError, quoted
from headrace.functional.array import reductions
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import kind_of
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import storage_of
from headrace.train.step.gradients import total_of, widened
from headrace.train.step.marks import activity_penalties, freeze_layers, renewed_values
from headrace.train.step.penalties import frozen_penalties, weight_penalties


class Objective(NamedTuple):
    """The loss that a step minimises, with its parts and the variables that it trains."""

    scores: dict[str, Tensor]
    """The total "loss" first, and then its parts."""
    trained: list[Tensor]
    renewed: dict[Tensor, Tensor]
    """The values that layers give their variables."""


def objective_of(
    losses: Mapping[str, Tensor],
    feeds: Sequence[Tensor],
    variables: Sequence[Tensor] | None,
    l1: float,
    l2: float,
    done: VariableStorage,
) -> Objective:
    """Changes the graph, which must be a private one. `done` counts the steps taken."""
    means = {name: widened(x if x.ndim == 0 else reductions.mean(x)) for name, x in losses.items()}
    results = tuple(means.values())
    graph = results[0].graph

    def live() -> Liveness:
        return live_part(Request(tuple(feeds), (), results, True))

    before = live()
    require_known_ops(before)
    chosen = list(graph.variables.values()) if variables is None else variables
    used = [x for x in chosen if x in before and x not in feeds]
    trained = _trained(means, used)
    frozen = freeze_layers(before.nodes, set(trained), set(chosen))
    graph.ir.reorder()

    nodes, tape = [node for node in live().nodes if node not in frozen], Tape(graph, results)
    with tape.extending():
        renewed, terms = renewed_values(nodes, tape, done), activity_penalties(nodes, tape)
    for x in trained:
        if reason := storage_of(x).settings.get("untrainable"):
            raise UnsupportedError(
                f"'{x.name}' cannot be trained. {reason}, or leave it out with variables=."
            )
        terms += weight_penalties(x, l1, l2)
    for x in used:
        terms += frozen_penalties(x)
    penalty = {"penalty": total_of(terms)} if terms else {}
    parts = {name: x for name, x in means.items() if name != "loss"} | penalty
    return Objective({"loss": total_of([*results, *penalty.values()])} | parts, trained, renewed)


def _trained(losses: Mapping[str, Tensor], used: Sequence[Tensor]) -> list[Tensor]:
    wanted = [x for x in used if kind_of(x.dtype) == "f" and storage_of(x).trainable]
    activity = Activity(losses.values(), wanted)
    if found := [x for x in wanted if x in activity]:
        return found
    raise GraphError(
        f"The loss {quoted(losses)} depends on no variable that is to be trained. "
        "If the model is frozen, turn its weights into variables with hr.edit.unfreeze(g)."
        + quantisation_advice(next(iter(losses.values())).graph)
    )
