"""Which learning rate each variable has, and its value in a step."""

from __future__ import annotations

import numpy as np

from headrace.edits.selecting import selected
from headrace.errors import GraphError, prefixing
from headrace.functional.array import maths
from headrace.functional.array.manipulation import identity
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import FitState
from headrace.ir.dtypes import DType
from headrace.model import Graph
from headrace.ops.state.storage import VariableStorage, frozen
from headrace.ops.state.variables import Variable
from headrace.train.optim.optimizer import Optimizer, UpdateScalars
from headrace.train.optim.schedules import ByEpoch, rate_at


def groups_in(graph: Graph, optimizer: Optimizer, state: FitState) -> dict[Tensor, str]:
    """The key of `optimizer.rates` for each variable that has one.

    It is the first that selects the variable, or else the one that did before an edit.
    """
    rates = optimizer.rates or {}
    earlier = {x: kept.group for x, kept in state.optimizer_states.items() if kept.group in rates}
    groups: dict[Tensor, str] = {}
    variables = graph.variables
    for key in rates:
        candidates = [variables[key]] if key in variables else list(variables.values())
        try:
            with prefixing("In the optimiser's rates", GraphError):
                members = selected(graph, key, candidates, "variable")
        except GraphError:
            if key not in earlier.values():
                raise
        else:
            groups |= {x: key for x in members if x not in groups}
    return {x: key for x, key in earlier.items() if key is not None} | groups


class Counters:
    """What a step reads of the fit's state, in variables, so that no change needs a new plan."""

    def __init__(self, state: FitState) -> None:
        self.steps, self.epochs, self.lowering = (
            VariableStorage(frozen(np.array(x)), False) for x in self._of(state)
        )
        self._held = self._of(state)

    @staticmethod
    def _of(state: FitState) -> tuple[int, int, tuple[float, float]]:
        return state.step, state.epoch, state.lowering

    def follow(self, state: FitState) -> None:
        """A listener, or another plan of the same optimiser, may have changed the state."""
        if (now := self._of(state)) != self._held:
            storages = self.steps, self.epochs, self.lowering
            for storage, x, held in zip(storages, now, self._held, strict=True):
                if x != held:  # what is folded from the others stays
                    storage.replace(np.array(x))
            self._held = now

    def count_step(self) -> None:
        """After a step, which has raised `steps` itself."""
        self._held = self._held[0] + 1, *self._held[1:]


class Clock:
    """The counters as tensors, and the scalars of an update that follow from them."""

    def __init__(self, graph: Graph, optimizer: Optimizer, counters: Counters) -> None:
        self._optimizer = optimizer
        self.counter, self._epochs, self._lowering = (
            graph.ir.source(Variable(x), None)
            for x in (counters.steps, counters.epochs, counters.lowering)
        )
        self.steps = identity(self.counter)
        """The batches done before this one."""
        span = optimizer.accumulation_steps
        self.updates = self.steps if span == 1 else self.steps // span
        self._scalars: dict[tuple[DType, int, str | None], UpdateScalars] = {}

    def scalars(self, dtype: DType, since: int, group: str | None) -> UpdateScalars:
        """For a variable of this group that has been trained from the step `since`."""
        if (key := (dtype, since, group)) not in self._scalars:
            rates = self._optimizer.rates or {}
            given = self._optimizer.learning_rate if group is None else rates[group]
            time = self._epochs if isinstance(given, ByEpoch) else self.steps
            rate, lowering = rate_at(given, time.astype(dtype)), self._lowering.astype(dtype)
            rate = maths.maximum(rate * lowering[0], maths.minimum(rate, lowering[1]))
            number = self.updates + (1 - since // self._optimizer.accumulation_steps)
            self._scalars[key] = UpdateScalars(rate, number.astype(dtype))
        return self._scalars[key]
