"""Joins groups that walk the same elements, so that one pass gives several results.

This is what makes an optimiser's step one kernel for each variable, and lets a sum be taken while
its terms are computed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from headrace.compiler.passes.fusion import operands_of
from headrace.compiler.plan_ops import Require
from headrace.functional.tensor import Node, Tensor
from headrace.ir.op import Checker
from headrace.ir.types import Dims
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.reduce.reduction import Reduce
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Read, Update

Returning: TypeAlias = Mapping[Tensor, Sequence[Node]]  # the nodes whose bodies give a tensor

# More would not fit the registers, nor the streams that a CPU can fetch ahead.
_MAX_NODES = 48
_MAX_OPERANDS = 14
_MAX_REDUCTIONS = 3
_MAX_SIBLINGS = 16  # of a tensor's readers that are tried as partners, so that time stays linear


@dataclass(eq=False)
class _Group:
    nodes: list[Node]
    place: int
    dims: Dims | None  # of the elements that it walks; None if it cannot be merged
    deadline: float = math.inf  # the first place that its effects must come before

    @property
    def reductions(self) -> list[Node]:
        return [node for node in self.nodes if isinstance(node.op, Reduce)]


def reduced_span(node: Node) -> range:
    """The neighbouring axes that a reduction combines, once a plan has expanded it."""
    assert isinstance(node.op, Reduce)
    dims = node.inputs[0].type.known_dims
    axes = [axis for axis in node.op.reduced_axes(Checker(), len(dims)) if dims[axis] != 1]
    return range(min(axes), max(axes) + 1)


def sections(dims: Dims, rank: int, span: range) -> tuple[Dims, Dims, Dims]:
    """The sizes before, within and after a span of axes, once broadcast to a rank."""
    whole = (1,) * (rank - len(dims)) + dims
    return whole[: span.start], whole[span.start : span.stop], whole[span.stop :]


def merge(
    groups: Sequence[tuple[Node, ...]], returning: Returning, compiles: Callable[[Node], bool]
) -> list[tuple[Node, ...]]:
    """The groups of one block, of which some have moved down into later ones."""
    return _Merger(groups, returning, compiles).run() if groups else []


class _Merger:
    def __init__(
        self,
        groups: Sequence[tuple[Node, ...]],
        returning: Returning,
        compiles: Callable[[Node], bool],
    ) -> None:
        self._block = groups[0][0].block
        self._groups = [
            _Group(list(nodes), place, walked_dims(nodes[0]) if compiles(nodes[0]) else None)
            for place, nodes in enumerate(groups)
        ]
        self._group_of = {node: group for group in self._groups for node in group.nodes}
        self._returning = returning
        self._set_deadlines(compiles)

    def run(self) -> list[tuple[Node, ...]]:
        for group in reversed(self._groups):
            while group.dims is not None and (partner := self._partner(group)):
                partner.nodes = sorted(group.nodes + partner.nodes, key=lambda node: node.position)
                partner.deadline = min(partner.deadline, group.deadline)
                self._group_of.update(dict.fromkeys(group.nodes, partner))
                group.nodes, group = [], partner
        return [tuple(group.nodes) for group in self._groups if group.nodes]

    def _set_deadlines(self, compiles: Callable[[Node], bool]) -> None:
        """An assignment may pass what concerns other variables, but no other effect or failure."""
        barrier = failure = math.inf
        next_use: defaultdict[VariableStorage, float] = defaultdict(lambda: math.inf)
        for group in reversed(self._groups):
            node = group.nodes[-1]
            if isinstance(node.op, Read | Update):
                group.deadline = min(barrier, next_use[node.op.storage])
                if isinstance(node.op, Update):
                    group.deadline = min(group.deadline, failure)
                next_use[node.op.storage] = group.place
            elif node.has_effect:
                barrier = group.place
            if not compiles(node) or _may_fail(node):
                failure = group.place

    def _partner(self, group: _Group) -> _Group | None:
        """The nearest later group that shares a tensor with this one, and can take it in."""
        made = [x for node in group.nodes for x in node.outputs]
        readers = [other for x in made for other in self._readers(x) if other is not group]
        shared = [x for x in operands_of(group.nodes) if x.type.dims == group.dims != ()]
        siblings = (
            other for x in shared if len(x.uses) <= _MAX_SIBLINGS for other in self._readers(x)
        )
        # A reduction has its result only after the pass.
        totals = (x for node in group.reductions for x in node.outputs)
        end = min(
            group.deadline,
            *(other.place + 1 for other in readers),
            *(other.place for x in totals for other in self._readers(x)),
            math.inf,
        )
        near = {other for other in (*readers, *siblings) if group.place < other.place < end}
        ordered = sorted(near, key=lambda other: other.place)
        return next((other for other in ordered if _fit_together(group, other)), None)

    def _readers(self, x: Tensor) -> Iterator[_Group]:
        """A reader inside a body counts as the branch or loop that holds it."""
        for reader in (*x.readers, *self._returning.get(x, ())):
            while reader.block is not self._block and reader.block.owner:
                reader = reader.block.owner
            if reader in self._group_of:
                yield self._group_of[reader]


def walked_dims(first: Node) -> Dims | None:
    """The sizes of the pass that begins with this node, if it can be part of one."""
    if isinstance(first.op, Elementwise):
        return first.outputs[0].type.dims
    whole_update = isinstance(first.op, Update) and len(first.inputs) == 1
    return first.inputs[0].type.dims if whole_update or isinstance(first.op, Reduce) else None


def _may_fail(node: Node) -> bool:
    by_rows = isinstance(node.op, Update) and len(node.inputs) > 1
    checks = node.op.checks_values or isinstance(node.op, Require)
    return bool(by_rows or checks or node.guards or node.bodies)


def _fit_together(a: _Group, b: _Group) -> bool:
    nodes, reductions = a.nodes + b.nodes, a.reductions + b.reductions
    if a.dims is None or a.dims != b.dims or len(nodes) > _MAX_NODES:
        return False
    operands = [x for x in operands_of(nodes) if x.type.count != 1]
    if len(operands) > _MAX_OPERANDS or not reductions:
        return len(operands) <= _MAX_OPERANDS
    span, *others = set(map(reduced_span, reductions))
    if others or len(reductions) > _MAX_REDUCTIONS or any(node.has_effect for node in nodes):
        return False
    # The kernel has three axes, along each of which an operand either moves or stays.
    rank, walked = len(a.dims), sections(a.dims, len(a.dims), span)
    return all(
        own == whole or all(size == 1 for size in own)
        for x in operands
        for own, whole in zip(sections(x.type.known_dims, rank, span), walked, strict=True)
    )
