"""Multi-output fusion: joins loops over the same elements, so that one pass gives several results.

This is what makes an optimiser's step one kernel for each variable, and lets a sum be taken while
its terms are computed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from headrace.compiler.fused_steps import LoopStep, ReductionLoop, loop_over, operands_of, sections
from headrace.compiler.passes.fusion import Results
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import Require
from headrace.functional.tensor import Node, Tensor
from headrace.ops.reduce.reduction import Reduce
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Read, Update

# More would not fit the registers, nor the streams that a CPU can fetch ahead.
_MAX_NODES = 48
_MAX_OPERANDS = 14
_MAX_REDUCTIONS = 3
_MAX_SIBLINGS = 16  # of a tensor's readers that are tried as partners, so that time stays linear


@dataclass(eq=False)
class _Group:
    step: Step
    place: int
    deadline: float = math.inf  # the first place that its effects must come before


def merge_loops(steps: Sequence[Step], results: Results) -> list[Step]:
    """The steps of one block, of which some loops have moved down into later ones."""
    return _Merger(steps, results).run() if steps else []


class _Merger:
    def __init__(self, steps: Sequence[Step], results: Results) -> None:
        self._block = steps[0].node.block
        self._groups = [_Group(step, place) for place, step in enumerate(steps)]
        self._group_of = {node: group for group in self._groups for node in group.step.nodes}
        self._results = results
        self._set_deadlines()

    def run(self) -> list[Step]:
        for group in reversed(self._groups):
            while partner := self._partner(group):
                nodes = group.step.nodes + partner.step.nodes
                partner.step = loop_over(sorted(nodes, key=lambda node: node.position))
                partner.deadline = min(partner.deadline, group.deadline)
                self._group_of.update(dict.fromkeys(group.step.nodes, partner))
                group = partner
        return [group.step for group in self._groups if self._group_of[group.step.node] is group]

    def _set_deadlines(self) -> None:
        """Limits how far effects move: past other variables, but no other effect or failure."""
        barrier = failure = math.inf
        next_use: defaultdict[VariableStorage, float] = defaultdict(lambda: math.inf)
        for group in reversed(self._groups):
            node = group.step.node
            if isinstance(node.op, Read | Update):
                group.deadline = min(barrier, next_use[node.op.storage])
                if isinstance(node.op, Update):
                    group.deadline = min(group.deadline, failure)
                next_use[node.op.storage] = group.place
            elif node.has_effect:
                barrier = group.place
            if group.step.fallback or _may_fail(node):
                failure = group.place

    def _partner(self, group: _Group) -> _Group | None:
        """The nearest later group that shares a tensor with this one, and can take it in."""
        step = group.step
        if not isinstance(step, LoopStep):
            return None
        made = [x for node in step.nodes for x in node.outputs]
        readers = [other for x in made for other in self._readers(x) if other is not group]
        shared = [x for x in operands_of(step.nodes) if x.type.dims == step.dims != ()]
        siblings = (
            other for x in shared if len(x.uses) <= _MAX_SIBLINGS for other in self._readers(x)
        )
        # A reduction has its result only after the pass.
        totals = (x for x in made if isinstance(x.producer.op, Reduce))
        end = min(
            group.deadline,
            *(other.place + 1 for other in readers),
            *(other.place for x in totals for other in self._readers(x)),
            math.inf,
        )
        near = {other for other in (*readers, *siblings) if group.place < other.place < end}
        ordered = sorted(near, key=lambda other: other.place)
        return next((other for other in ordered if _fit_together(step, other.step)), None)

    def _readers(self, x: Tensor) -> Iterator[_Group]:
        """The groups that read x. One inside a body counts as the branch or loop that holds it."""
        for reader in (*x.readers, *self._results.get(x, ())):
            while reader.block is not self._block and reader.block.owner:
                reader = reader.block.owner
            if reader in self._group_of:
                yield self._group_of[reader]


def _may_fail(node: Node) -> bool:
    by_rows = isinstance(node.op, Update) and len(node.inputs) > 1
    checks = node.op.checks_values or isinstance(node.op, Require)
    return bool(by_rows or checks or node.guards or node.bodies)


def _fit_together(a: LoopStep, b: Step) -> bool:
    nodes = a.nodes + b.nodes
    if not isinstance(b, LoopStep) or a.dims != b.dims or len(nodes) > _MAX_NODES:
        return False
    operands = [x for x in operands_of(nodes) if x.type.count != 1]
    spans = {step.axes for step in (a, b) if isinstance(step, ReductionLoop)}
    if len(operands) > _MAX_OPERANDS or not spans:
        return len(operands) <= _MAX_OPERANDS
    span, *others = spans
    reductions = sum(isinstance(node.op, Reduce) for node in nodes)
    if others or reductions > _MAX_REDUCTIONS or any(node.has_effect for node in nodes):
        return False
    # The kernel has three axes, along each of which an operand either moves or stays.
    rank, walked = len(a.dims), sections(a.dims, len(a.dims), span)
    return all(
        own == whole or all(size == 1 for size in own)
        for x in operands
        for own, whole in zip(sections(x.type.known_dims, rank, span), walked, strict=True)
    )
