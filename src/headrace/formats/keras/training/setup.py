"""What `model.compile` was given, as the defaults of a fit. None of it can fail a load."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.formats.common.json_fields import number
from headrace.formats.common.opaque import BAD_VALUE
from headrace.formats.keras import configs
from headrace.formats.keras.files import Model
from headrace.formats.keras.outputs import last_layer
from headrace.formats.keras.training import groups
from headrace.formats.keras.training.losses import loss_record
from headrace.formats.keras.training.optimizer_state import Trainable, state_of
from headrace.formats.keras.training.optimizers import Family, read_optimizer
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import OutputLoss, TrainingSetup
from headrace.ir.dtypes import FLOAT32

_MISFIT = "The file's optimiser state does not fit its trainable weights."


def setup_of(
    graph: Builder, model: Model, outputs: Sequence[Tensor], trainable: Trainable
) -> TrainingSetup:
    """The outputs and the trainable variables are in Keras's order, the latter with names."""
    setup = TrainingSetup()
    try:
        setup.losses = _losses(graph, model, outputs)
    except BAD_VALUE:
        unread = "one whose config does not fit the outputs"
        setup.losses = [OutputLoss(outputs[0], {"class": unread, "config": {}})]
    if not (given := _optimizer_config(model)):
        return setup
    setup.optimizer = {"class": "an optimiser whose config is damaged", "config": {}}
    with contextlib.suppress(*BAD_VALUE):
        if groups.is_grouped(given):
            return _with_groups(setup, given, model, trainable)
        optimizer = read_optimizer(given, model.dialect)
        setup.optimizer = optimizer.record
        clips = optimizer.record["config"].get("clip_global_norm")
        if clips and model.dialect.multi_backend and len(dict(trainable)) < len(trainable):
            lacking = "a clipnorm that counts the gradient of a shared layer twice"
            setup.optimizer = {"class": lacking, "config": {}}
        if (stored := model.compiled.state) and optimizer.record["config"]:
            setup.state_fault = _MISFIT
            setup.state = state_of(optimizer, model.dialect, stored, trainable)
            setup.state_fault = None
    return setup


def _with_groups(
    setup: TrainingSetup, given: Any, model: Model, trainable: Trainable
) -> TrainingSetup:
    try:
        found = groups.groups_of(given, model, trainable)
        setup.optimizer = groups.record_of(found)
    except groups.LackingError as error:
        setup.optimizer = {"class": str(error), "config": {}}
    if setup.optimizer["config"] and (stored := model.compiled.state):
        setup.state_fault = _MISFIT
        setup.state = groups.grouped_state(found, model.dialect, stored)
        setup.state_fault = None
    return setup


def count_with_slots(model: Model, trainable: Trainable) -> int:
    """How many of these variables the optimiser's state has slots for. 0 if it does not fit."""
    try:
        optimizer = read_optimizer(_optimizer_config(model), model.dialect)
        if optimizer.family is not Family.LEGACY and optimizer.record["class"] == "SGD":
            optimizer.record["config"]["momentum"] = True  # it keeps velocities even without
        state = state_of(optimizer, model.dialect, model.compiled.state, trainable)
    except BAD_VALUE:
        return 0
    return len(state.optimizer_states)


def _optimizer_config(model: Model) -> Any:
    return model.compiled.config.get("optimizer_config") or model.compiled.config.get("optimizer")


def _losses(graph: Builder, model: Model, outputs: Sequence[Tensor]) -> list[OutputLoss]:
    keys, compiled = {x: key for key, x in graph.outputs.items()}, model.compiled.config

    def for_each(given: Any) -> list[Any]:
        given = configs.decoded(given)
        if isinstance(given, list | tuple):
            return list(given)
        if isinstance(given, dict) and not given.keys() & {"class_name", "className"}:
            if given.keys() - {name for x in outputs for name in (keys[x], x.name)}:
                raise LookupError
            return [given.get(keys[x], given.get(x.name)) for x in outputs]
        return [given] * len(outputs)

    whole = configs.read_entry(model.config)
    named, weighed = compiled.get("loss"), compiled.get("loss_weights")
    by_output = isinstance(named, dict) and "class_name" not in named
    if isinstance(weighed, dict) and not by_output and model.dialect.version >= (3, 5):
        weighed = configs.leaves(configs.decoded(weighed))  # in the order of the sorted keys
    losses, weights = for_each(named), for_each(weighed)
    return [
        OutputLoss(
            x,
            loss_record(loss, model.dialect, last_layer(whole, place), x.dtype == FLOAT32),
            1.0 if weight is None else number(np.asarray(weight).item()),
            None if model.dialect.tfjs else graph.ir.metadata.masks.get(x),
        )
        for place, (x, loss, weight) in enumerate(zip(outputs, losses, weights, strict=True))
        if loss is not None
    ]
