"""Joins a depthwise convolution or a pooling with the convolutions around it.

The images between them are large for the little arithmetic that each pixel needs. In one step they
are made and used up a few rows at a time, and never travel through memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from typing import TypeAlias

from headrace.compiler.passes.simplify import is_constant
from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.conv.pooling import Pool

Group: TypeAlias = tuple[Node, ...]

_MAX_ROWS_BYTES = 384 << 10  # of the rows that are held at once
_MAX_WEIGHT_BYTES = 128 << 10  # of one convolution, since each row reads them all
_MAX_DEPTH = 256  # a deeper convolution spends its time on arithmetic
_LEAST_IMAGE_BYTES = 256 << 10  # a smaller tensor stays in cache by itself


def chain(
    groups: Sequence[Group], results: Container[Tensor], compiles: Callable[[Node], bool]
) -> list[Group]:
    """The groups of one block, with each chain at the place of its last group."""
    starting = {group[0]: group for group in groups if compiles(group[0])}

    def only_reader(group: Group) -> Group | None:
        x = group[-1].outputs[0]
        if x in results or len(x.readers) != 1 or x.dtype != group[0].inputs[0].dtype:
            return None
        (reader,) = x.readers
        return starting.get(reader) if x not in reader.inputs[1:] else None

    placed: dict[Group, Group] = {}
    for before in groups:
        is_first = (
            before not in placed and before[0] in starting and _is_light(before[0], _MAX_DEPTH)
        )
        window = only_reader(before) if is_first else None
        if window and _is_worth_strips(window[0]):
            stages = [before, window]
            if (after := only_reader(window)) and _is_pointwise(after[0]):
                stages.append(after)
            placed |= dict.fromkeys(stages, ())
            placed[stages[-1]] = sum(stages, ())
    return [joined for group in groups if (joined := placed.get(group, group))]


def stages_of(nodes: Group) -> list[Group]:
    """The groups that a step was made of."""
    starts = [i for i, node in enumerate(nodes) if isinstance(node.op, Conv | DepthwiseConv | Pool)]
    return [nodes[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _is_light(node: Node, max_depth: float = math.inf) -> bool:
    """Whether it is a plain convolution with few, known weights."""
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
    (x, filter), (y,) = node.inputs, node.outputs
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
