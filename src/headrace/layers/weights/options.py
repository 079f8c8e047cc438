"""A layer's options such as `kernel_initializer`, `bias_regularizer` and `gamma_constraint`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from headrace.errors import GraphError, ShapeError, quoted
from headrace.functional import init
from headrace.functional.init import Initialiser
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ir.metadata import Record
from headrace.layers.weights import constraints, regularizers

_MODULES = {"initializer": init, "regularizer": regularizers, "constraint": constraints}


@dataclass(frozen=True)
class Pinned:
    """An initialiser whose elements other than 0 hold whichever one the user gives."""

    draw: Initialiser

    def __call__(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return np.asarray(self.draw(shape, rng))


class WeightOptions:
    """Takes those options out of a call's. Each must turn out to be for one of its weights."""

    def __init__(self, options: dict[str, Any]) -> None:
        keys = [key for key in options if key.rpartition("_")[2] in _MODULES]
        given = {key: options.pop(key) for key in keys}
        self._given = {key: _resolved(key, x) for key, x in given.items() if x is not None}
        self._offered = ["activity_regularizer"]

    def initializer(self, weight: str, default: Initialiser) -> Initialiser:
        chosen: Initialiser | None = self._take(weight, "initializer")
        if chosen is None or not isinstance(default, Pinned):
            return chosen or default

        def around(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
            return np.where(pinned := default(shape, rng), pinned, chosen(shape, rng))

        return around

    def settings(self, weight: str, x: Tensor) -> dict[str, Record]:
        """What a fit is to be told about the weight, or about the output, which is "activity"."""
        kinds = ("regularizer",) if weight == "activity" else ("regularizer", "constraint")
        found = {kind: self._take(weight, kind) for kind in kinds}
        records = {kind: item.record for kind, item in found.items() if item is not None}
        for kind, record in records.items():
            _require_fitting(kind, record, x)
        return records

    def _take(self, weight: str, kind: str) -> Any:
        self._offered.append(key := f"{weight.removesuffix('_kernel')}_{kind}")
        return self._given.get(key)

    def require_all_taken(self, layer: str) -> None:
        offered = dict.fromkeys(self._offered)
        # As in Keras, the options of a weight that is turned off may stay.
        has_kernel = offered.keys() & {"kernel_initializer", "depthwise_initializer"}
        optional = ["bias"] if has_kernel else ["beta", "gamma"] * layer.endswith("_normalization")
        for key in self._given:
            if key not in offered and key.rpartition("_")[0] not in optional:
                raise GraphError(
                    f"hr.layers.{layer} has no weight for {key}. It takes {quoted(offered, 12)}."
                    + " A wrapped layer takes its own." * (len(offered) == 1)
                )


def _resolved(key: str, given: Any) -> Any:
    """A name or a function of the module stands for what that gives by default."""
    module = _MODULES[key.rpartition("_")[2]]
    makers = _makers_in(module)
    if isinstance(given, str):
        given = makers.get(given.lower().removeprefix("random").replace("_", ""), given)
    if any(given is maker for maker in makers.values()):
        return given()
    if module is init and not isinstance(given, str | Mapping):
        return given if callable(given) else init.constant(given)
    wanted = regularizers.Regularizer if module is regularizers else constraints.Constraint
    if module is init or not isinstance(given, wanted):
        raise GraphError(
            f"{key} is one of hr.{module.__name__.rpartition('.')[2]}, or its name, not {given!r}. "
            f"There are {quoted(module.__all__, 20)}."
        )
    return given


def _makers_in(module: ModuleType) -> dict[str, Any]:
    names = (name for name in module.__all__ if name != "constant")
    return {name.replace("_", ""): getattr(module, name) for name in names}


def _require_fitting(kind: str, record: Record, x: Tensor) -> None:
    rank = x.ndim or 0
    if record["class"] == "OrthogonalRegularizer" and rank != 2:
        raise ShapeError(f"An orthogonal {kind} needs a matrix, but '{x.name}' is {x.type}.")
    for axis in record["config"].get("axis", ()):
        if not -rank <= axis < rank:
            raise ShapeError(f"The {kind} has the axis {axis}, but '{x.name}' is {x.type}.")
