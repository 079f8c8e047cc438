"""A model's own head, which is trained in a network and whose weights then return to the model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from headrace.edits.pruning import extract
from headrace.edits.sources import freeze, unfreeze
from headrace.errors import GraphError, quoted
from headrace.functional.array import maths
from headrace.functional.array.creation import zeros_like
from headrace.functional.array.manipulation import concat, reshape
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, kind_of
from headrace.model import Graph
from headrace.ops.shape.views import behind_views
from headrace.ops.sources import Constant
from headrace.train.inference.outputs import model_outputs
from headrace.train.transfer.features import layers_before, nodes_after
from headrace.train.transfer.heads import HEAD, Head
from headrace.train.transfer.network import Network, in_batches
from headrace.train.transfer.targets import OwnOutput
from headrace.train.transfer.tasks import Classification, Regression, Task

_SQUASHING = ("softmax", "log_softmax", "sigmoid")
_TINY = 1e-30


class ModelHead:
    """The part of a model from its features to its scores."""

    def __init__(self, model: Graph, features: Tensor) -> None:
        self._model, self._features = model, features
        floats = (x for x in model_outputs(model).values() if kind_of(x.dtype) == "f")
        found = {_logits_of(x): x for x in floats if _layers_between(features, x)}
        if len(found) != 1:
            outputs = quoted(x.name for x in found.values())
            problem = f"several heads, for {outputs}" if found else "no head"
            raise GraphError(
                f"Behind '{features.name}' the model has {problem}. Name the input of one head "
                "with --features, or leave out --keep-head."
            )
        ((self._logits, self._output),) = found.items()
        if not (width := math.prod(n or 0 for n in (self._output.shape or (0, 0))[1:])):
            raise GraphError(
                f"--keep-head needs a known number of scores for each example, but "
                f"'{self._output.name}' is {self._output.type}."
            )
        last = layers_before(self._logits)[-1]
        self._hidden = {node.kind for node in nodes_after(last, self._logits)}
        is_squashed = self._logits is not behind_views(self._output)
        self.output = OwnOutput(width, model.classes, is_squashed or "sigmoid" in self._hidden)

    def added_to(self, network: Network, task: Task) -> Head:
        end = self._output if isinstance(task, Regression) else self._logits
        part = extract(self._model, self._features, end)
        x = in_batches(network.graph, part, dict.fromkeys(part.inputs, network.features), HEAD)
        x = reshape(x.astype(FLOAT32), [-1, self.output.width])
        if not isinstance(task, Regression):
            x = self._as_logits(x)
        if isinstance(task, Classification) and self.output.width == 1:
            x = concat([zeros_like(x), x], axis=1)
        return Head(network, task, x)

    def _as_logits(self, x: Tensor) -> Tensor:
        """Where more nodes follow the softmax or the sigmoid, x holds probabilities."""
        if "sigmoid" in self._hidden:
            return maths.log(maths.maximum(x, _TINY)) - maths.log(maths.maximum(1 - x, _TINY))
        is_softmax = "softmax" in self._hidden or {"exp", "divide"} <= self._hidden
        return maths.log(maths.maximum(x, _TINY)) if is_softmax else x


def untied(variables: Sequence[Tensor]) -> list[Tensor]:
    """Without a weight that the head shares with the backbone, whose copies must stay equal."""
    copies = Counter(map(_own_name, variables))
    return [x for x in variables if copies[_own_name(x)] == 1]


def return_weights(model: Graph, trained: Iterable[Tensor]) -> None:
    """Gives the model the values of a network's variables. Its constants stay constants."""
    values = {model[_own_name(x)]: x.value for x in trained}
    constants = [x for x in values if isinstance(x.producer.op, Constant)]
    unfreeze(model, constants)  # two edits, and not one for each constant
    for x, value in values.items():
        model.set_value(x, value)
    freeze(model, constants)


def _own_name(x: Tensor) -> str:
    return x.name.partition("/")[2]


def _logits_of(output: Tensor) -> Tensor:
    x = behind_views(output)
    return behind_views(x.producer.inputs[0]) if x.producer.kind in _SQUASHING else x


def _layers_between(features: Tensor, output: Tensor) -> bool:
    before, layers = layers_before(features), layers_before(output)
    return set(before) < set(layers)
