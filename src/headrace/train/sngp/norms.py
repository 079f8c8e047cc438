"""Spectral normalisation, which keeps a backbone from folding distant inputs together."""

from __future__ import annotations

import math

import numpy as np

from headrace.edits.rewiring import redirect
from headrace.edits.selecting import Selection, selected
from headrace.edits.transaction import editing
from headrace.errors import GraphError
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import reshape
from headrace.functional.effects import with_moving_average
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, kind_of
from headrace.model import Graph
from headrace.ops.state.variables import Variable, storage_of
from headrace.train.sngp.heads import heads_in

_FIRST_ITERATIONS = 100


def bound_norms(graph: Graph, variables: Selection = None, *, bound: float | None = None) -> None:
    """Applies spectral normalisation to kernels in each step of `hr.fit`.

    Each step runs one power iteration per kernel, and scales down any kernel whose largest singular
    value is above the bound. A kernel is treated as a matrix with one column for each index of its
    last axis. Inference is not affected.

    Args:
        graph: The graph to change, in place.
        variables: The kernels, as tensors, names, scopes or glob patterns. The default is all
            trainable variables with two or more axes, except those of SNGP heads.
        bound: The largest spectral norm allowed. By default each kernel is bounded by its current
            norm, which suits a pretrained backbone.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> x = g.placeholder("x", "float32", [None, 8])
        >>> hidden = x + hr.layers.dense(x, 8, activation="relu")
        >>> hr.sngp.bound_norms(g, bound=0.95)
        >>> head = hr.sngp.head(hidden, classes=3)
    """
    if bound is not None and not 0 < bound < math.inf:
        raise GraphError(f"bound must be a positive number or None, not {bound!r}.")
    own = {head.kernel for head in heads_in(graph)}
    trainable = (x for x in graph.variables.values() if storage_of(x).trainable and x not in own)
    kernels = selected(graph, variables, list(filter(_is_kernel, trainable)), "trainable kernel")
    if not kernels:
        raise GraphError("The graph has no trainable kernel. Call hr.edit.unfreeze(g) first.")
    for kernel in kernels:
        if not _is_kernel(kernel):
            raise GraphError(f"'{kernel.name}' is no variable of floats with two or more axes.")
        if kernel in graph.ir.metadata.power_vectors:
            raise GraphError(f"The norm of '{kernel.name}' is bounded already.")
    with editing(graph, keeps_types=True):
        for kernel in kernels:
            if readers := list(kernel.readers):
                with graph.scope(f"{kernel.name}/spectral"):
                    redirect(readers, {kernel: _bounded(graph, kernel, bound)})


def _is_kernel(x: Tensor) -> bool:
    is_float = isinstance(x.producer.op, Variable) and kind_of(x.dtype) == "f"
    return is_float and (x.ndim or 0) >= 2


def _bounded(graph: Graph, kernel: Tensor, bound: float | None) -> Tensor:
    value = storage_of(kernel).value
    now = value.reshape(-1, value.shape[-1]).astype(np.float32)
    # Begun at the top singular vector, one iteration a step keeps up with the kernel.
    start = np.random.default_rng(0).standard_normal(now.shape[1], np.float32)
    for _ in range(_FIRST_ITERATIONS if now.any() else 0):
        start = (now @ start) @ now
        start /= np.linalg.norm(start)
    start /= np.linalg.norm(start)
    limit = bound or float(np.linalg.norm(now @ start)) or 1.0

    vector = graph.variable("vector", start[None], trainable=False)
    graph.ir.metadata.power_vectors[kernel] = vector
    matrix = reshape(kernel.astype(FLOAT32), now.shape)
    image = vector @ matrix.T
    back = image / maths.maximum(_length(image), 1e-30) @ matrix
    norm = _length(back)
    shrunk = kernel * (limit / maths.maximum(norm, limit)).astype(kernel.dtype)
    following = maths.where(norm > 0, back / maths.maximum(norm, 1e-30), vector)
    marked = with_moving_average(kernel, kernel, shrunk, weights=[kernel])
    return with_moving_average(marked, vector, following, weights=[kernel])


def _length(x: Tensor) -> Tensor:
    return maths.sqrt(reductions.sum(x * x))
