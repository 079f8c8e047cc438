"""`hr.debug.check`: the node at which a run's NaNs and infinities begin."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.autodiff.activity import Activity, sources_of
from headrace.autodiff.gradients import grad
from headrace.backends.reference.interpreter import Iterations, Values
from headrace.debug.trial import Keys, Stepwise, Trial, kept, places
from headrace.errors import GraphError, RunError, ShapeError, Timeout, printable_lines, quoted
from headrace.functional.builder import listed
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import INEXACT, Array, kind_of, name_of
from headrace.ir.nodes import BACKWARD
from headrace.ir.types import format_dims
from headrace.model import Graph
from headrace.ops.control.flow import Cond, Loop, Parameter
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Read, storage_of
from headrace.runtime.listeners import describe
from headrace.runtime.session import Feeds
from headrace.summary import holds_parameters
from headrace.viz.folding import shown_name
from headrace.viz.statistics import Statistics


@dataclass(frozen=True, eq=False, repr=False)
class Fault:
    """The first occurrence of a NaN or an infinity that was not in the inputs of its node.

    Attributes:
        tensor: The name of the tensor that contains it.
        op: The node's op.
        node: The node as error messages name it, which is by its name in the model file. A fault
            in a gradient is named after the forward node.
        backward: Whether the fault is in the backward pass.
        loops: A (name, iteration) pair for each loop around the node, outermost first. Iterations
            are counted as in the forward pass.
        inputs: A (name, value) pair for each of the node's inputs.
        value: The tensor's value.
        index: The position of the first NaN or infinity in `value`.
        operands: For an elementwise op, the input elements that produced that element.
    """

    tensor: str
    op: str
    node: str
    backward: bool
    loops: tuple[tuple[str, int], ...]
    inputs: tuple[tuple[str, Any], ...]
    value: Array
    index: tuple[int, ...]
    operands: tuple[Any, ...]

    def __repr__(self) -> str:
        element = self.value[self.index]
        what = "NaN" if np.isnan(element) else "infinity"
        verb = "makes" if self.inputs else "holds"
        where = f"at {format_dims(self.index)}: " if self.index else ""
        formula = f"{self.op}({', '.join(map(_number, self.operands))}) = " * bool(self.operands)
        return printable_lines(
            [
                f"{self.node} {verb} {what}",
                *places(self.loops),
                f"  {where}{formula}{_number(element)}",
                *(f"  input '{name}': {_described(value)}" for name, value in self.inputs),
                f"  output '{self.tensor}': {_described(self.value)}",
            ]
        )


@dataclass(frozen=True, repr=False)
class Check:
    """The result of `check`. Printing it shows a report.

    Attributes:
        first: The first `Fault` that reaches a result, or the earliest one if none does. It is
            `None` if there are no faults.
        faults: All faults, in the order of the run.
        spoilt: The names of the results and gradients that contain NaN or infinity.
        nodes: The number of nodes that ran.
        error: The message of the error that ended the run after a fault, or `None`.
    """

    first: Fault | None
    faults: tuple[Fault, ...]
    spoilt: tuple[str, ...]
    nodes: int
    error: str | None

    def __repr__(self) -> str:
        if self.first is None:
            return f"No NaN or infinity in {self.nodes:,} nodes."
        place = self.faults.index(self.first)
        before, after = (
            [fault.node for fault in part if fault.node != self.first.node]
            for part in (self.faults[:place], self.faults[place + 1 :])
        )
        lines = [f"Earlier, without reaching a result: {_some(before)}."] * bool(before)
        lines += [f"Later: {_some(after)}."] * bool(after)
        if self.error:
            lines.append(f"The run then failed. {self.error}")
        elif self.spoilt:
            lines.append(f"Results with NaN or infinity: {quoted(self.spoilt)}.")
        else:
            lines.append("All results are finite.")
        return f"{self.first}\n{printable_lines(lines)}"


def check(
    graph: Graph,
    feeds: Feeds = None,
    fetches: Keys | None = None,
    *,
    backward: bool = False,
    wrt: Keys | None = None,
    training: bool = False,
    timeout: float | None = None,
) -> Check:
    """Runs the graph node by node, and finds the node that produces the first NaN or infinity.

    It uses the NumPy back end, and does not change the graph.

    Args:
        graph: The graph to run.
        feeds: The input values, as for `Graph.run`.
        fetches: The tensors to compute. They default to the outputs. With `backward`, they default
            to the losses if the graph has any.
        backward: Whether to check the gradients of the fetches too.
        wrt: The tensors to differentiate with respect to, which implies `backward`. The default is
            the trainable variables, or else the float feeds, or else the frozen weights.
        training: Whether layers such as dropout run in training mode.
        timeout: The time limit for the run, in seconds.

    Returns:
        A `Check`. Its `first` attribute is the `Fault` that causes a non-finite result, or the
        earliest fault if all results are finite, or `None` if there is no fault.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [None])
        >>> fault = hr.debug.check(g, {x: [4, -1]}, hr.sqrt(x, name="root") + 1).first
        >>> fault.node, fault.index
        ("'root' (sqrt)", (1,))
    """
    backward = backward or wrt is not None
    trial = Trial(graph, feeds, fetches)
    if backward:
        if fetches is None and graph.losses:
            trial.results = dict(trial.graph.losses)
        trial.results |= _gradients(trial, wrt)
    stepwise = Stepwise(trial, training)
    watch, results, error = _Watch(stepwise), {}, None
    try:
        results = stepwise.run(watch, timeout)
    except (RunError, ShapeError, Timeout) as failure:
        if not watch.faults_among(()):
            raise
        error = str(failure)
    spoilt = [name for name, value in results.items() if _is_spoilt(value)]
    causes = watch.causes_of(trial.results[name] for name in spoilt)
    faults = watch.faults_among(causes)
    first = next((fault for x, fault in faults.items() if x in causes), None)
    first = first or next(iter(faults.values()), None)
    return Check(first, tuple(faults.values()), tuple(spoilt), len(watch.ran), error)


def _gradients(trial: Trial, wrt: Keys | None) -> dict[str, Tensor]:
    losses = [x for x in trial.results.values() if kind_of(x.dtype) == "f" and not x.type.items]
    if not losses:
        raise GraphError("No result is a float tensor, so there is no backward pass. Fetch one.")
    if wrt is None:
        trained = [x for x in trial.graph.variables.values() if storage_of(x).trainable]
        frozen = (x for x in trial.graph.tensors if holds_parameters(x.producer))
        choices = (_active(losses, tensors) for tensors in (trained, trial.feeds, frozen))
        sources = next(filter(None, choices), [])
    else:
        sources = [trial.own(key) for key in listed(wrt)]
    if not sources:
        raise GraphError(f"{quoted(x.name for x in losses)} has no gradient by any weight or feed.")
    gradients = grad(losses, sources)
    return {f"gradient by {x.name}": dx for x, dx in zip(sources, gradients, strict=True)}


def _active(losses: list[Tensor], candidates: Iterable[Tensor]) -> list[Tensor]:
    floats = [x for x in candidates if kind_of(x.dtype) == "f" and not x.type.items]
    activity = Activity(losses, floats)
    return [x for x in floats if x in activity]


class _Watch:
    """An observer that notes which tensors ever held NaN or infinity, and where that began."""

    def __init__(self, stepwise: Stepwise) -> None:
        self._plan = plan = stepwise.plan
        self.ran: set[Node] = set()
        self._spoilt: set[Tensor] = set()
        self._faults: dict[Tensor, Fault] = {}
        self._reversed: dict[Node, int] = {}  # the forward iteration that a loop is undoing
        self._names = {copy: x.name for x, copy in reversed(list(plan.copies.items()))}
        for feed, value in stepwise.feeds.items():
            x = plan.copies[feed]
            self._names[x] = feed.name
            for array in filter(_is_spoilt, _arrays(value)):
                self._spoilt.add(x)
                self._note(x, array, f"The feed '{feed.name}'", {}, ())

    def started(self, node: Node, values: Values, iterations: Iterations) -> None:
        pass

    def ended(self, node: Node, values: Values, iterations: Iterations) -> None:
        if node in self._plan.originals:
            self.ran.add(node)
        if iterations:
            self._count_back(iterations[-1][0], node, values)
        for x in node.outputs:
            if not x.type.items and _is_spoilt(values[x]):
                self._spoilt.add(x)
                if x not in self._faults and self._is_new(x, values):
                    self._note(x, values[x], self._label(node), values, iterations)

    def _label(self, node: Node) -> str:
        """As errors name it, and a weight as its file does."""
        original = self._plan.originals.get(node)
        if original and (name := shown_name(original)) != original.name:
            return f"'{name}' ({original.kind})"
        return node.label

    def _count_back(self, loop: Node, node: Node, values: Values) -> None:
        """A backward loop's test compares the number of its iteration with that of the first."""
        if node is loop.bodies[0].results[0].producer and loop.label.endswith(BACKWARD):
            first, number = (int(values[x]) for x in node.inputs)
            self._reversed[loop] = number - first - 1

    def _is_new(self, x: Tensor, values: Values) -> bool:
        node = x.producer
        if isinstance(node.op, Cond | Loop | Parameter):
            return False
        if isinstance(node.op, Read) or any(y.type.items for y in node.inputs):
            return not self._faults  # what was stored there is not searched again
        inputs = [values[y] for y in node.inputs if y in self._spoilt]
        test = np.isnan if np.isnan(values[x]).any() else np.isinf
        return not any(test(y).any() or np.isnan(y).any() for y in inputs)

    def _note(self, x: Tensor, value: Array, label: str, values: Values, loops: Iterations) -> None:
        node = x.producer
        marks = np.isnan(value) if np.isnan(value).any() else np.isinf(value)
        index = tuple(map(int, np.unravel_index(marks.argmax(), value.shape)))
        inputs = [values[y] for y in node.inputs]
        operands = inputs if isinstance(node.op, Elementwise) else []
        self._faults[x] = Fault(
            tensor=self._names.get(x, x.name),
            op=node.kind,
            node=label,
            backward=label.endswith(BACKWARD),
            loops=tuple(
                (loop.label.removesuffix(BACKWARD), self._reversed.get(loop, count))
                for loop, count in loops
            ),
            inputs=tuple((self._names.get(y, y.name), kept(values[y])) for y in node.inputs),
            value=value,
            index=index,
            operands=tuple(np.broadcast_to(y, value.shape)[index] for y in operands),
        )

    def causes_of(self, results: Iterable[Tensor]) -> set[Tensor]:
        """The tensors on the spoilt paths to these. Lists count as spoilt."""
        causes: set[Tensor] = set()
        pending = [self._plan.copies[x] for x in results]
        while pending:
            x = pending.pop()
            if x not in causes and (x in self._spoilt or x.type.items):
                causes.add(x)
                pending += [source for source, _ in sources_of(x, differentiable=False)]
        return causes

    def faults_among(self, causes: Iterable[Tensor]) -> dict[Tensor, Fault]:
        """A constant such as a mask is a fault only as the one cause of a spoilt result."""
        faults = {x: fault for x, fault in self._faults.items() if not _is_deliberate(x)}
        if faults.keys().isdisjoint(causes):
            return {x: fault for x, fault in self._faults.items() if x in faults or x in causes}
        return faults


def _is_deliberate(x: Tensor) -> bool:
    op = x.producer.op
    return isinstance(op, Constant) and (op.value.size == 1 or not np.isnan(op.value).any())


def _arrays(value: Any) -> list[Any]:
    value = kept(value)
    return [x for x in value if x is not None] if isinstance(value, list) else [value]


def _is_spoilt(value: Any) -> bool:
    return any(kind_of(x.dtype) in INEXACT and not np.isfinite(x).all() for x in _arrays(value))


def _described(value: Any) -> str:
    if not isinstance(value, np.ndarray) or value.size <= 4 or kind_of(value.dtype) not in "iuf":
        return describe(value)
    return f"{name_of(value.dtype)}{format_dims(value.shape)} {Statistics.of(value)}"


def _number(x: Any) -> str:
    return f"{x.item():.6g}" if kind_of(np.asarray(x).dtype) in INEXACT else str(x)


def _some(labels: list[str], most: int = 3) -> str:
    labels = list(dict.fromkeys(labels))
    return ", ".join(labels[:most]) + f" and {len(labels) - most} more" * (len(labels) > most)
