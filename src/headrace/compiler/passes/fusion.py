"""Elementwise fusion: joins elementwise nodes into loops, and into the epilogues of products."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import TypeAlias

from headrace.compiler.fused_steps import WithEpilogue, loop_over, operands_of, walked_dims
from headrace.compiler.plan import Step
from headrace.functional.tensor import Node, Tensor
from headrace.ops.conv.pooling import Pool
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.linalg.matmul import Contraction

# The results of all blocks, each with the branches and loops whose bodies give it.
Results: TypeAlias = Mapping[Tensor, Sequence[Node]]
# From the steps of one block to fewer. A step that has a fallback is left as it is.
FusionPass: TypeAlias = Callable[[Sequence[Step], Results], list[Step]]

_ANCHORS = Contraction, Pool  # the ops that take an epilogue


def fuse_elementwise(steps: Sequence[Step], results: Results, *, max_nodes: int) -> list[Step]:
    """Fuses single nodes into steps with one result, each at the place of its last node."""
    nodes = [step.node for step in reversed(steps) if not step.fallback]
    groups: dict[Node, list[Node]] = {}  # by their last node, and in reverse
    open_group: dict[Node, list[Node]] = {}
    for node in nodes:
        is_elementwise = isinstance(node.op, Elementwise)
        group = _only_reader(node, results, open_group) if is_elementwise else None
        if group and len(group) < max_nodes:
            group.append(node)
        else:
            groups[node] = group = [node]
        if is_elementwise:
            open_group[node] = group

    for node in nodes:
        group = _only_reader(node, results, open_group) if isinstance(node.op, _ANCHORS) else None
        if group and isinstance(group[-1].op, Elementwise) and _is_epilogue(group):
            group += groups.pop(node)
    kept = (step for step in steps if step.fallback or step.node in groups)
    return [step if step.fallback else _step_of(groups[step.node][::-1]) for step in kept]


def _step_of(nodes: Sequence[Node]) -> Step:
    if isinstance(nodes[0].op, _ANCHORS):
        return WithEpilogue(tuple(nodes))
    return Step(tuple(nodes)) if walked_dims(nodes[0]) is None else loop_over(nodes)


def _only_reader(
    node: Node, results: Container[Tensor], open_group: dict[Node, list[Node]]
) -> list[Node] | None:
    """The group that alone reads a node's output, and would compute no element of it twice."""
    if len(node.outputs) != 1 or node.outputs[0] in results or not node.outputs[0].readers:
        return None
    (output,) = node.outputs
    group, *others = (open_group.get(reader) for reader in output.readers)
    if group is None or any(other is not group for other in others):
        return None
    return group if group[0].outputs[0].type.dims == output.type.dims else None


def _is_epilogue(group: Sequence[Node]) -> bool:
    """Whether each operand is a scalar, goes by channel, or has the result's shape."""
    dims = group[0].outputs[0].type.known_dims
    return all(
        x.type.dims == dims
        or tuple(size for size in x.type.known_dims if size != 1) == ()
        or (x.type.known_dims[-1] == dims[-1] and all(size == 1 for size in x.type.known_dims[:-1]))
        for x in operands_of(group)
    )
