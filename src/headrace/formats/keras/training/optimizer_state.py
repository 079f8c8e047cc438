"""Deals an optimiser's stored arrays out to the variables: by name where they have one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace.formats.common.json_fields import number
from headrace.formats.keras.training.optimizers import Family, FileOptimizer
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import AVERAGE, GRADIENT_SUM, FitState, OptimizerState
from headrace.ir.dtypes import FLOAT32, FLOAT64, Array
from headrace.layers.dialect import Dialect
from headrace.ops.state.storage import VariableStorage, frozen

Stored: TypeAlias = Sequence[tuple[str, Array]]  # with the names that the file has for them
Trainable: TypeAlias = Sequence[tuple[Tensor, str]]  # likewise. A shared one may be repeated
Dealt: TypeAlias = Mapping[Tensor, Sequence[Array]]  # each variable's, in the order of its slots

_COMMON_SLOTS = {"ema_momentum": AVERAGE, "accumulation_steps": GRADIENT_SUM}


def state_of(
    optimizer: FileOptimizer, dialect: Dialect, stored: Stored, trainable: Trainable
) -> FitState:
    """The variables are in Keras's order, with their names in the file. A misfit is a ValueError.

    A stored learning rate goes into the optimiser's record, which may have had only its name.
    """
    kind, config = optimizer.record["class"], optimizer.record["config"]
    rest, state = list(stored), FitState()
    counters = [place for place, (name, _) in enumerate(rest) if name.endswith("/iteration")]
    if optimizer.scales_loss and len(counters) > 1:  # Keras 3's .h5 lists the wrapper's own first
        del rest[: counters[1]]
    if not rest[0][1].ndim:  # the oldest files count no steps for some optimisers
        state.step = int(number(rest.pop(0)[1].item()))
    if dialect.keras3 and not isinstance(config["learning_rate"], dict):
        config["learning_rate"] = number(rest.pop(0)[1].item())
    # Those of all optimisers come first: by variable, and from Keras 3.10 by kind.
    common = [slot for option, slot in _COMMON_SLOTS.items() if option in config]
    groups = [[x] for x in common] if dialect.version >= (3, 10) else [common] * bool(common)
    groups += _slot_groups(kind, config)
    if not rest or not groups:  # it has not yet been used, or needs no slots
        return state
    if optimizer.family is Family.TFJS and kind not in ("Adam", "Adagrad", "RMSProp"):
        raise ValueError  # the others' slots hold other quantities than Keras's
    if optimizer.family is Family.TFJS and not config.get("momentum"):
        rest = [(name, array) for name, array in rest if not name.endswith("/momentum")]
    product = None
    if kind == "Nadam":
        product = _take_product(rest, len(common), dialect, config, state.step)
    if optimizer.family is not Family.RECENT:
        groups = [[name] for group in groups for name in group]
    variables = dict(trainable)
    # The separate Keras keeps slots for a shared weight once for each model that lists it.
    listed = [x for x, _ in trainable] if dialect.multi_backend else list(variables)
    dealt = _by_name(rest, variables) or _by_order(rest, listed, groups, dialect)
    if optimizer.family is Family.RECENT and len(dealt) < len(variables):
        raise ValueError  # it was built for other variables, as where the file has lost a flag
    names = [name for group in groups for name in group]
    for x, arrays in dealt.items():
        slots = {name: _slot(array, x, x.shape) for name, array in zip(names, arrays, strict=True)}
        extra = {} if product is None else {"product": _slot(product, x, ())}
        state.optimizer_states[x] = OptimizerState(slots | extra)
    return state


def _by_name(stored: Stored, variables: Mapping[Tensor, str]) -> Dealt:
    """A slot's name holds its variable's, with "/" or "_" between the words. Empty if none does.

    The slots of a variable that was frozen after the training have no owner here.
    """
    owners = {_words(name): x for x, name in variables.items()}
    if len(owners) < len(variables):
        return {}
    longest = max(map(len, owners), default=0)
    found: defaultdict[Tensor, list[Array]] = defaultdict(list)
    for name, array in stored:
        words = _words(name)
        # It ends the name, but for the slot's own, which has up to three words.
        ends = (None, -1, -2, -3)
        spans = (words[:end][-size:] for size in range(longest, 0, -1) for end in ends)
        if (x := next((owners[span] for span in spans if span in owners), None)) is not None:
            found[x].append(array)
    return found


def _words(name: str) -> tuple[str, ...]:
    return tuple(name.removesuffix(":0").replace("/", "_").split("_"))


def _by_order(
    stored: Stored, variables: Sequence[Tensor], groups: Sequence[Sequence[str]], dialect: Dialect
) -> Dealt:
    """Keras lists each group in turn: for each variable, the group's slots."""
    if dialect.multi_backend and not dialect.since(2, 0, 6):
        raise ValueError  # it sorted the variables by names that the file does not hold
    order = [place for group in groups for place in range(len(variables)) for _ in group]
    arrays = [array for _, array in stored]
    # The first Adam keeps a stub for each variable in the place of AMSGrad's slot.
    if [array.shape for array in arrays[len(order) :]] == [(1,)] * len(variables):
        del arrays[len(order) :]
    dealt: list[list[Array]] = [[] for _ in variables]
    for place, array in zip(order, arrays, strict=True):
        dealt[place].append(array)
    return dict(zip(variables, dealt, strict=True))


def _slot_groups(name: str, config: Mapping[str, Any]) -> list[list[str]]:
    velocity = [["velocity"]] * bool(config.get("momentum"))
    return {
        "SGD": velocity,
        "AMSGrad": [["mean", "square"], ["largest"]],
        "AdaMax": [["mean", "largest"]],
        "RMSProp": [["square"], *velocity, *[["mean"]] * bool(config.get("centered"))],
        "Adagrad": [["square"]],
        "Adadelta": [["square", "step_square"]],
    }.get(name, [["mean", "square"]])


def _take_product(
    stored: list[tuple[str, Array]],
    common: int,
    dialect: Dialect,
    config: Mapping[str, Any],
    steps: int,
) -> Array:
    """Nadam's product of momenta. It lies before its slots, from Keras 3.10 behind, or nowhere.

    Before those, each variable has so many `common` slots.
    """
    variables, odd = divmod(len(stored), common + 2)
    if odd:
        scalars = [place for place in (variables * common, -1) if not stored[place][1].ndim]
        return stored.pop(scalars[-1 if dialect.version >= (3, 10) else 0])[1]
    # It underflows long before the last step here.
    decays = 0.96 ** (np.arange(1, min(steps, 10**6) + 1) * number(config["momentum_decay"]))
    return np.asarray(np.prod(number(config.get("beta_1", 0.9)) * (1 - decays / 2)))


def _slot(array: Array, variable: Tensor, shape: object) -> VariableStorage:
    if array.shape != shape:
        raise ValueError
    return VariableStorage(
        frozen(np.asarray(array, FLOAT64 if variable.dtype == FLOAT64 else FLOAT32)), False
    )
