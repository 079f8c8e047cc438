"""A file's losses, training configuration and updater state, as the defaults of a fit.

None of it can fail a load: what headrace lacks becomes an optimiser that only `fit` refuses.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.formats.common.json_fields import expected, number
from headrace.formats.common.opaque import BAD_VALUE
from headrace.formats.samediff.container import Model
from headrace.functional.array import reductions
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import FitState, OptimizerState, Record, TrainingSetup
from headrace.ir.dtypes import FLOAT32, Array, kind_of
from headrace.ops.state.storage import VariableStorage, frozen
from headrace.ops.state.variables import Variable

_COLUMNS = {
    "dataSetFeatureMapping": "features",
    "dataSetLabelMapping": "labels",
    "dataSetFeatureMaskMapping": "features_mask",
    "dataSetLabelMaskMapping": "labels_mask",
}

_READ = (*_COLUMNS, "updater", "regularization", "minimize", "iterationCount", "epochCount")
# They say what a fit reports.
_WITHOUT_EFFECT = (
    *("trainEvaluations", "trainEvaluationLabels", "initialLossDataType"),
    *("validationEvaluations", "validationEvaluationLabels"),
)
# The values at which these change nothing.
_NEUTRAL = {
    "computeDataType": "FLOAT",
    "masterWeightDataType": "FLOAT",
    "gradientAccumulationSteps": 1,
}

_AVERAGES = {"M": "mean", "V": "square"}
# For each of our optimisers, the slots that SameDiff's keys stand for.
_SLOTS = {
    "SGD": {"V": "velocity"},
    "Adam": _AVERAGES,
    "PlainNadam": _AVERAGES,
    "AMSGrad": _AVERAGES | {"V_HAT": "largest"},
    "AdaMax": {"M": "mean", "V": "largest"},
    "AdaBelief": {"M": "mean", "S": "square"},
    "RMSProp": {"G": "square"},
    "Adagrad": {"grad": "square"},
    "Adadelta": {"msg": "square", "msdx": "step_square"},
}


class _Lacking(Exception):
    """Names a part of the configuration that headrace has no equal of."""


def set_up(graph: Builder, model: Model, tensors: Mapping[str, Tensor]) -> None:
    setup, config = TrainingSetup(), dict[str, Any]()
    try:
        config = expected(json.loads(model.training or "{}"), dict)
        setup.columns = _columns(config, tensors)
        _require_understood(config, model)
        if config.get("updater"):
            _add_optimizer(setup, config)
            _add_state(setup, config, model, tensors)
    except _Lacking as lacking:
        setup.optimizer = _record(str(lacking))
    except (*BAD_VALUE, RecursionError):
        setup.optimizer = _record("an updater whose configuration is damaged")
    graph.ir.metadata.setup = setup
    minimise = config.get("minimize") is not False
    graph.losses = {
        name: _objective(x, minimise)
        for name in model.losses
        if kind_of((x := tensors[name]).dtype) == "f" and x.producer.block is graph.ir.root
    }


def _require_understood(config: Mapping[str, Any], model: Model) -> None:
    neutral = {**_NEUTRAL, "lossVariables": list(model.losses)}
    for key, value in config.items():
        if key not in (*_READ, *_WITHOUT_EFFECT) and value not in (None, [], neutral.get(key)):
            raise _Lacking(f"the setting {key} = {json.dumps(value)[:80]}")


def _objective(loss: Tensor, minimise: bool) -> Tensor:
    """SameDiff follows the sum of a loss's elements, and `fit` would take their mean."""
    if loss.ndim == 0 and minimise:
        return loss
    with loss.graph.scope(loss.name):
        return reductions.sum(loss) if minimise else -reductions.sum(loss)


def _columns(config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As a DataSet names its arrays, and numbered as those of a MultiDataSet are."""
    columns = {}
    for key, column in _COLUMNS.items():
        names = expected(config.get(key) or [], list)
        for place, name in enumerate(names):
            if expected(name, str) in tensors:
                columns[column if len(names) == 1 else f"{column}_{place}"] = tensors[name]
    return columns


def _record(kind: str, **config: Any) -> Record:
    return {"class": kind, "config": config}


def _kind(given: Mapping[str, Any]) -> str:
    return str(expected(given, dict)["@class"]).rpartition(".")[2]


def _add_optimizer(setup: TrainingSetup, config: Mapping[str, Any]) -> None:
    setup.optimizer = _updater(config["updater"])
    options = setup.optimizer["config"]
    for item in expected(config.get("regularization") or [], list):
        match _kind(item):
            case "L1Regularization":
                setup.l1 += _fixed(item, "l1")
            case "L2Regularization":  # SameDiff's penalty has a half in it
                setup.l2 += _fixed(item, "l2") / 2
            case "WeightDecay" if "weight_decay" not in options:
                options |= {"weight_decay": _fixed(item, "coeff"), "scale_decay": item["applyLR"]}
            case other:
                raise _Lacking(f"the regularisation {other}")


def _fixed(item: Mapping[str, Any], key: str) -> float:
    if _kind(item[key]) != "FixedSchedule":
        raise _Lacking(f"{_kind(item)} on a {_kind(item[key])}")
    return _number(item[key]["value"])


def _number(given: Any) -> float:
    """Finite, so that a saved graph can hold it."""
    return float(np.asarray_chkfinite(number(given)))


def _updater(given: Mapping[str, Any]) -> Record:
    def of(kind: str, keys: Mapping[str, str], **fixed: Any) -> Record:
        schedule = given.get("learningRateSchedule")
        rate = _schedule(schedule) if schedule else _number(given["learningRate"])
        stated = {ours: _number(given[theirs]) for theirs, ours in keys.items()}
        return _record(kind, learning_rate=rate, **(stated | fixed))

    adam = {"beta1": "beta_1", "beta2": "beta_2", "epsilon": "epsilon"}
    match kind := _kind(given):
        case "Sgd":
            return of("SGD", {})
        case "Nesterovs" if given.get("momentumISchedule") or given.get("momentumSchedule"):
            raise _Lacking("Nesterovs with its momentum on a schedule")
        case "Nesterovs":
            return of("SGD", {"momentum": "momentum"}, nesterov=True)
        case "Adam" | "AMSGrad" | "AdaBelief":
            return of(kind, adam)
        case "Nadam":
            return of("PlainNadam", adam)
        case "AdaMax":  # it does not use the epsilon that it is given
            return of(kind, adam, epsilon=1e-32)
        case "RmsProp":
            keys, start = {"rmsDecay": "rho", "epsilon": "epsilon"}, _number(given["epsilon"])
            return of("RMSProp", keys, initial_accumulator=start, epsilon_in_root=False)
        case "AdaGrad":
            keys = {"epsilon": "epsilon"}
            return of("Adagrad", keys, initial_accumulator=1e-6, epsilon_in_root=False)
        case "AdaDelta":
            return _record("Adadelta", rho=_number(given["rho"]), epsilon=_number(given["epsilon"]))
    raise _Lacking(f"the updater {kind}")


def _schedule(given: Mapping[str, Any]) -> float | Record:
    def of(kind: str, **keys: str) -> Record:
        return _record(kind, **{ours: _number(given[theirs]) for ours, theirs in keys.items()})

    match _kind(given):
        case "FixedSchedule":
            return _number(given["value"])
        case "ExponentialSchedule":
            rate = of("ExponentialDecay", initial="initialValue", factor="gamma")
            rate["config"]["steps"] = 1
        case "StepSchedule":
            rate = of("StepDecay", initial="initialValue", steps="step", factor="decayRate")
        case "InverseSchedule":
            rate = of("InverseTimeDecay", initial="initialValue", power="power")
            rate["config"]["steps"] = 1 / _number(given["gamma"])
        case "PolySchedule":
            rate = of("PolynomialGrowth", initial="initialValue", steps="maxIter", power="power")
        case "SigmoidSchedule":
            rate = of("Logistic", height="initialValue", middle="stepSize", steepness="gamma")
        case "CycleSchedule":
            rates = {
                "low": "initialLearningRate",
                "high": "maxLearningRate",
                "factor": "annealingDecay",
            }
            rate = of("Cyclic", **rates, steps="cycleLength", annealing="annealingLength")
        case "MapSchedule":
            starts, values = zip(
                *sorted((int(k), x) for k, x in expected(given["values"], dict).items()),
                strict=True,
            )
            rate = _record(
                "PiecewiseConstant", boundaries=starts[1:], rates=[*map(_number, values)]
            )
        case "CosineWarmupSchedule":
            rate = of("CosineDecay", initial="maxLR", final="minLR", steps="totalSteps")
            if rising := _number(given["warmupSteps"]):
                rate["config"]["steps"] -= rising
                rate = _record("WarmUp", rate=rate, steps=rising)
        case other:
            raise _Lacking(f"the schedule {other}")
    return _record("ByEpoch", rate=rate) if given.get("scheduleType") == "EPOCH" else rate


def _add_state(
    setup: TrainingSetup, config: Mapping[str, Any], model: Model, tensors: Mapping[str, Tensor]
) -> None:
    step, epoch = (int(number(config.get(key) or 0)) for key in ("iterationCount", "epochCount"))
    if not 0 <= min(step, epoch) <= max(step, epoch) < 2**31:
        raise ValueError
    setup.state = state = FitState(step, epoch)
    slots = _SLOTS[(setup.optimizer or {})["class"]]
    for name, x in tensors.items():
        if not isinstance(x.producer.op, Variable) or kind_of(x.dtype) != "f":
            continue
        stored = model.state.get(name, {})
        if not stored and step and "M" in slots:  # such averages are corrected by the file's count
            stored = dict.fromkeys(slots, np.zeros_like(x.value))
        if len(stored) == len(slots) == 1:
            stored = dict(zip(slots, stored.values(), strict=True))
        if stored.keys() == slots.keys() and all(_fits(array, x) for array in stored.values()):
            state.optimizer_states[x] = OptimizerState(
                {slots[key]: _slot(stored[key], x) for key in slots}
            )
        elif stored:
            setup.state_fault = f"The updater's state does not fit '{name}'."


def _fits(array: Array, x: Tensor) -> bool:
    return kind_of(array.dtype) == "f" and array.squeeze().shape == x.value.squeeze().shape


def _slot(array: Array, x: Tensor) -> VariableStorage:
    dtype = FLOAT32 if x.dtype.itemsize < 4 else x.dtype
    return VariableStorage(frozen(array.astype(dtype).reshape(x.value.shape)), False)
