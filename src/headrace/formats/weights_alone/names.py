"""The names of stored weights, and one spelling for those that frameworks write in several ways."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from headrace.ir.dtypes import Array

LayersOf: TypeAlias = Callable[[str], Sequence[str]]
"""The names of a graph's layers that have weights, in order, from their class in snake case."""

# In the order in which Keras lists those of one layer.
KERAS_WEIGHTS = (
    *("kernel", "pointwise_kernel", "recurrent_kernel", "embeddings", "bias"),
    *("gamma", "beta", "moving_mean", "moving_variance", "mean", "variance", "count"),
)

_RESPELLINGS = [
    (r":0$", ""),
    (r"/(cell|(conv_)?lstm_cell|gru_cell|simple_rnn_cell)(_\d+)?(?=/)", ""),
    (r"/(forward|backward)_[^/]+/", r"/\1_layer/"),
    (r"/_?(query|key|value)(_dense)?/(?=[^/]+$)", r"/\1_dense/"),
    (r"/(attention_output|_output_dense)/", "/output_dense/"),
    (r"/layer/(?=[^/]+$)", "/"),
    (r"/(depthwise)?_?(kernel|embeddings)$", r"/\2"),
]


class Weight(NamedTuple):
    """An array, with its name in the file and the other names that the file implies."""

    name: str
    array: Array
    others: Sequence[str] = ()


def canonical(name: str) -> str:
    for pattern, replacement in _RESPELLINGS:
        name = re.sub(pattern, replacement, name)
    return name


def by_position(layer: str, index: int, count: int) -> str:
    """A name for a weight of which only the place among its layer's is known."""
    return f"{layer}/{index + 1} of {count}"
