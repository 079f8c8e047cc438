"""Copies what a request needs into a private graph, with types worked out for its feeds."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from headrace.analysis.constants import value_in_run
from headrace.analysis.liveness import Liveness, body_for, inputs_read, live_in_run
from headrace.compiler.assumptions import Assumptions
from headrace.compiler.deferred import expanded
from headrace.compiler.plan import Request
from headrace.compiler.plan_ops import ExitUnless, Expanded
from headrace.compiler.size_checks import SizeChecks
from headrace.errors import Error, ShapeError
from headrace.functional.array.matrices import apply_matmul
from headrace.functional.builder import Builder
from headrace.functional.control import stand_in
from headrace.functional.effects import assert_that
from headrace.functional.expansion import Operand
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import DType
from headrace.ir.traversal import dependencies, reachable
from headrace.ir.types import TensorType
from headrace.ops.control.flow import Cond, Loop, Parameter, add_cond, add_loop, unchanged_state
from headrace.ops.deferred import Deferred
from headrace.ops.elementwise.family import Carry, Cast
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply
from headrace.ops.random import MIX, UINT64, RandomBits
from headrace.ops.shape.views import Identity
from headrace.ops.sources import Placeholder, Training
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Read, Update, Variable


def live_part(request: Request) -> Liveness:
    return live_in_run(request.fetches, set(request.feeds), training=request.training)


def _within(body: Block, node: Node) -> list[Node]:
    return [other for other in dependencies(node) if other.block.depth >= body.depth]


def feed_type(tensor: Tensor, rank: int | None, untied: Container[sizes.Dim] = ()) -> TensorType:
    """The type of a feed in a plan. Only a placeholder's named sizes stay tied to others."""
    type = tensor.type
    if type.items:
        return replace(type, items=replace(type.items, length=None, element=None, blank=False))
    if type.dims is None:
        return type.with_dims(None if rank is None else (sizes.unknown() for _ in range(rank)))
    tied = isinstance(tensor.producer.op, Placeholder)
    return type.with_dims(
        n if isinstance(n, int) or (tied and n not in untied) else sizes.unknown()
        for n in type.dims
    )


class Cut:
    """A request's copy of the graph. A fetch in a branch becomes a result of it, with a flag."""

    def __init__(
        self,
        request: Request,
        live: Liveness,
        graph: Builder,
        types: Mapping[Tensor, TensorType] | None = None,
        assumptions: Assumptions | None = None,
        arguments: Mapping[Tensor, Tensor] | None = None,
    ) -> None:
        """`arguments` are tensors of the private graph that stand for feeds.

        Without `assumptions` the copy is made for its types alone, and need not be able to run.
        """
        self.graph = graph
        self._must_run = assumptions is not None
        self.assumptions = (
            Assumptions((), of_branches=False) if assumptions is None else assumptions
        )
        self.copies: dict[Tensor, Tensor] = {}
        self.originals: dict[Node, Node] = {}
        self.taken: dict[Tensor, Tensor] = {}
        self._request, self._live, self._fed = request, live, set(request.feeds)
        self._size_checks = SizeChecks()
        self._members: defaultdict[Block, list[Node]] = defaultdict(list)
        for node in live.nodes:
            self._members[node.block].append(node)
        self._assigned: defaultdict[Block, set[VariableStorage]] = defaultdict(set)
        for node in live.nodes:
            if isinstance(node.op, Update):
                for block in node.block.outward():
                    self._assigned[block].add(node.op.storage)
        self.changed: set[VariableStorage] = set().union(*self._assigned.values())
        self._first_values: dict[
            VariableStorage, Tensor
        ] = {}  # of those that nothing has assigned so far
        drawing = [node for node in live.nodes if isinstance(node.op, RandomBits)]
        self._drawing = {block for node in drawing for block in node.block.outward()}
        self._lifted: defaultdict[Block, list[Tensor]] = defaultdict(list)
        for fetch in dict.fromkeys(request.fetches):
            if isinstance(fetch, Tensor) and fetch not in self._fed:
                for block in fetch.producer.block.outward():
                    self._lifted[block].append(fetch)
        self.feeds = [tensor for tensor in request.feeds if tensor in live]
        for index, (tensor, rank) in enumerate(zip(request.feeds, request.ranks, strict=True)):
            if arguments is not None:
                self.copies[tensor] = arguments[tensor]
            elif tensor in live:
                type = (types or {}).get(tensor) or feed_type(tensor, rank, request.untied)
                self.copies[tensor] = graph.ir.source(Placeholder(type), None)
                self.assumptions.add_feed(index, self.copies[tensor])
        self.run_number = graph.placeholder("run", UINT64, []) if drawing else None
        if live.nodes:
            *_, root = live.nodes[0].block.outward()
            self._copy_nodes(self._members[root], self.run_number)

    def _copy_nodes(self, nodes: list[Node], key: Tensor | None) -> None:
        """Copies nodes in order. For random ops, `key` tells this run and iteration from others."""
        for node in nodes:
            self.graph.ir.origin = node.label
            if isinstance(node.op, Cond):
                self._copy_cond(node, key)
            elif isinstance(node.op, Loop):
                self._copy_loop(node, key)
            elif isinstance(node.op, Deferred):
                self._copy_deferred(node, node.op)
            elif not isinstance(node.op, Parameter | Placeholder):
                self._copy_node(node, key)

    def _copy_node(self, node: Node, key: Tensor | None) -> None:
        op, inputs = node.op, [self._read(x) for x in inputs_read(node, self._fed)]
        if isinstance(op, Training):
            self._bind(node.outputs, [self.graph.constant(self._request.training)])
            return
        if isinstance(op, Carry):
            if (unrounded := self._before_rounding(node.inputs[0], op.dtype)) is not None:
                self._bind(node.outputs, [self._read(unrounded)])
                return
            op = Cast(op.dtype)
        if isinstance(op, RandomBits) and key is not None:
            inputs.append(apply(MIX, self.graph.constant(np.uint64(op.stream)), key))
        if isinstance(op, Variable) and op.storage in self.changed:
            if op.storage.unset is not None and node.outputs[0] not in self._request.fetches:
                return  # its readers read it, and it may have no value before they do
            op = Read(op.storage)
        self._size_checks.add(self.graph, node, inputs)
        count = len(self.graph.ir.nodes)
        if isinstance(op, MatMul) and any(x.ndim == 1 for x in inputs[:2]):  # of open rank so far
            outputs: Sequence[Tensor] = [apply_matmul(op, *inputs)]
        else:
            outputs = self.graph.ir.apply(op, inputs)
        self._bind(node.outputs, outputs)
        if isinstance(op, Read):
            self._first_values[op.storage] = outputs[0]
        elif isinstance(op, Update):
            self._first_values.pop(op.storage, None)
        if len(self.graph.ir.nodes) > count:
            self.originals[self.graph.ir.nodes[-1]] = node

    def _copy_deferred(self, node: Node, op: Deferred) -> None:
        """Its expansion is a graph of its own, so that is cut like any other."""
        inputs, training = [self._read(x) for x in node.inputs], self._request.training
        operands = [
            Operand.of(x.name, copy.type, functools.partial(value_in_run, x, self._fed, training))
            for x, copy in zip(node.inputs, inputs, strict=True)
        ]
        try:
            arguments, results = expanded(op, node.label, operands, self.assumptions)
        except Error:
            if self._must_run:
                raise
            self._copy_node(node, None)
            return
        request = Request(arguments, tuple(x.ndim for x in arguments), results)
        given = dict(zip(arguments, inputs, strict=True))
        inner = Cut(request, live_part(request), self.graph, None, self.assumptions, given)
        outputs = [inner.copies[x] for x in results]
        if self.graph.ir.interposed is None:  # an unsimplified plan shows its nodes to listeners
            whole = self.graph.ir.add(Expanded(len(outputs)), [*inputs, *outputs])
            self.originals[whole], outputs = node, list(whole.outputs)
        self._bind(node.outputs, outputs)

    def _before_rounding(self, x: Tensor, dtype: DType) -> Tensor | None:
        """The tensor of this wider dtype from which x was cast, unless x is fed."""
        while x not in self._fed and type(x.producer.op) is Identity:
            x = x.producer.inputs[0]
        if x in self._fed or not isinstance(x.producer.op, Cast):
            return None
        (source,) = x.producer.inputs
        return source if source.dtype == dtype and dtype.itemsize > x.dtype.itemsize else None

    def _read(self, tensor: Tensor) -> Tensor:
        """A tensor's copy. A variable that this plan changes is read when its reader runs."""
        op = tensor.producer.op
        if isinstance(op, Variable) and op.storage in self.changed and tensor not in self._fed:
            first = self._first_values.get(op.storage)
            return self.graph.ir.apply(Read(op.storage))[0] if first is None else first
        return self.copies[tensor]

    def _bind(self, originals: Sequence[Tensor], copies: Sequence[Tensor]) -> None:
        pairs = zip(originals, copies, strict=True)
        self.copies.update(pair for pair in pairs if pair[0] not in self._fed)

    def _wanted(self, tensors: Sequence[Tensor]) -> list[int]:
        return [i for i, x in enumerate(tensors) if x in self._live and x not in self._fed]

    def _copy_cond(self, node: Node, key: Tensor | None) -> None:
        wanted, choice = self._wanted(node.outputs), self._read(node.inputs[0])
        known = value_in_run(node.inputs[0], self._fed, self._request.training)
        decided = choice.type.integers if known is None else known.ravel().tolist()
        decided = decided or self.assumptions.outcome(node, choice)
        lifted = [(body, x) for body in node.bodies for x in self._lifted[body]]

        def results(body: Block) -> list[Tensor]:
            self._copy_nodes(self._members[body], key)
            tensors = [self._read(body.results[i]) for i in wanted]
            for home, x in lifted:
                if home is not body:
                    tensors += [stand_in(self.graph, x.type), self.graph.constant(False)]
                elif x.producer.block is body:
                    tensors += [self.copies[x], self.graph.constant(True)]
                else:
                    tensors += [self.copies[x], self.taken[x]]
            self.graph.ir.origin = node.label
            return tensors

        outputs: Sequence[Tensor]
        if decided is not None and len(decided) == 1:
            outputs = results(body_for(node, int(decided[0])))
        else:
            outputs = self._open_cond(node, choice, results)
        self._bind([node.outputs[i] for i in wanted], outputs[: len(wanted)])
        for i, (_, x) in enumerate(lifted):
            self.copies[x], self.taken[x] = outputs[len(wanted) + 2 * i :][:2]

    def _open_cond(
        self, node: Node, choice: Tensor, results: Callable[[Block], list[Tensor]]
    ) -> Sequence[Tensor]:
        """A branch that the plan's assumptions do not fit fails only the runs that take it."""
        tried: list[Block] = []

        def branch(body: Block) -> list[Tensor]:
            tried.append(body)
            return results(body)

        try:
            copy = add_cond(choice, [functools.partial(branch, body) for body in node.bodies])
        except ShapeError as error:
            if not (self.assumptions and tried and choice.dtype.kind == "b"):
                raise
            in_first, self.graph.ir.origin = len(tried) == 1, node.label
            assert_that(~choice if in_first else choice, f"its branch does not fit. {error}")
            return results(node.bodies[in_first])
        self.originals[copy] = node
        return copy.outputs

    def _copy_loop(self, node: Node, key: Tensor | None) -> None:
        (body,) = node.bodies
        used = self._wanted(body.parameters)
        # State that never changes is an outer tensor, of which more is known.
        fixed = sorted(unchanged_state(body).intersection(used))
        moving = [i for i in used if i not in fixed]
        for i in fixed:
            self.copies[body.parameters[i]] = self._read(node.inputs[i])
        counted = key is not None and body in self._drawing
        tested = set(reachable([body.results[0].producer], lambda n: _within(body, n)))
        test = [member for member in self._members[body] if member in tested]
        rest = [member for member in self._members[body] if member not in tested]

        def step(*state: Tensor) -> list[Tensor]:
            self._bind([body.parameters[i] for i in moving], state[: len(moving)])
            inner_key = apply(MIX, key, state[-1]) if key is not None and counted else key
            self._copy_nodes(test, inner_key)
            self.graph.ir.origin = node.label
            going = self._read(body.results[0])
            self.graph.ir.add(ExitUnless(), [going, *state])
            self._copy_nodes(rest, inner_key)
            self.graph.ir.origin = node.label
            following = [self._read(body.results[i + 1]) for i in moving]
            return [going, *following, *(count + 1 for count in state[len(moving) :])]

        first = [self._read(node.inputs[i]) for i in moving]
        first += [self.graph.constant(np.uint64(0))] * counted
        for storage in self._assigned[body]:
            self._first_values.pop(storage, None)
        copy = add_loop(self.graph, first, step)
        self.originals[copy] = node
        for parameter, i in zip(copy.bodies[0].parameters, moving, strict=False):
            self.originals[parameter.producer] = body.parameters[i].producer
        self._bind([node.outputs[i] for i in moving], copy.outputs[: len(moving)])
        self._bind(
            [node.outputs[i] for i in fixed], [self.copies[body.parameters[i]] for i in fixed]
        )
