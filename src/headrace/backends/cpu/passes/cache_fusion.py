"""Cache fusion: a decoder's attention joins the new keys and values to the old as it reads them."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.compiler.passes.attention import Attention
from headrace.compiler.passes.fusion import Results
from headrace.compiler.plan import Step
from headrace.functional.tensor import Node
from headrace.ops.shape.concat import Concat


class CachedAttention(Step):
    """The concat of the keys, that of the values, and the attention that is their first reader."""


def fuse_caches(steps: Sequence[Step], results: Results) -> list[Step]:
    """The steps of one block, with each such pair of concats moved into its attention."""
    unread: dict[Node, Step] = {}
    placed: dict[Step, Step | None] = {}
    for step in steps:
        if isinstance(op := step.node.op, Attention) and not step.fallback:
            _, keys, values, *_ = (x.producer for x in step.node.inputs)
            if (
                keys in unread
                and values in unread
                and _joins_along(keys, op.orders[1][-1], step.node)
                and _joins_along(values, op.orders[2][-2], step.node)
            ):
                placed |= {unread[keys]: None, unread[values]: None}
                placed[step] = CachedAttention((keys, values, step.node))
        for node in step.nodes:
            if node.bodies:
                unread.clear()
            for x in node.inputs:
                unread.pop(x.producer, None)
        if type(step.node.op) is Concat and not step.fallback:
            unread[step.node] = step
    return [joined for step in steps if (joined := placed.get(step, step))]


def _joins_along(concat: Node, axis: int | None, reader: Node) -> bool:
    assert isinstance(concat.op, Concat)
    (joined,) = concat.outputs
    return (
        [x.ndim for x in concat.inputs] == [joined.ndim] * 2
        and concat.op.axis % len(joined.type.known_dims) == axis
        and sum(x is joined for x in reader.inputs) == 1
    )
