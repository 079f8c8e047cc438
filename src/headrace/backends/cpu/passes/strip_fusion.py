"""Strip fusion: joins a depthwise convolution or a pooling with the convolutions around it.

The images between them are large for the little arithmetic that each pixel needs. In one step they
are made and used up a few rows at a time, and never travel through memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from headrace.compiler.passes.fusion import Results
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import is_constant
from headrace.functional.tensor import Node
from headrace.ir import sizes
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.conv.pooling import Pool

_MAX_ROWS_BYTES = 384 << 10  # of the rows that are held at once
_MAX_WEIGHT_BYTES = 128 << 10  # of one convolution, since each row reads them all
_MAX_DEPTH = 256  # a deeper convolution spends its time on arithmetic
_LEAST_IMAGE_BYTES = 256 << 10  # a smaller tensor stays in cache by itself


@dataclass(eq=False)
class StripChain(Step):
    """A convolution, a window and maybe a 1 x 1 convolution, each with its epilogue."""

    stages: tuple[Step, ...]


def chain_strips(steps: Sequence[Step], results: Results) -> list[Step]:
    """The steps of one block, with each chain at the place of its last stage."""
    starting = {step.anchor: step for step in steps if not step.fallback}

    def only_reader(step: Step) -> Step | None:
        x = step.node.outputs[0]
        if x in results or len(x.readers) != 1:
            return None
        (reader,) = x.readers
        return starting.get(reader) if x not in reader.inputs[1:] else None

    placed: dict[Step, Step | None] = {}
    for before in starting.values():
        is_first = before not in placed and _is_light(before.anchor, _MAX_DEPTH)
        window = only_reader(before) if is_first else None
        if window and _is_worth_strips(window.anchor):
            stages: tuple[Step, ...] = before, window
            held, given = (each.node.outputs[0].dtype.itemsize for each in stages)
            fits = given <= 2 * held  # the workspace has twice the room that is reckoned with
            if fits and (after := only_reader(window)) and _is_pointwise(after.anchor):
                stages += (after,)
            placed |= dict.fromkeys(stages)
            nodes = tuple(node for stage in stages for node in stage.nodes)
            placed[stages[-1]] = StripChain(nodes, stages)
    return [joined for step in steps if (joined := placed.get(step, step))]


def _is_light(node: Node, max_depth: float = math.inf) -> bool:
    """Whether it is a plain convolution with few, constant weights."""
    op = node.op
    if not (isinstance(op, Conv) and op.groups == 1 and op.sliding.rank == 2):
        return False
    filter = node.inputs[1]
    *window, columns = (size or 0 for size in filter.shape or ())
    depth = math.prod(window)
    weight_bytes = depth * columns * filter.dtype.itemsize
    return is_constant(filter) and depth <= max_depth and 0 < weight_bytes <= _MAX_WEIGHT_BYTES


def _is_pointwise(node: Node) -> bool:
    if not _is_light(node):
        return False
    (x, filter, *_), (y,) = node.inputs, node.outputs
    assert isinstance(node.op, Conv)
    unpadded = node.op.sliding.padding in ("same", ((0, 0), (0, 0)))
    same_pixels = x.type.known_dims[:-1] == y.type.known_dims[:-1]
    return unpadded and same_pixels and filter.type.known_dims[:2] == (1, 1)


def _is_worth_strips(node: Node) -> bool:
    op, x = node.op, node.inputs[0]
    if not isinstance(op, DepthwiseConv | Pool):
        return False
    window = op.window if isinstance(op, Pool) else node.inputs[1].type.known_dims[:2]
    _, *image = x.type.known_dims
    if not all(isinstance(size, int) for size in (*image, *window)):
        return False
    pixels = op.sliding.extents(window)[0] * image[1] + node.outputs[0].type.known_dims[2]
    held, whole = (
        sizes.evaluate(count * x.dtype.itemsize, lambda _: 1)
        for count in (pixels * image[2], x.type.count)
    )
    return held <= _MAX_ROWS_BYTES and whole >= _LEAST_IMAGE_BYTES
