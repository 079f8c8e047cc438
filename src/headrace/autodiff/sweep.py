"""The reverse sweep from the losses to their sources, through branches and loops."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from headrace.autodiff.activity import Activity
from headrace.autodiff.tape import Tape
from headrace.errors import Error
from headrace.functional.array.manipulation import ensure_shape, identity
from headrace.functional.backward import Backward
from headrace.functional.builder import Builder
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir.nodes import BACKWARD
from headrace.ops.control.flow import Cond, Loop, Parameter, add_cond, add_loop, unchanged_state
from headrace.ops.lists.cotangents import ListSum
from headrace.ops.operands import apply

T = TypeVar("T")


class Totals(Backward):
    """The gradient accumulators of one block's tensors."""

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._totals: dict[Tensor, Tensor] = {}
        self._input: Tensor
        self._shared: list[Any] = []

    def add(self, x: Tensor, gradient: Tensor | None) -> None:
        if gradient is None or x not in self._activity:
            return
        x = self._activity.original(x)
        if (total := self._totals.get(x)) is not None:
            gradient = apply(ListSum(), total, gradient) if x.type.items else total + gradient
        self._totals[x] = gradient

    def get(self, x: Tensor) -> Tensor | None:
        return self._totals.get(self._activity.original(x))

    def total(self, x: Tensor) -> Tensor:
        total = self.get(x)
        return self.zeros_like(x) if total is None else total

    def take(self, x: Tensor) -> Tensor:
        """Removes a total, or gives zeros. What is added next replaces it."""
        total = self._totals.pop(self._activity.original(x), None)
        return self.zeros_like(x) if total is None else total

    def finished(self, x: Tensor) -> Tensor:
        """The gradient of x, as a tensor of its own that declares all that x does of its shape."""
        return identity(self.total(x)) if x.shape is None else ensure_shape(self.total(x), x.shape)

    def so_far(self) -> Tensor:
        return self.take(self._input)

    def once(self, build: Callable[[], T]) -> T:
        if not self._shared:
            self._shared.append(build())
        shared: T = self._shared[0]
        return shared

    def through(self, node: Node) -> None:
        """Applies an op's rule for each of its active inputs."""
        incoming = tuple(map(self.get, node.outputs))
        if all(gradient is None for gradient in incoming):
            return
        given = (incoming, node.outputs) if node.op.several_outputs else (*incoming, *node.outputs)
        self._shared = []
        # A list comes first among the inputs and last here, so that it can be changed in place.
        for self.index in reversed(node.op.differentiable_inputs(len(node.inputs))):
            self._input = node.inputs[self.index]
            if self._input in self._activity:
                try:
                    self.add(self._input, node.op.vjp(self, *given, *node.inputs))
                except Error as error:
                    raise type(error)(f"Cannot differentiate {node.label}: {error}") from None


class Sweep:
    """The reverse pass: it applies each active node's VJP, last node first."""

    def __init__(self, graph: Builder, activity: Activity, tape: Tape) -> None:
        self._graph, self._activity, self._tape = graph, activity, tape
        self._members: defaultdict[Block | None, list[Node]] = defaultdict(list)
        around = set(graph.ir.block.outward())
        for node in activity.nodes:
            self._members[None if node.block in around else node.block].append(node)

    def run(self, totals: Totals, block: Block | None = None) -> None:
        """By default over the blocks in which the gradient is being built."""
        for node in reversed(self._members[block]):
            with self._reversing(node):
                if isinstance(node.op, Cond):
                    self._through_cond(node, totals)
                elif isinstance(node.op, Loop):
                    self._through_loop(node, totals)
                elif not isinstance(node.op, Parameter):
                    totals.through(node)

    @contextmanager
    def _reversing(self, node: Node) -> Iterator[None]:
        """Errors and reports name the nodes made inside by the one whose gradient they are."""
        outer, self._graph.ir.origin = self._graph.ir.origin, node.label + BACKWARD
        try:
            yield
        finally:
            self._graph.ir.origin = outer

    def _reversed(
        self, body: Block, seeds: Sequence[tuple[Tensor, Tensor | None]], wanted: Sequence[Tensor]
    ) -> list[Tensor]:
        totals = Totals(self._activity)
        for x, gradient in seeds:
            totals.add(x, gradient)
        self.run(totals, body)
        return [totals.take(x) for x in wanted]

    def _through_cond(self, node: Node, totals: Totals) -> None:
        """Only the branch that ran is reversed, so the other adds nothing, not even a NaN."""
        outer, incoming = self._activity.captured_by(node), list(map(totals.get, node.outputs))
        # The totals so far go in and come out, so that a branch can add to them in place.
        carried = [(x, totals.take(x)) for x in outer if totals.get(x) is not None]

        def branch(body: Block) -> list[Tensor]:
            return self._reversed(
                body, [*carried, *zip(body.results, incoming, strict=False)], outer
            )

        branches = [functools.partial(branch, body) for body in node.bodies]
        results = add_cond(self._tape.recall(node.inputs[0]), branches).outputs
        for x, gradient in zip(outer, results, strict=True):
            totals.add(x, gradient)

    def _through_loop(self, node: Node, totals: Totals) -> None:
        (body,), outer = node.bodies, self._activity.captured_by(node)
        parts = [i for i, x in enumerate(body.parameters) if x in self._activity]
        inputs, unchanged = node.inputs, unchanged_state(body)
        numbering = self._tape.numbering(body)
        start, stop = self._tape.recall(numbering.start), self._tape.recall(numbering.stop)

        def last_gradient(index: int) -> Tensor:
            if index not in unchanged or inputs[index] not in self._activity:
                return totals.total(node.outputs[index])
            totals.add(inputs[index], totals.get(node.outputs[index]))
            return totals.take(inputs[index])

        def step(number: Tensor, *state: Tensor) -> list[Tensor]:
            going = number > start  # `hr.debug.check` reads the iteration off this test
            self._tape.iterations[body] = earlier = number - 1
            seeded = [*(body.results[i + 1] for i in parts), *outer]
            wanted = [*(body.parameters[i] for i in parts), *outer]
            return [
                going,
                earlier,
                *self._reversed(body, list(zip(seeded, state, strict=True)), wanted),
            ]

        first = [stop, *map(last_gradient, parts), *map(totals.take, outer)]
        _, *results = add_loop(self._graph, first, step).outputs
        for x, gradient in zip([*(inputs[i] for i in parts), *outer], results, strict=True):
            totals.add(x, gradient)
