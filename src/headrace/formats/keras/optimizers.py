"""The optimisers of Keras and TF.js with their schedules and state, in the terms of `hr.optim`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.formats.keras.configs import plain_object
from headrace.graph.dtypes import FLOAT32, FLOAT64, Array
from headrace.layers.site import Dialect
from headrace.ops.sources import Cell, frozen
from headrace.ops.tensor import Tensor
from headrace.ops.training_setup import FitState, Memory, Record

_BETAS = ("beta_1", "beta_2", "epsilon")
# By Keras's name in lower case: ours, and the options that both have.
_OPTIMIZERS = {
    "sgd": ("SGD", ("momentum", "nesterov")),
    "momentum": ("SGD", ("momentum", "nesterov")),
    "adam": ("Adam", _BETAS),
    "adamw": ("AdamW", _BETAS),
    "adamax": ("AdaMax", _BETAS),
    "nadam": ("Nadam", _BETAS),
    "rmsprop": ("RMSProp", ("rho", "momentum", "epsilon", "centered")),
    "adagrad": ("Adagrad", ("initial_accumulator", "epsilon")),
    "adadelta": ("Adadelta", ("rho", "epsilon")),
}
_SHARED = ("weight_decay", "clip_value", "clip_norm", "clip_global_norm")
_RENAMED = {
    "lr": "learning_rate",
    "clipvalue": "clip_value",
    "clipnorm": "clip_norm",
    "global_clipnorm": "clip_global_norm",
    "initial_accumulator_value": "initial_accumulator",
    "beta1": "beta_1",
    "beta2": "beta_2",
    "use_nesterov": "nesterov",
}
_LACKING = ("use_ema", "gradient_accumulation_steps")


def optimizer_record(keras: Record, dialect: Dialect) -> Record:
    """One that headrace lacks keeps a name for `fit` to refuse it by."""
    name = str(keras["class"]).rpartition(">")[2]
    given = {_RENAMED.get(key, key): x for key, x in keras["config"].items() if x is not None}
    if name.startswith("LossScaleOptimizer"):  # half precision is computed in float32 here
        return optimizer_record(plain_object(given["inner_optimizer"]), dialect)
    if lacking := [key for key in _LACKING if given.get(key)]:
        name = f"{name} with {lacking[0]}"
    if name.lower() not in _OPTIMIZERS:
        return _record(name)
    ours, options = _OPTIMIZERS[name.lower()]
    if ours == "RMSProp" and dialect.tfjs:
        given["rho"] = given.pop("decay", 0.9)
    config = {key: given[key] for key in (*options, *_SHARED) if key in given}
    config["learning_rate"] = _rate(given.get("learning_rate", 0.01 if ours == "SGD" else 0.001))
    legacy = not _is_recent(keras, dialect) and not dialect.tfjs
    if ours == "Nadam":
        stated = given.get("schedule_decay", given.get("decay", 0.004))
        config["momentum_decay"] = stated if legacy else 1.0
    elif decay := given.get("decay"):
        config["learning_rate"] = _record(
            "InverseTimeDecay", initial=config["learning_rate"], steps=1 / decay
        )
    if legacy and ours in ("RMSProp", "Adagrad") and not config.get("momentum"):
        config["epsilon"] = config.get("epsilon", 1e-7) ** 2  # it stood outside the root
    if ours == "Adagrad" and legacy:
        config.setdefault("initial_accumulator", 0.0)
    return _record("AMSGrad" if given.get("amsgrad") else ours, **config)


def _is_recent(keras: Record, dialect: Dialect) -> bool:
    """Keras 2.11 brought new optimisers under the old names."""
    return dialect.keras3 or "jit_compile" in keras["config"]


def _record(name: str, /, **config: Any) -> Record:
    return {"class": name, "config": config}


def _rate(given: Any) -> float | Record:
    if not isinstance(given, dict):
        return float(given)
    name, config = plain_object(given).values()
    initial, steps = config.get("initial_learning_rate"), config.get("decay_steps")
    match name:
        case "ExponentialDecay":
            kind = "StepDecay" if config.get("staircase") else name
            return _record(kind, initial=initial, steps=steps, factor=config["decay_rate"])
        case "PiecewiseConstantDecay":  # a boundary of Keras's is the last step of its rate
            boundaries = [math.floor(last) + 1 for last in config["boundaries"]]
            return _record("PiecewiseConstant", boundaries=boundaries, rates=config["values"])
        case "InverseTimeDecay" if not config.get("staircase"):
            return _record(name, initial=initial, steps=steps / config["decay_rate"])
        case "PolynomialDecay" if not config.get("cycle"):
            final, power = config["end_learning_rate"], config["power"]
            return _record(name, initial=initial, steps=steps, final=final, power=power)
        case "CosineDecay":
            target = config.get("warmup_target")
            peak = initial if target is None else target
            decay = _record(name, initial=peak, steps=steps, final=peak * config.get("alpha", 0))
            if target is None or not config["warmup_steps"]:
                return decay
            return _record("WarmUp", rate=decay, steps=config["warmup_steps"], initial=initial)
    variant = next((f" with {key}" for key in ("staircase", "cycle") if config.get(key)), "")
    return _record(f"Keras's schedule {name}{variant}")


def state_of(
    ours: Record,
    keras: Record,
    dialect: Dialect,
    stored: Sequence[Array],
    variables: Sequence[Tensor],
) -> FitState:
    """Deals the optimiser's list of arrays out to the variables. A misfit is a ValueError."""
    arrays, state = list(stored), FitState()
    if not arrays[0].ndim:  # the oldest files count no steps for some optimisers
        state.step = int(arrays.pop(0))
    if dialect.keras3 and not isinstance(ours["config"]["learning_rate"], dict):
        del arrays[0]  # the learning rate, which the config has too
    if not arrays:  # it has no slots, or has not yet been used
        return state
    state.memories = {x: Memory({}) for x in variables}
    if ours["class"] == "Nadam":
        if len(arrays) % 2:
            product = arrays.pop(-1 if dialect.keras3 else 0)
        else:
            product = _product_of_momenta(ours["config"], state.step)
        for x, memory in state.memories.items():
            memory.slots["product"] = _slot(product, x, ())
    groups = _slot_groups(ours["class"], ours["config"])
    if not _is_recent(keras, dialect):
        groups = [[name] for group in groups for name in group]
    order = [(x, name) for group in groups for x in variables for name in group]
    unused = arrays[len(order) :]  # some versions keep slots for options that are off
    if order and any(array.size > 1 for array in unused):
        raise ValueError
    for (x, name), array in zip(order, arrays[: len(order)], strict=True):
        state.memories[x].slots[name] = _slot(array, x, x.shape)
    return state


def _product_of_momenta(config: Mapping[str, Any], steps: int) -> Array:
    """Nadam's, which some versions do not store. It underflows long before the last step here."""
    decays = 0.96 ** (np.arange(1, min(steps, 10**6) + 1) * config["momentum_decay"])
    return np.asarray(np.prod(config.get("beta_1", 0.9) * (1 - decays / 2)))


def _slot_groups(name: str, config: Mapping[str, Any]) -> list[list[str]]:
    """Keras lists each group in turn: for each variable, the group's slots."""
    velocity = [["velocity"]] * bool(config.get("momentum"))
    return {
        "SGD": velocity,
        "AMSGrad": [["mean", "square"], ["largest"]],
        "AdaMax": [["mean", "largest"]],
        "RMSProp": [["square"], *velocity, *[["mean"]] * bool(config.get("centered"))],
        "Adagrad": [["square"]],
        "Adadelta": [["square", "step_square"]],
    }.get(name, [["mean", "square"]])


def _slot(array: Array, variable: Tensor, shape: object) -> Cell:
    if array.shape != shape:
        raise ValueError
    return Cell(frozen(np.asarray(array, FLOAT64 if variable.dtype == FLOAT64 else FLOAT32)), False)
