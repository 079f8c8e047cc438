"""Settles what a fit trains, from its arguments and the graph's defaults, and finds its step."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

from headrace.data.source import Column
from headrace.edits.selecting import Selection, selected
from headrace.errors import GraphError, ShapeError, UnsupportedError, quoted
from headrace.functional.builder import Key, listed, tensors_by_name
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import FitState, Record
from headrace.ir.dtypes import kind_of
from headrace.layers.weights.regularizers import require_amount
from headrace.model import Graph
from headrace.ops.state.storage import in_step
from headrace.ops.state.variables import Variable
from headrace.train.inputs.columns import Feeding, feeding, stated
from headrace.train.losses.class_weights import Tables
from headrace.train.losses.from_file import build_file_losses
from headrace.train.losses.sample_weights import attach_sample_weights
from headrace.train.optim.optimizer import Optimizer
from headrace.train.optim.serialization import optimizer_from, record_of
from headrace.train.step.build import StepSpec, TrainStep

Losses: TypeAlias = Key | Iterable[Key] | Mapping[str, Key] | None

_MAX_STEPS = 4  # plans that are kept for one optimiser


class Trainer:
    """The settings and the step of a fit. Once a step is built, they are the graph's defaults."""

    def __init__(
        self,
        graph: Graph,
        present: Sequence[Column],
        *,
        losses: Mapping[str, Tensor],
        optimizer: Optimizer | None,
        variables: Selection,
        l1: float | None,
        l2: float | None,
        class_weights: Tables,
        columns: Mapping[str, Key] | None,
        extras: Sequence[Tensor],
    ) -> None:
        self.graph, self.losses, self._present = graph, tuple(losses.values()), tuple(present)
        self.optimizer, self.state = _optimizer_and_state(graph, optimizer)
        self._columns, setup = stated(graph, columns), graph.ir.metadata.setup
        self._recipe = StepSpec(
            tuple(losses.items()),
            None if variables is None else _variables(graph, variables),
            require_amount("l1", setup.l1 if l1 is None else l1),
            require_amount("l2", setup.l2 if l2 is None else l2),
            tuple(class_weights.items()),
            tuple(extras),
        )

    def step(self) -> TrainStep:
        """For the graph and the optimiser as they are now. Only a change builds a new one."""
        with in_step(self.graph):  # it adds to the state, and makes that the graph's
            return self._step()

    def _step(self) -> TrainStep:
        graph, recipe, state = self.graph, self._recipe, self.state
        self.optimizer.__post_init__()
        if (key := self._key()) not in graph.session.steps.get(state, ()):
            losses = dict(recipe.losses).values()
            attach_sample_weights(graph, losses, self._present, self._columns)
            key = self._key()
        steps = graph.session.steps.setdefault(state, {})
        step: TrainStep = steps.pop(key, None) or TrainStep(
            graph, recipe, self._feeding(), self.optimizer, state
        )
        steps[key] = step
        if len(steps) > _MAX_STEPS:
            del steps[next(iter(steps))]
        setup, record = graph.ir.metadata.setup, record_of(self.optimizer)
        if setup.state is state and _rate_in(setup.optimizer) != _rate_in(record):
            state.lowering = FitState().lowering  # a rate that was set anew is meant as it is
        setup.optimizer, setup.state, setup.state_fault = record, state, None
        setup.l1, setup.l2, setup.columns = recipe.l1, recipe.l2, setup.columns | self._columns
        kept = graph.ir.metadata.class_weights | dict(recipe.class_weights)
        graph.ir.metadata.class_weights = {x: table for x, table in kept.items() if table}
        return step

    def _key(self) -> Hashable:
        mapping = tuple((self.graph.ir.metadata.setup.columns | self._columns).items())
        fields = vars(self.optimizer).values()
        options = tuple(tuple(x.items()) if isinstance(x, Mapping) else x for x in fields)
        return self._recipe, self._present, mapping, options, self.state.seed

    def _feeding(self) -> Feeding:
        fetches = [*dict(self._recipe.losses).values(), *self._recipe.extras]
        return feeding(self.graph, self._present, fetches, self._columns, training=True)


def losses_of(graph: Graph, given: Losses) -> dict[str, Tensor]:
    """By name: those given, or else those that the graph marks, and then the model's own terms."""
    if given is None:
        if not graph.ir.losses:
            build_file_losses(graph)
        losses = dict(graph.losses)
    elif isinstance(given, Mapping):
        losses = tensors_by_name(graph, given)
    else:
        keys = listed(given)
        losses = {x.name: x for x in (graph.ir.find(key, graph.ir.losses) for key in keys)}
    losses = graph.ir.metadata.with_added_losses(losses)
    if not losses:
        raise GraphError(
            "There is no loss to fit: g.losses is empty, and the model file has no loss. "
            "Build one with hr.loss, or give a tensor as loss=."
        )
    for name, x in losses.items():
        if kind_of(x.dtype) != "f" or x.type.items:
            raise ShapeError(f"The loss '{name}' must be a float tensor, not {x.type}.")
    return losses


def _optimizer_and_state(graph: Graph, given: Optimizer | None) -> tuple[Optimizer, FitState]:
    if isinstance(given, Optimizer):
        return given, graph.session.fit_states.setdefault(given, FitState())
    if given is not None:
        raise GraphError(f"An optimiser is an object such as hr.optim.Adam(), not {given!r}.")
    if graph.ir.metadata.setup.optimizer is None:
        raise GraphError(
            "The graph has no optimiser, since it was neither fitted nor saved with one. "
            "Give one, as in optimizer=hr.optim.Adam()."
        )
    optimizer = optimizer_from(graph.ir.metadata.setup.optimizer)
    if fault := graph.ir.metadata.setup.state_fault:
        raise UnsupportedError(
            f"{fault} To start the optimiser afresh, load the model with optimizer_state=False, "
            "or give one, as in optimizer=hr.optim.Adam()."
        )
    return optimizer, graph.ir.metadata.setup.state or FitState()


def _rate_in(optimizer: Record | None) -> object:
    return optimizer and optimizer["config"].get("learning_rate")


def _variables(graph: Graph, selection: Selection) -> tuple[Tensor, ...]:
    chosen = selected(graph, selection, list(graph.variables.values()), "variable")
    if frozen := [x.name for x in chosen if not isinstance(x.producer.op, Variable)]:
        raise GraphError(f"Cannot train the constant {quoted(frozen)}. Use hr.edit.unfreeze first.")
    return tuple(chosen)
