"""The nodes that change the variables and the optimiser's state."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from headrace.functional.array import maths
from headrace.functional.array.creation import zeros_like
from headrace.functional.array.manipulation import identity
from headrace.functional.control import cond
from headrace.functional.effects import update
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import AVERAGE, GRADIENT_SUM, FitState, OptimizerState
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import apply
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Variable, storage_of
from headrace.train.optim.optimizer import Optimizer, UpdateScalars
from headrace.train.step.gradients import Gradient, widened, working_dtype
from headrace.train.step.penalties import constrained
from headrace.train.step.rates import Clock


def optimizer_state_for(variable: Tensor, optimizer: Optimizer, state: FitState) -> OptimizerState:
    """What the optimiser has kept for the variable, with new slots for any that do not fit."""
    kept = state.optimizer_states.setdefault(variable, OptimizerState({}, state.step))
    dtype, storage = working_dtype(variable), storage_of(variable)

    def added(name: str, shape: tuple[int, ...], initial: Callable[[], ArrayLike]) -> bool:
        held = kept.slots[name].latest if name in kept.slots else None
        if is_new := held is None or (held.shape, held.dtype) != (shape, dtype):
            # The first step writes a copy, so this needs no memory of its own.
            first = np.broadcast_to(np.array(initial(), dtype), shape)
            kept.slots[name] = VariableStorage(first, False)
        return is_new

    for name, slot in optimizer.slots.items():
        shape = () if slot.scalar else storage.latest.shape
        if added(name, shape, functools.partial(float, slot.initial)):
            kept.since = state.step
    if optimizer.accumulation_steps > 1:
        added(GRADIENT_SUM, storage.latest.shape, float)
    if optimizer.ema_momentum is not None:
        added(AVERAGE, storage.latest.shape, storage.read)
    return kept


def touches_only_used_rows(variable: Tensor, optimizer: Optimizer) -> bool:
    free = not optimizer.weight_decay and "constraint" not in storage_of(variable).settings
    rests = optimizer.rests_without_gradient or optimizer.lazy
    whole = optimizer.accumulation_steps > 1
    return rests and free and not whole and variable.dtype == working_dtype(variable)


def needs_distinct_rows(optimizer: Optimizer) -> bool:
    """Plain descent is linear, so a row that is used twice can be updated twice."""
    clips = (optimizer.clip_value, optimizer.clip_norm, optimizer.clip_global_norm)
    return bool(optimizer.slots) or any(clips)


def accumulated(gradient: Gradient, kept: OptimizerState) -> Gradient:
    """The sum of this gradient and those since the last update."""
    return Gradient(gradient.values + _slot(gradient.values, kept, GRADIENT_SUM))


def use_averages(states: Mapping[VariableStorage, OptimizerState]) -> None:
    """Gives each variable its moving average."""
    for storage, kept in states.items():
        storage.replace(kept.slots[AVERAGE].value.astype(storage.latest.dtype, copy=False))


class Updates:
    """Adds the updates of one step, in the order in which Keras makes them."""

    def __init__(
        self,
        optimizer: Optimizer,
        clock: Clock,
        states: Mapping[Tensor, OptimizerState],
        groups: Mapping[Tensor, str | None],
    ) -> None:
        self._optimizer, self._clock, self._states, self._groups = optimizer, clock, states, groups
        # Without these two, a variable is written once, and already within its constraint.
        self._settles = optimizer.ema_momentum is not None or optimizer.accumulation_steps > 1

    def step(
        self,
        gradients: Callable[[], Mapping[Tensor, Gradient]],
        sums: Mapping[Tensor, Gradient],
        renewed: Mapping[Tensor, Tensor],
    ) -> None:
        """`gradients` builds those to apply, and `sums` are those to keep if no update is due.

        `renewed` has the values that layers have given variables in this step.
        """
        clock, span = self._clock, self._optimizer.accumulation_steps
        update(clock.counter, "assign", clock.steps + 1, None, None)

        def descend() -> None:
            for x, gradient in gradients().items():
                self._descend(x, renewed.get(x, x), gradient)
            for x, total in sums.items():
                set_whole(_slot(x, self._states[x], GRADIENT_SUM), zeros_like(total.values))

        def accumulate() -> None:
            for x, total in sums.items():
                set_whole(_slot(x, self._states[x], GRADIENT_SUM), total.values)
                if x in renewed:
                    set_whole(x, renewed[x])

        if span == 1:
            descend()
        else:
            cond(maths.equal((clock.steps + 1) % span, 0), descend, accumulate)
        for x in self._states if self._settles else ():
            self._settle(x)
        for x, value in renewed.items():
            if x not in self._states:
                set_whole(x, value)

    def _descend(self, variable: Tensor, start: Tensor, gradient: Gradient) -> None:
        optimizer, rows, kept = self._optimizer, gradient.rows, self._states[variable]
        scalars = self._clock.scalars(working_dtype(variable), kept.since, self._groups[variable])
        slots = {name: _slot(variable, kept, name) for name in optimizer.slots}
        descent, new = optimizer.descent(gradient.values, _read(slots, rows), scalars)
        if rows is None:
            value = self._decayed(start, scalars) - descent
            set_whole(variable, value if self._settles else constrained(variable, value))
        else:
            update(variable, "add", -descent, rows, None)
        for name, slot in slots.items():
            update(slot, "assign", new[name], rows if slot.ndim else None, None)

    def _settle(self, variable: Tensor) -> None:
        """Moves the variable's average, and then brings the variable within its constraint."""
        optimizer, done = self._optimizer, self._clock.updates
        value = present = widened(identity(variable))
        if (momentum := optimizer.ema_momentum) is not None:
            slot = _slot(variable, self._states[variable], AVERAGE)
            average = identity(slot) * momentum + value * (1 - momentum)
            if not optimizer.ema_from_start:
                average = maths.where(maths.equal(done, 0), value, average)
            set_whole(slot, average)
            if every := optimizer.ema_overwrite_every:
                value = maths.where(maths.equal((done + 1) % every, 0), average, value)
        if (value := constrained(variable, value)) is not present:
            set_whole(variable, value)

    def _decayed(self, start: Tensor, scalars: UpdateScalars) -> Tensor:
        value = widened(identity(start))
        if not (decay := self._optimizer.weight_decay):
            return value
        return value - value * (scalars.rate * decay if self._optimizer.scale_decay else decay)


def set_whole(variable: Tensor, value: Tensor) -> None:
    narrowed = value if value.dtype == variable.dtype else value.astype(variable.dtype)
    update(variable, "assign", narrowed, None, None)


def _slot(beside: Tensor, kept: OptimizerState, name: str) -> Tensor:
    return beside.graph.ir.source(Variable(kept.slots[name]), None)


def _read(slots: Mapping[str, Tensor], rows: Tensor | None) -> Mapping[str, Tensor]:
    """Each slot once, whole or by rows."""
    return {
        key: identity(x) if rows is None or not x.ndim else apply(Gather(0), x, rows)
        for key, x in slots.items()
    }
