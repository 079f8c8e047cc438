"""Groups the nodes that can run as one kernel."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from headrace.functional.tensor import Node, Tensor
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.linalg.matmul import MatMul

# A longer formula compiles slowly, and no longer fits the registers.
_MAX_NODES = 32


def fuse(
    nodes: Sequence[Node], results: Container[Tensor], compiles: Callable[[Node], bool]
) -> list[tuple[Node, ...]]:
    """The nodes of one block in groups, each at the place of its last node.

    A group is a formula of elementwise nodes with one result. It may begin with a convolution or
    a matrix product, whose kernel then applies the formula before it stores.
    """
    groups: list[list[Node]] = []
    open_group: dict[Node, list[Node]] = {}
    for node in reversed(nodes):
        group = _only_reader(node, results, open_group) if compiles(node) else None
        if group and isinstance(node.op, Elementwise) and len(group) < _MAX_NODES:
            group.append(node)
        else:
            groups.append(group := [node])
        if isinstance(node.op, Elementwise) and compiles(node):
            open_group[node] = group

    absorbed = set()
    for node in reversed(nodes):
        if isinstance(node.op, Conv | DepthwiseConv | MatMul) and compiles(node):
            group = _only_reader(node, results, open_group)
            if group and isinstance(group[-1].op, Elementwise) and _fits_a_tile(group):
                group.append(node)
                absorbed.add(node)
    return [tuple(reversed(group)) for group in reversed(groups) if group[0] not in absorbed]


def operands_of(nodes: Sequence[Node]) -> tuple[Tensor, ...]:
    """What some nodes read from outside themselves."""
    return tuple(dict.fromkeys(x for node in nodes for x in node.inputs if x.producer not in nodes))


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


def _fits_a_tile(group: Sequence[Node]) -> bool:
    """Whether each operand is a scalar, goes by channel, or has the result's shape."""
    dims = group[0].outputs[0].type.known_dims
    return all(
        x.type.dims == dims
        or tuple(size for size in x.type.known_dims if size != 1) == ()
        or (x.type.known_dims[-1] == dims[-1] and all(size == 1 for size in x.type.known_dims[:-1]))
        for x in operands_of(group)
    )
