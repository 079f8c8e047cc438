"""The optimisers of Keras and TF.js with their schedules, in the terms of `hr.optim`.

One that headrace lacks keeps a description in place of its name, for a fit to refuse it by.
"""

from __future__ import annotations

import enum
import math
from typing import Any, NamedTuple

from headrace.formats.common.json_fields import expected, number
from headrace.formats.common.signatures import has_type
from headrace.formats.keras.training.objects import is_users_own, read_object
from headrace.functional.training_setup import Record
from headrace.layers.dialect import Dialect


class Family(enum.Enum):
    """The sets of optimisers that have gone by the same names."""

    FIRST = enum.auto()  # of the separate Keras up to 2.3, and tf.keras up to TensorFlow 1.13
    LEGACY = enum.auto()  # OptimizerV2, which Keras 2.11 moved to `optimizers.legacy`
    RECENT = enum.auto()  # from Keras 2.11, and Keras 3
    TFJS = enum.auto()


class FileOptimizer(NamedTuple):
    record: Record
    family: Family
    scales_loss: bool  # the config is that of a LossScaleOptimizer around it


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
_RENAMED = {
    "lr": "learning_rate",
    "initial_accumulator_value": "initial_accumulator",
    "beta1": "beta_1",
    "beta2": "beta_2",
    "use_nesterov": "nesterov",
}
# In the order in which the recent optimisers look for the one that they apply.
_CLIPS = {"clipnorm": "clip_norm", "global_clipnorm": "clip_global_norm", "clipvalue": "clip_value"}
# Half precision is computed in float32, so no scale is needed.
_NO_EFFECT = ("name", "jit_compile", "is_legacy_optimizer", "loss_scale_factor")
_DECAY = ("initial_learning_rate", "decay_steps")
_SCHEDULES = {
    "ExponentialDecay": (*_DECAY, "decay_rate", "staircase"),
    "InverseTimeDecay": (*_DECAY, "decay_rate", "staircase"),
    "PiecewiseConstantDecay": ("boundaries", "values"),
    "PolynomialDecay": (*_DECAY, "end_learning_rate", "power", "cycle"),
    "CosineDecay": (*_DECAY, "alpha", "warmup_target", "warmup_steps"),
    "CosineDecayRestarts": (
        "initial_learning_rate",
        "first_decay_steps",
        "t_mul",
        "m_mul",
        "alpha",
    ),
}


def read_optimizer(given: Any, dialect: Dialect) -> FileOptimizer:
    name, config = read_object(given)
    expected(config, dict)
    if name.startswith("LossScaleOptimizer") and not is_users_own(given):
        inner = config.get("inner_optimizer") or config["optimizer"]
        return read_optimizer(inner, dialect)._replace(scales_loss=True)
    family = _family(config, dialect)
    if family is Family.RECENT and not dialect.keras3:
        name = name.removeprefix("Custom>")  # these registered themselves as a user would
    absent = {"adamw": family is not Family.RECENT, "momentum": family is not Family.TFJS}
    if name.lower() not in _OPTIMIZERS:
        record = _record(name)
    elif is_users_own(given) or absent.get(name.lower()):
        record = _record(f"a user's own {name}")
    else:
        record = _translated(name, config, family, dialect)
    return FileOptimizer(record, family, scales_loss=False)


def _family(config: dict[str, Any], dialect: Dialect) -> Family:
    if dialect.tfjs:
        return Family.TFJS
    by_name = not config and dialect.since(2, 11)
    if dialect.keras3 or by_name or "jit_compile" in config:
        return Family.RECENT
    return Family.FIRST if dialect.multi_backend or "lr" in config else Family.LEGACY


def _translated(name: str, stated: dict[str, Any], family: Family, dialect: Dialect) -> Record:
    """Each key is taken out of `given` as it is used, and any that is left refuses the fit."""
    ours, options = _OPTIMIZERS[name.lower()]
    given = {_RENAMED.get(key, key): x for key, x in stated.items() if x is not None}
    old = family in (Family.FIRST, Family.LEGACY)
    if ours == "RMSProp" and family is Family.TFJS:
        given["rho"] = given.pop("decay", 0.9)
    if ours == "RMSProp" and family is Family.RECENT and not dialect.since(2, 11):
        return _record("the experimental RMSprop of Keras before 2.11")
    taken = (*options, *["weight_decay"] * (family is Family.RECENT))
    config = {key: given.pop(key) for key in taken if key in given}

    clips = {_CLIPS[key]: limit for key in _CLIPS if (limit := number(given.pop(key, 0))) > 0}
    if old and len(clips) > 1:
        return _record(f"{name} with two kinds of clipping")
    for kind, limit in list(clips.items())[:1]:
        config["clip_global_norm" if kind == "clip_norm" and dialect.multi_backend else kind] = (
            limit
        )
        # Keras 2 clips the sparse gradients of TensorFlow, but for the separate one's `clipnorm`.
        is_sparse = dialect.backend == "tensorflow" and not (dialect.keras3 or dialect.tfjs)
        if is_sparse and (kind == "clip_value" or family is not Family.FIRST):
            config["clip_lookups"] = True

    rate = _rate(given.pop("learning_rate", 0.01 if ours == "SGD" else 0.001))
    if ours == "Nadam":
        decay = given.pop("schedule_decay" if family is Family.FIRST else "decay", 0.004)
        config["momentum_decay"] = decay if old else 1.0
    elif decay := number(given.pop("decay", 0)):
        if isinstance(rate, dict):
            return _record(f"{name} with both a schedule and a decay")
        rate = _record("InverseTimeDecay", initial=rate, steps=1 / decay)
    config["learning_rate"] = rate

    if old and ours in ("RMSProp", "Adagrad") and not config.get("momentum"):
        config["epsilon_in_root"] = False
    if ours == "Adagrad" and family is Family.FIRST:
        config["initial_accumulator"] = 0.0
    if family is Family.LEGACY and (ours in ("AdaMax", "Adadelta") or config.get("momentum")):
        config["lazy"] = True  # TensorFlow's sparse kernels leave the other rows as they are
    if ours in ("Adam", "AdamW") and given.pop("amsgrad", False):
        ours = "AMSGrad"

    config |= _averaging(given, dialect) if family is Family.RECENT else {}
    if (
        "accumulation_steps" in config
        and not dialect.since(3, 5)
        and _reads_each_batch(ours, config)
    ):
        return _record(f"{name} with the gradient accumulation of Keras before 3.5")
    if left := [key for key in given if key not in _NO_EFFECT]:
        return _record(f"{name} with {left[0]}")
    return _record(ours, **config)


def _averaging(given: dict[str, Any], dialect: Dialect) -> dict[str, Any]:
    """Takes out the options that average gradients over batches, and weights over steps."""
    momentum, every = given.pop("ema_momentum", 0.99), given.pop("ema_overwrite_frequency", None)
    config = {}
    if given.pop("use_ema", False):
        config["ema_momentum"], config["ema_overwrite_every"] = momentum, every or None
        config["ema_from_start"] = not dialect.keras3
    if steps := given.pop("gradient_accumulation_steps", None):
        config["accumulation_steps"] = steps
    return config


def _reads_each_batch(name: str, config: dict[str, Any]) -> bool:
    """Whether it matters that Keras before 3.5 counted, clipped and decayed by the batch."""
    acts = config.get("weight_decay") or config.keys() & {"ema_momentum", *_CLIPS.values()}
    return bool(acts) or name not in ("SGD", "RMSProp", "Adagrad", "Adadelta")


def _record(name: str, /, **config: Any) -> Record:
    return {"class": name, "config": config}


def _rate(given: Any) -> float | Record:
    if not isinstance(given, dict):
        return number(given)
    name, config = read_object(given)
    if name not in _SCHEDULES or is_users_own(given) or config.keys() - {"name", *_SCHEDULES[name]}:
        return _record(f"the schedule {name}" + " of a user's own" * (name in _SCHEDULES))
    config = {key: x for key, x in config.items() if key != "name" and x is not None}
    for key, value in config.items():
        if not has_type(value, list[float] if key in ("boundaries", "values") else float):
            raise ValueError(f"the schedule's {key} is no number")
    initial, steps = (config[key] if key in _SCHEDULES[name] else 0 for key in _DECAY)
    match name:
        case "ExponentialDecay":
            kind = "StepDecay" if config.get("staircase") else name
            return _record(kind, initial=initial, steps=steps, factor=config["decay_rate"])
        case "PiecewiseConstantDecay":  # a boundary of Keras's is the last step of its rate
            boundaries = [math.floor(last) + 1 for last in config["boundaries"]]
            return _record("PiecewiseConstant", boundaries=boundaries, rates=config["values"])
        case "InverseTimeDecay":
            hold = steps if config.get("staircase") else 1
            return _record(name, initial=initial, steps=steps / config["decay_rate"], hold=hold)
        case "PolynomialDecay":
            final, power, cycle = (config[key] for key in ("end_learning_rate", "power", "cycle"))
            return _record(
                name, initial=initial, steps=steps, final=final, power=power, cycle=cycle
            )
        case "CosineDecayRestarts":
            return _record(
                "CosineRestarts",
                initial=initial,
                steps=config["first_decay_steps"],
                final=initial * config["alpha"],
                growth=config["t_mul"],
                factor=config["m_mul"],
            )
        case _:
            target = config.get("warmup_target")
            peak = initial if target is None else target
            decay = _record(name, initial=peak, steps=steps, final=peak * config.get("alpha", 0))
            if target is None or not config.get("warmup_steps"):
                return decay
            return _record("WarmUp", rate=decay, steps=config["warmup_steps"], initial=initial)
