"""The reference back end: the user's own nodes, one by one, each by its NumPy kernel."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from headrace.backends.host import for_caller, require_types, run_op
from headrace.compiler.backend import Limits
from headrace.compiler.plan import Body, Plan, Step
from headrace.compiler.plan_ops import ExitUnless
from headrace.concurrency.deadlines import Deadline
from headrace.concurrency.locks import Lock
from headrace.functional.tensor import Node, Tensor
from headrace.ir.types import TensorType
from headrace.ops.control.flow import Cond, Loop, chosen_body
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Variable

Values = Mapping[Tensor, Any]
Iterations = tuple[tuple[Node, int], ...]  # the loops around a node, outermost first


class Observer(Protocol):
    """A listener that is told of each node as it starts and ends."""

    def started(self, node: Node, values: Values, iterations: Iterations) -> None: ...
    def ended(self, node: Node, values: Values, iterations: Iterations) -> None: ...


class NumpyBackend:
    name = "numpy"
    pipeline = None

    def fallback_reason(self, node: Node) -> str | None:
        return None

    def prepare(self, plan: Plan) -> Interpreter:
        return Interpreter(plan)


class Interpreter:
    """Runs a plan's steps one by one in NumPy."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._body = plan, plan.body
        ops = [step.node.op for step in plan.body.walk()]
        self._read = frozenset(op.storage for op in ops if type(op) is Variable)
        # Held, so that weights which another plan has packed are not unpacked in each run.
        self._constants = [op.value for op in ops if isinstance(op, Constant)]
        self._variables: Mapping[VariableStorage, Any] = {}

    def run(
        self, feeds: Sequence[Any], limits: Limits, observer: Observer | None = None
    ) -> list[Any]:
        # As in generated code, a run sees the variables of one moment, and keeps those that it
        # assigns to itself until it ends.
        with Lock(self._read, self.plan.assigned, limits.deadline) as lock:
            stored = {storage: storage.value for storage in self._read if storage.unset is None}
            self._variables = stored
            lock.end_reading()
            with np.errstate(all="ignore"):
                results = _Run(stored, limits.deadline, observer).body(self._body, list(feeds), ())
        # A listener may have kept the arrays.
        return [
            value
            if not observer and self._is_fresh(value, results, feeds)
            else for_caller(x.producer.label, value)
            for x, value in zip(self._body.results, results, strict=True)
        ]

    @staticmethod
    def _is_fresh(value: Any, results: list[Any], feeds: Sequence[Any]) -> bool:
        """An array that a kernel has just made needs no copy."""
        fresh = isinstance(value, np.ndarray) and value.flags.owndata and value.flags.carray
        return fresh and sum(other is value for other in (*results, *feeds)) == 1


class _Finished(Exception):
    """Carries a loop's last state out of its body."""


class _Run:
    def __init__(
        self,
        stored: Mapping[VariableStorage, Any],
        deadline: Deadline | None,
        observer: Observer | None,
    ) -> None:
        self._stored = stored  # of the variables that it only reads
        self._deadline = deadline
        self._observer = observer
        self._values: dict[Tensor, Any] = {}

    def body(self, body: Body, arguments: list[Any], iterations: Iterations) -> list[Any]:
        """Runs a body, and leaves none of its values behind. Empties `arguments`."""
        values, known = self._values, len(self._values)
        values.update(zip(body.parameters, arguments, strict=True))
        arguments.clear()
        try:
            if self._observer and iterations:
                for parameter in body.parameters:
                    self._observer.started(parameter.producer, values, iterations)
                    self._observer.ended(parameter.producer, values, iterations)
            for step in body.steps:
                self._step(step, iterations)
            return [values[x] for x in body.results]
        finally:
            while len(values) > known:
                values.popitem()

    def _step(self, step: Step, iterations: Iterations) -> None:
        if self._deadline:
            self._deadline.check()
        node, values = step.node, self._values
        if self._observer:
            self._observer.started(node, values, iterations)
        values.update(zip(node.outputs, self._outputs(step, iterations), strict=True))
        if self._observer:
            self._observer.ended(node, values, iterations)
        for x in step.releases:
            del values[x]

    def _outputs(self, step: Step, iterations: Iterations) -> Sequence[Any]:
        node = step.node
        if type(node.op) is Variable and node.op.storage in self._stored:
            return (self._stored[node.op.storage],)
        inputs = [self._values[x] for x in node.inputs]
        if isinstance(node.op, Loop):
            return self._loop(step, inputs, iterations)
        if not isinstance(node.op, Cond | ExitUnless):
            unranked = any(x.type.dims is None for x in (*node.inputs, *node.outputs))
            return run_op(node.label, node.op, inputs, unranked or bool(node.guards))
        choice = inputs[0]
        if choice.size != 1:
            require_types(node.label, node.op, [TensorType.of(choice)])
        if isinstance(node.op, Cond):
            index = chosen_body(int(choice.item()), choice.dtype == bool, len(step.bodies))
            return self.body(step.bodies[index], [], iterations)
        if not choice.item():
            raise _Finished(*inputs[1:])
        return ()

    def _loop(self, step: Step, state: list[Any], iterations: Iterations) -> Sequence[Any]:
        try:
            for count in itertools.count():
                state = self.body(step.bodies[0], state, (*iterations, (step.node, count)))
        except _Finished as finished:
            return finished.args
        raise AssertionError("a loop ends only at its test")
