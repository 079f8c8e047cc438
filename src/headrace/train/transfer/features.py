"""Finds the feature tensor at which a classifier's backbone ends."""

from __future__ import annotations

import itertools
import math

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.edits.weights import data_nodes
from headrace.errors import GraphError, ShapeError, quoted
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import reshape
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, kind_of
from headrace.ir.traversal import dependencies, reachable
from headrace.model import Graph
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.sources import Placeholder
from headrace.train.inference.outputs import model_outputs
from headrace.train.sngp.heads import heads_in

_AFFINE = {"add", "subtract", "multiply", "divide", "negative", "astype", "carry"}
_SCORING = {"softmax", "log_softmax", "exp", "argmax", "top_k"}


def layers_before(x: Tensor) -> list[Node]:
    """The products of data with weights that lead to x, in order."""
    data = data_nodes(x.graph)
    return [
        node
        for node in reachable([x.producer], dependencies)
        if isinstance(node.op, MatMul | Conv | DepthwiseConv)
        if node.inputs[0].producer in data and node.inputs[1].producer not in data
    ]


def find_features(graph: Graph) -> Tensor:
    """What the head reads. In a model that has none, it is the output."""
    if len(heads := heads_in(graph)) == 1:
        return heads[0].features
    candidates = map(_features_of, model_outputs(graph).values())
    found = list(dict.fromkeys(x for x in candidates if x is not None))
    if set(found) <= set(graph.outputs.values()):  # an encoder's states, and what it pools of them
        behind = [set(reachable([x.producer], dependencies)) for x in found]
        found = [x for x in found if all(x.producer in nodes for nodes in behind)] or found
    if len(found) != 1:
        problem = f"could be {quoted(x.name for x in found)}" if found else "cannot be found"
        raise GraphError(f"The model's features {problem}. Name a tensor with --features.")
    return found[0]


def _features_of(output: Tensor) -> Tensor | None:
    if not (layers := layers_before(output)):
        return None
    if layers[-1].block.parent is None and _are_scores(nodes_after(layers[-1], output)):
        return _start_of_head(layers)
    return output if kind_of(output.dtype) == "f" else None


def nodes_after(layer: Node, output: Tensor) -> list[Node]:
    """Those that lead from a layer to an output, in order."""
    data = data_nodes(output.graph) - set(reachable([layer], dependencies))
    return [node for node in reachable([output.producer], dependencies) if node in data]


def _start_of_head(layers: list[Node]) -> Tensor:
    """Dense layers behind convolutions are all head: they keep little but the old classes."""
    last = layers[-1].inputs[0]
    dense = list(itertools.takewhile(_is_dense, reversed(layers)))
    if not 0 < len(dense) < len(layers) or isinstance(layers[-len(dense) - 1].op, MatMul):
        return last
    start, data = dense[-1].inputs[0], data_nodes(last.graph)

    def around_start(node: Node) -> list[Node]:
        return [] if node is start.producer else [x for x in dependencies(node) if x in data]

    sources = (x for x in reachable([last.producer], around_start) if isinstance(x.op, Placeholder))
    return last if any(x.outputs[0].ndim != 0 for x in sources) else start


def _is_dense(layer: Node) -> bool:
    return isinstance(layer.op, MatMul) and layer.inputs[0].ndim == 2 and not layer.block.parent


def _are_scores(after_last_layer: list[Node]) -> bool:
    """Logits or probabilities, as opposed to what an activation such as ReLU gives."""
    steps = (node for node in after_last_layer if not _is_calibrated_bound(node))
    functions = {node.kind for node in steps if isinstance(node.op, Elementwise)}
    if any(node.kind in _SCORING for node in after_last_layer):
        return True
    last = next((node.kind for node in after_last_layer[::-1] if node.kind in functions), None)
    return functions - {"sigmoid"} <= _AFFINE and ("sigmoid" not in functions or last == "sigmoid")


def _is_calibrated_bound(node: Node) -> bool:
    """Whether it only keeps numbers of both signs to a range, as in a dequantised graph."""
    sign = {"maximum": -1, "minimum": 1}.get(node.kind)
    bound = constant_value(node.inputs[1]) if sign else None
    return bound is not None and bool(np.all(np.sign(bound) == sign))


def as_rows(x: Tensor, name: str, mask: Tensor | None = None) -> Tensor:
    """As float32[batch, width]: averaged over any positions, such as an image's or a text's.

    `mask` is 0 at the padding of a sequence, which then does not count.
    """
    shape = x.shape or ()
    channels = _channel_axis(x) if len(shape) > 1 else 0
    if kind_of(x.dtype) != "f" or not channels or not (width := shape[channels]):
        raise ShapeError(
            f"Features are floats with a batch and a known width, but '{name}' is {x.type}. "
            "Name another tensor with --features."
        )
    positions = [axis for axis in range(1, len(shape)) if axis != channels]
    x = x.astype(FLOAT32)
    if math.prod(shape[axis] or 0 for axis in positions) == 1:
        return reshape(x, [-1, width])
    if mask is None or positions != [1] or shape[1] not in (None, (mask.shape or ())[1]):
        return reductions.mean(x, positions)
    counts = mask.astype(FLOAT32)[:, :, None]
    total = reductions.sum(maths.where(counts > 0, x, 0), 1)
    return total / maths.maximum(reductions.sum(counts, 1), 1)


def _channel_axis(x: Tensor) -> int:
    """The last, unless the second alone has as many as the layer before it has outputs."""
    shape, layers = x.shape or (), layers_before(x)
    made = (layers[-1].outputs[0].shape or (None,))[-1] if layers else None
    return 1 if made and shape[1] == made != shape[-1] else len(shape) - 1
