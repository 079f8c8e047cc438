"""A Gaussian-process output layer, on random Fourier features."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from headrace.errors import GraphError, ShapeError
from headrace.functional import init, nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder, is_size
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, kind_of
from headrace.ir.metadata import SngpCalibration, SngpHead
from headrace.ir.traversal import dependencies, reachable
from headrace.model import Graph
from headrace.ops.operands import first_tensor
from headrace.ops.state.variables import storage_of

AMPLITUDE = 10.0
"""The prior's standard deviation of a logit. Far from all data the variance is its square."""

_MEAN_FIELD = math.pi / 8  # with which a probit matches a sigmoid's slope
_ROLE = "gaussian process"

Parts: TypeAlias = SngpHead[Tensor]


class Head(NamedTuple):
    """The `logits`, `variance` and `probabilities` tensors that `hr.sngp.head` returns."""

    logits: Tensor
    """The input to the loss, of shape [batch, classes]."""
    variance: Tensor
    """The logits' variance, of shape [batch]: near 0 within the training data, 100 far from it."""
    probabilities: Tensor
    """A softmax of shape [batch, classes], which becomes more uniform as the variance grows."""


def head(
    features: Tensor,
    classes: int,
    *,
    random_features: int = 1024,
    length_scale: float | None = None,
    name: str = "sngp",
) -> Head:
    """Adds an SNGP classifier head, which returns a variance together with its logits.

    Train the head with `hr.sngp.solve`, or with `hr.fit` and a loss on its logits.

    Args:
        features: A float tensor of shape `[batch, width]`, with a known width.
        classes: The number of classes, at least 2.
        random_features: The number of random Fourier features that approximate the Gaussian
            process.
        length_scale: The distance over which features count as similar. By default the first
            training estimates it from the data.
        name: The scope of the head's tensors, as in "sngp/variance".

    Returns:
        A `Head`, with the tensors `logits`, `variance` and `probabilities`.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> head = hr.sngp.head(g.placeholder("embedding", "float32", [None, 16]), classes=3)
        >>> head.variance
        <Tensor 'sngp/variance' float32[?]>
    """
    graph = first_tensor(features).graph
    shape = features.shape or ()
    if len(shape) != 2 or not shape[1] or kind_of(features.dtype) != "f":
        raise ShapeError(
            "A head takes floats of shape [batch, width] with a known width, but "
            f"'{features.name}' is {features.type}. Pool or reshape it first."
        )
    for option, count, least in (("classes", classes, 2), ("random_features", random_features, 1)):
        if not is_size(count) or count < least:
            raise GraphError(f"{option} must be an integer from {least}, not {count!r}.")
    if length_scale is not None and not 0 < length_scale < math.inf:
        raise GraphError(f"length_scale must be a positive number, not {length_scale!r}.")
    with graph.ir.all_or_nothing(), graph.ir.names.under(f"{graph.ir.names.given(name)}/"):
        x = identity(features.astype(FLOAT32), name="features")
        basis, scale = _fourier_basis(graph, x, shape[1], random_features, length_scale)
        kernel = graph.variable("kernel", shape=[random_features, classes], init=init.zeros())
        logits = identity(basis @ kernel, name="logits")
        # The weights' covariance is root @ root.T, so a variance is a sum of squares.
        root = graph.variable("root", np.eye(random_features, dtype=FLOAT32), trainable=False)
        storage_of(root).settings = {"role": _ROLE}
        familiar = graph.variable("familiar", 0, dtype=FLOAT32, trainable=False)
        temperature = graph.variable("temperature", 1, dtype=FLOAT32, trainable=False)
        graph.ir.metadata.heads[root] = SngpHead(x, basis, scale, kernel, root)
        graph.ir.metadata.calibrations[root] = SngpCalibration(familiar, temperature)
        variance = identity(reductions.sum(maths.square(basis @ root), -1), name="variance")
        # In many dimensions every new row has a large variance, which says nothing about it.
        excess = maths.maximum(variance - familiar, 0)
        damped = logits * maths.rsqrt(temperature * temperature + _MEAN_FIELD * excess)[:, None]
        return Head(logits, variance, identity(nn.softmax(damped), name="probabilities"))


def _fourier_basis(
    graph: Builder, x: Tensor, width: int, count: int, length_scale: float | None
) -> tuple[Tensor, Tensor]:
    """Rows whose products come to AMPLITUDE² * exp(-distance² / (2 * scale²)), and that scale."""
    scale = graph.variable("length_scale", length_scale or 1, dtype=FLOAT32, trainable=False)
    storage_of(scale).settings = {} if length_scale else {"from_data": True}
    directions = graph.variable(
        "directions",
        shape=[width, count],
        init=lambda shape, random: random.standard_normal(shape, np.float32),
        trainable=False,
    )
    phases = graph.variable(
        "phases", shape=[count], init=init.uniform(0, 2 * math.pi), trainable=False
    )
    waves = maths.cos((x / scale) @ directions + phases)
    return identity(waves * (AMPLITUDE * math.sqrt(2 / count)), name="basis"), scale


def heads_in(graph: Graph, losses: Iterable[Tensor] | None = None) -> list[Parts]:
    """All of them, or those on whose features the losses depend."""
    heads = []
    for name, root in graph.variables.items():
        if storage_of(root).settings.get("role") == _ROLE:
            if root not in graph.ir.metadata.heads:
                raise GraphError(
                    f"An edit removed a part of the SNGP head of '{name}', so it cannot be "
                    "trained. Train the whole graph, or freeze the head with hr.edit.freeze."
                )
            heads.append(graph.ir.metadata.heads[root])
    if not heads or losses is None:
        return heads
    behind = set(reachable([loss.producer for loss in losses], dependencies))
    return [parts for parts in heads if parts.basis.producer in behind]
