"""The range of pixels that a model expects, where its file or its first nodes tell it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from headrace.analysis.constants import quantization_of
from headrace.data.scalings import BYTES, SCALINGS, Scaling
from headrace.errors import Error
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import kind_of
from headrace.ir.traversal import reachable
from headrace.model import Graph
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.linalg.matmul import MatMul

_LAYERS = (MatMul, Conv, DepthwiseConv)


def own_range(x: Tensor, shape: Sequence[int]) -> Scaling | None:
    """The real numbers that x takes: as its file states, or as probes of this shape show.

    A model that scales its input does so to centre it, or to bring it near 1. So what reaches its
    first layer from plain images shows which range it must expect.
    """
    if stated := x.graph.ir.metadata.pixels.get(x):
        return Scaling(*stated)
    if kind_of(x.dtype) != "f":
        return None if quantization_of(x) else SCALINGS[BYTES]

    def readers(node: Node) -> Iterator[Node]:
        return (r for y in node.outputs for r in y.readers if not isinstance(node.op, _LAYERS))

    before = reachable([x.producer], readers)
    first = next((node for node in before if isinstance(node.op, _LAYERS)), None)
    if first is None or first.block.parent or first.inputs[0] is x:
        return None
    graph = x.graph
    assert isinstance(graph, Graph)
    try:
        at_0, at_1, at_half = (
            float(np.median(graph.run({x: np.full(shape, n)}, first.inputs[0], backend="numpy")))
            for n in (0, 1, 0.5)
        )
    except Error:  # such as another input that is needed
        return None
    slope = at_1 - at_0
    if not slope or not math.isclose(at_half - at_0, slope / 2, rel_tol=0.1):
        return None
    centre = -at_0 / slope
    if 32 < centre < 224 or (abs(centre) < 1 and math.isclose(slope, 1 / 255, rel_tol=0.01)):
        return SCALINGS[BYTES]
    # Nothing that takes 0..1 shrinks it. Torchvision's Inception does that to "imagenet".
    return SCALINGS["0..1"] if 0.1 < centre < 0.9 and slope > 0.99 else None
