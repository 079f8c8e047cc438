"""The nodes that change the variables and the optimiser's state."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from headrace.functional.array.manipulation import identity
from headrace.functional.effects import update
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import FitState, OptimizerState
from headrace.ir.dtypes import DType
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import apply
from headrace.ops.state.storage import VariableStorage, frozen
from headrace.ops.state.variables import Variable, storage_of
from headrace.train.optim.optimizer import Optimizer, UpdateScalars
from headrace.train.optim.schedules import ByEpoch, rate_at
from headrace.train.step.gradients import Gradient, widened, working_dtype
from headrace.train.step.penalties import constrained


def optimizer_state_for(variable: Tensor, optimizer: Optimizer, state: FitState) -> OptimizerState:
    """What the optimiser has kept for the variable, with new slots for any that do not fit."""
    kept = state.optimizer_states.setdefault(variable, OptimizerState({}, state.step))
    dtype = working_dtype(variable)
    for name, slot in optimizer.slots.items():
        shape = () if slot.scalar else storage_of(variable).latest.shape
        held = kept.slots[name].latest if name in kept.slots else None
        if held is None or (held.shape, held.dtype) != (shape, dtype):
            kept.slots[name] = VariableStorage(frozen(np.full(shape, slot.initial, dtype)), False)
            kept.since = state.step
    return kept


def touches_only_used_rows(variable: Tensor, optimizer: Optimizer) -> bool:
    free = not optimizer.weight_decay and "constraint" not in storage_of(variable).settings
    rests = optimizer.rests_without_gradient or optimizer.lazy
    return rests and free and variable.dtype == working_dtype(variable)


def needs_distinct_rows(optimizer: Optimizer) -> bool:
    """Plain descent is linear, so a row that is used twice can be updated twice."""
    clips = (optimizer.clip_value, optimizer.clip_norm, optimizer.clip_global_norm)
    return bool(optimizer.slots) or any(clips)


class Updates:
    """Adds the updates of one step. The variables hold the steps and the epochs done."""

    def __init__(self, optimizer: Optimizer, counter: Tensor, epochs: Tensor) -> None:
        self._optimizer, self._done = optimizer, identity(counter)
        self._scheduled = epochs if isinstance(optimizer.learning_rate, ByEpoch) else self._done
        self._scalars = functools.cache(self._new_scalars)
        update(counter, "assign", self._done + 1, None, None)

    def _new_scalars(self, dtype: DType, since: int) -> UpdateScalars:
        rate = rate_at(self._optimizer.learning_rate, self._scheduled.astype(dtype))
        return UpdateScalars(rate, (self._done + (1 - since)).astype(dtype))

    def descend(
        self, variable: Tensor, start: Tensor, gradient: Gradient, kept: OptimizerState
    ) -> None:
        """`start` is the variable, or the value that a layer has given it in this step."""
        optimizer, rows = self._optimizer, gradient.rows
        scalars = self._scalars(working_dtype(variable), kept.since)
        slots = {
            name: variable.graph.ir.source(Variable(kept.slots[name]), None)
            for name in optimizer.slots
        }
        descent, new = optimizer.descent(gradient.values, _read(slots, rows), scalars)
        if rows is None:
            set_whole(variable, constrained(variable, self._decayed(start, scalars) - descent))
        else:
            update(variable, "add", -descent, rows, None)
        for name, slot in slots.items():
            update(slot, "assign", new[name], rows if slot.ndim else None, None)

    def _decayed(self, start: Tensor, scalars: UpdateScalars) -> Tensor:
        value = widened(identity(start))
        if not (decay := self._optimizer.weight_decay):
            return value
        return value - value * (scalars.rate * decay if self._optimizer.scale_decay else decay)


def set_whole(variable: Tensor, value: Tensor) -> None:
    narrowed = value if value.dtype == variable.dtype else value.astype(variable.dtype)
    update(variable, "assign", narrowed, None, None)


def _read(slots: Mapping[str, Tensor], rows: Tensor | None) -> Mapping[str, Tensor]:
    """Each slot once, whole or by rows."""
    return {
        key: identity(x) if rows is None or not x.ndim else apply(Gather(0), x, rows)
        for key, x in slots.items()
    }
