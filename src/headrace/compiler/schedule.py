"""The schedule: puts a plan's nodes into steps, and finds the last reader of each tensor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from headrace.compiler.backend import Backend
from headrace.compiler.fused_steps import operands_of
from headrace.compiler.plan import Body, Step
from headrace.compiler.plan_ops import Sizes
from headrace.functional.tensor import Block, Node, Tensor


def schedule(root: Block, nodes: Sequence[Node], backend: Backend) -> Body:
    return _Scheduler(root, nodes, backend).body(root)


class _Scheduler:
    def __init__(self, root: Block, nodes: Sequence[Node], backend: Backend) -> None:
        self._pipeline = backend.pipeline
        self._fallbacks = {node: backend.fallback_reason(node) for node in nodes}
        self._members: defaultdict[Block, list[Node]] = defaultdict(list)
        blocks = [root, *(body for node in nodes for body in node.bodies)]
        parameters = {x.producer for block in blocks for x in block.parameters}
        for node in nodes:
            if node not in parameters:
                self._members[node.block].append(node)
        self._results: dict[Tensor, list[Node]] = {x: [] for x in root.results}
        for node in nodes:
            for x in (x for body in node.bodies for x in body.results):
                self._results.setdefault(x, []).append(node)
        self._read = set(self._results).union(*map(self._data_inputs, nodes))

    def body(self, block: Block) -> Body:
        # Sizes that only shape other tensors need no memory.
        steps = [
            Step((node,), fallback=self._fallbacks[node])
            for node in self._members[block]
            if not isinstance(node.op, Sizes) or node.outputs[0] in self._read
        ]
        for fuse in self._pipeline.fusions if self._pipeline else ():
            steps = fuse(steps, self._results)
        for step in steps:
            self._connect(step)
        results = block.results[1:] if block.repeats else block.results
        body = Body(block.parameters, steps, results)
        _mark_releases(body)
        return body

    def _data_inputs(self, node: Node) -> list[Tensor]:
        """The inputs that are read from memory. Generated code has size operands as formulas."""
        as_formulas = self._pipeline is not None and self._fallbacks[node] is None
        skipped = node.op.size_operands if as_formulas else ()
        return [x for index, x in enumerate(node.inputs) if index not in skipped]

    def _connect(self, step: Step) -> None:
        nodes, last = step.nodes, step.node
        step.bodies = tuple(map(self.body, last.bodies))
        inputs = list(operands_of(nodes)) if len(nodes) > 1 else self._data_inputs(last)
        for block, body in zip(last.bodies, step.bodies, strict=True):
            read = [*(x for inner in body.steps for x in inner.inputs), *body.results]
            inputs += [x for x in read if x.producer.block is not block]
        step.inputs = tuple(dict.fromkeys(inputs))
        step.outputs = tuple(
            x
            for node in nodes
            for x in node.outputs
            if node is last or x in self._results or any(other not in nodes for other in x.readers)
        )


def _mark_releases(body: Body) -> None:
    last_step: dict[Tensor, Step | None] = dict.fromkeys(body.parameters)
    for step in body.steps:
        last_step.update((x, step) for x in step.inputs if x in last_step)
        last_step.update(dict.fromkeys(step.outputs, step))
    results = set(body.results)
    releases: defaultdict[Step, list[Tensor]] = defaultdict(list)
    for x, last in last_step.items():
        if last and x not in results:
            releases[last].append(x)
    for step, tensors in releases.items():
        step.releases = tuple(tensors)
