"""Optimisers and schedules as the plain data that a graph keeps, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.errors import FormatError, GraphError, UnsupportedError
from headrace.functional.training_setup import Record
from headrace.train import optim
from headrace.train.optim.optimizer import Optimizer
from headrace.train.optim.schedules import Schedule


def record_of(item: Optimizer | Schedule) -> Record:
    return {"class": type(item).__name__, "config": {k: _plain(x) for k, x in vars(item).items()}}


def _plain(value: Any) -> Any:
    if isinstance(value, Schedule):
        return record_of(value)
    if isinstance(value, Mapping):  # as pairs, since an object in JSON is a record
        return [[key, _plain(x)] for key, x in value.items()]
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def optimizer_from(record: Record) -> Optimizer:
    try:
        optimizer = _object_from(record)
    except (AttributeError, GraphError, KeyError, TypeError, ValueError) as error:
        raise FormatError(f"The model's optimiser is damaged: {error}") from None
    if not isinstance(optimizer, Optimizer):
        raise FormatError(f"The model's optimiser is damaged: it is {optimizer}.")
    return optimizer


def _object_from(record: Record) -> object:
    if record["class"] not in dir(optim):
        raise UnsupportedError(
            f"The model was trained with {record['class']}, which is not supported. "
            "Choose an optimiser, as in optimizer=hr.optim.Adam()."
        )
    kind, config = getattr(optim, record["class"]), _options_from(record["config"])
    if issubclass(kind, Optimizer) and config.get("rates") is not None:
        config["rates"] = _options_from(dict(config["rates"]))
    return kind(**config)


def _options_from(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _object_from(x) if isinstance(x, dict) else x for key, x in config.items()}
