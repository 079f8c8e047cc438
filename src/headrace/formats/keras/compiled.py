"""What `model.compile` was given, as the defaults of a fit. None of it can fail a load."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from headrace.formats.keras import configs
from headrace.formats.keras.files import Model
from headrace.formats.keras.optimizers import optimizer_record, state_of
from headrace.ops.builder import Builder
from headrace.ops.tensor import Tensor
from headrace.ops.training_setup import OutputLoss, Record, TrainingSetup

_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def setup_of(
    graph: Builder, model: Model, outputs: Sequence[Tensor], trainable: Sequence[Tensor]
) -> TrainingSetup:
    """The outputs and the trainable variables are in Keras's order."""
    setup, compiled = TrainingSetup(), model.compiled.config
    try:
        setup.losses = _losses(graph, compiled, outputs)
    except _MISFITS:
        setup.losses = [OutputLoss(outputs[0], {"class": "a damaged config", "config": {}})]
    if not (given := compiled.get("optimizer_config") or compiled.get("optimizer")):
        return setup
    setup.optimizer = {"class": "an optimiser whose config is damaged", "config": {}}
    with contextlib.suppress(*_MISFITS):
        keras = configs.plain_object(given)
        setup.optimizer = optimizer_record(keras, model.dialect)
        if stored := model.compiled.state:
            setup.caveat = "The file's optimiser state does not fit its weights, and starts afresh."
            setup.state = state_of(setup.optimizer, keras, model.dialect, stored, trainable)
            setup.caveat = None
    return setup


def _losses(
    graph: Builder, compiled: Mapping[str, Any], outputs: Sequence[Tensor]
) -> list[OutputLoss]:
    keys = {x: key for key, x in graph.outputs.items()}

    def for_each(given: Any) -> list[Any]:
        given = configs.decoded(given)
        if isinstance(given, list | tuple):
            return list(given)
        if isinstance(given, dict) and not given.keys() & {"class_name", "className"}:
            return [given.get(keys[x], given.get(x.name)) for x in outputs]
        return [given] * len(outputs)

    losses, weights = for_each(compiled.get("loss")), for_each(compiled.get("loss_weights"))
    return [
        OutputLoss(
            x, _loss(loss), 1.0 if weight is None else float(weight), graph.metadata.masks.get(x)
        )
        for x, loss, weight in zip(outputs, losses, weights, strict=True)
        if loss is not None
    ]


def _loss(given: Any) -> Record:
    record = configs.plain_object(given)
    if record["class"] == "function":
        return {"class": str(record["config"]), "config": {}}
    options = {key: x for key, x in record["config"].items() if key not in ("name", "fn", "dtype")}
    return {"class": str(record["class"]), "config": options}
