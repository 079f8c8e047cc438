"""One step of a fit as one plan: forward, backward, a test for finite values, and the updates.

It is built in a private copy that shares the variables, so the user's graph gains no node.
"""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.analysis.liveness import Liveness
from headrace.autodiff.gradients import grad
from headrace.compiler.backend import Limits
from headrace.data.source import Batch
from headrace.edits.copying import copy_nodes
from headrace.errors import RunError
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import identity, stack
from headrace.functional.builder import blank_like
from headrace.functional.control import cond
from headrace.functional.tensor import Node, Tensor
from headrace.functional.training_setup import FitState
from headrace.ir.dtypes import FLOAT64, Array
from headrace.model import Graph
from headrace.ops.random import RandomBits
from headrace.ops.state.variables import storage_of
from headrace.runtime import calls
from headrace.runtime.listeners import Listener, NodeEvent
from headrace.runtime.plans import Prepared
from headrace.train.inputs.columns import Feeding
from headrace.train.inputs.labels import ranges_in
from headrace.train.losses.class_weights import weigh_classes
from headrace.train.optim.optimizer import Optimizer
from headrace.train.step import gradients
from headrace.train.step.gradients import Gradient, total_of, widened
from headrace.train.step.objective import objective_of
from headrace.train.step.rates import Clock, Counters, groups_in
from headrace.train.step.saturation import pass_inward_gradients
from headrace.train.step.updates import (
    Updates,
    accumulated,
    needs_distinct_rows,
    optimizer_state_for,
    touches_only_used_rows,
    use_averages,
)

Fetches = tuple[Tensor, ...]


class StepSpec(NamedTuple):
    """What a train step is built from, but for the optimiser, in tensors of the user's graph."""

    losses: tuple[tuple[str, Tensor], ...]
    variables: tuple[Tensor, ...] | None
    l1: float
    l2: float
    class_weights: tuple[tuple[Tensor, tuple[float, ...]], ...]
    extras: tuple[Tensor, ...]  # fetched for listeners and metrics


class NotFinite(RunError):
    """A step whose loss, gradients or new weights are not finite. It has changed nothing."""


class TrainStep:
    """A train step's graph and plans.

    It does not refer to the fit's state, so it goes with that.
    """

    def __init__(
        self,
        graph: Graph,
        recipe: StepSpec,
        feeding: Feeding,
        optimizer: Optimizer,
        state: FitState,
    ) -> None:
        self._graph = private = blank_like(graph)
        private.session.plans.runs = graph.session.plans.runs
        own = copy_nodes(graph, private, "", share_variables=True)
        self._originals = dict(zip(private.ir.nodes, graph.ir.nodes, strict=True))
        pass_inward_gradients(private, [own[x] for x in graph.ir.metadata.calibrated_bounds])
        weigh_classes(dict(recipe.class_weights), own)
        if state.seed is not None:
            _reseed(private, state.seed)
        self.feeding, self._feeds = feeding, [own[x] for x in feeding.values()]
        needed = Liveness((x for _, x in recipe.losses), set(feeding.values()))
        self.ranges = ranges_in(needed.nodes, feeding)
        losses = {name: own[x] for name, x in recipe.losses}
        chosen = None if recipe.variables is None else [own[x] for x in recipe.variables]
        self._counters = Counters(state)
        self._scores, trained, self._renewed = objective_of(
            losses, self._feeds, chosen, recipe.l1, recipe.l2, self._counters.steps
        )
        self.score_names = list(self._scores)
        self._extras = [identity(own[x]) for x in recipe.extras]

        self._optimizer = copy.copy(optimizer)
        groups = groups_in(graph, optimizer, state)
        self._gradients = {
            x: self._to_clip(x, whole)
            for x, whole in zip(trained, grad(self._scores["loss"], trained), strict=True)
        }
        originals = {copied: x for x, copied in own.items()}
        self._optimizer_states = {
            x: optimizer_state_for(originals[x], optimizer, state) for x in trained
        }
        self._groups = {x: groups.get(originals[x]) for x in trained}
        for x, kept in self._optimizer_states.items():
            kept.group = self._groups[x]
        self._quick = self._ending(careful=False)
        self._careful: Fetches | None = None
        self._last: tuple[str, list[tuple[Any, ...]], Prepared] | None = None

    def __del__(self) -> None:
        if hasattr(self, "_graph"):
            self._graph.close()  # its nodes are cycles, which would keep the optimiser's state

    def _to_clip(self, x: Tensor, whole: Tensor) -> Gradient:
        if self._optimizer.clip_lookups:
            return gradients.as_rows(whole, x)
        if self._moves_by_rows(x):
            return self._to_apply(x, gradients.as_rows(whole, x))
        return Gradient(widened(whole))

    def _to_apply(self, x: Tensor, lookups: Gradient) -> Gradient:
        if not self._moves_by_rows(x):
            return gradients.as_whole(lookups, x)
        distinct = needs_distinct_rows(self._optimizer)
        return gradients.with_distinct_rows(lookups, x) if distinct else lookups

    def _moves_by_rows(self, x: Tensor) -> bool:
        return touches_only_used_rows(x, self._optimizer) and x not in self._renewed

    def _ending(self, *, careful: bool) -> Fetches:
        """The test and the updates. Gives a report, of a fault and the scores, and the extras.

        The fault is 0 if the updates ran. A careful one else tells which value is not finite.
        """
        graph, optimizer, total = self._graph, self._optimizer, self._scores["loss"]
        found, sums = list(self._gradients.values()), {}
        if (span := optimizer.accumulation_steps) > 1:
            states = self._optimizer_states
            sums = {x: accumulated(g, states[x]) for x, g in self._gradients.items()}
            found = [Gradient(g.values / span) for g in sums.values()]
        tested = [*(g.values for g in found), *self._renewed.values()]
        if careful:
            measures = [gradients.careful_length(x) for x in tested]
            squared = found if gradients.squares_unclipped(optimizer) else []
            squares = (reductions.sum(maths.square(g.values)).astype(FLOAT64) for g in squared)
            passed = maths.isfinite(stack([total.astype(FLOAT64), *measures, *squares]))
            finite, fault = reductions.all(passed), reductions.argmin(passed) + 1
        else:
            measures = [gradients.quick_measure(x, optimizer) for x in tested]
            finite, fault = maths.isfinite(total_of([total, *measures])), graph.constant(1)

        def to_apply() -> dict[Tensor, Gradient]:
            clipped = gradients.clipped(found, measures[: len(found)], optimizer)
            return {
                x: self._to_apply(x, gradient) if optimizer.clip_lookups else gradient
                for x, gradient in zip(self._gradients, clipped, strict=True)
            }

        def apply() -> Tensor:
            clock = Clock(graph, optimizer, self._counters)
            updates = Updates(optimizer, clock, self._optimizer_states, self._groups)
            updates.step(to_apply, sums, self._renewed)
            return graph.constant(0, total.dtype)

        outcome = cond(finite, apply, lambda: fault.astype(total.dtype))
        report = stack([outcome, *(x.astype(total.dtype) for x in self._scores.values())])
        return report, *self._extras

    def bound(self, batch: Batch, backend: str) -> tuple[Prepared, list[Any]]:
        """The plan for a batch, and its feeds. Arrays like those of the last need no checks."""
        values = [batch[column] for column in self.feeding]
        forms = [(x.dtype, x.shape) if type(x) is np.ndarray else () for x in values]
        if (last := self._last) is not None and last[1] == forms and last[0] == backend:
            return last[2], values
        request, arrays = calls.request_for(self._feeds, values, self._quick, True)
        prepared = self._graph.session.plans.prepared(request, backend)
        if all(x.type.items is None and x.dtype != object for x in self._feeds):
            self._last = backend, [(x.dtype, x.shape) for x in arrays], prepared
        return prepared, arrays

    def run(
        self,
        prepared: Prepared,
        arrays: list[Any],
        state: FitState,
        limits: Limits,
        watching: Sequence[Listener],
    ) -> tuple[list[float], list[Array]]:
        """The scores and the extras of the step that follows those which `state` counts."""
        self._counters.follow(state)
        runs = self._graph.session.plans.runs
        drawn = runs.count
        if prepared.is_direct and not watching:
            report, *extras = prepared.executable.run(arrays, limits)
        else:
            relays = [_Relay(listener, self._originals) for listener in watching]
            report, *extras = results = prepared.run(arrays, limits, relays)
            calls.require_present(self._quick, results)
        fault, *scores = report.tolist()
        if fault:
            runs.count = drawn  # the same random numbers again
            self._run_carefully(arrays, scores[0], limits)
        self._counters.count_step()
        return scores, extras

    def finish(self, state: FitState) -> bool:
        """At the end of a fit, gives the variables their moving averages. Tells whether it did."""
        if averaged := self._optimizer.ema_momentum is not None and state.step > 0:
            use_averages({storage_of(x): kept for x, kept in self._optimizer_states.items()})
        return averaged

    def _run_carefully(self, arrays: list[Any], loss: float, limits: Limits) -> None:
        """The quick test also fails where a sum overflows, so a slower one has the last word."""
        subject = f"the loss is {loss}"
        if math.isfinite(loss):
            self._careful = self._careful or self._ending(careful=True)
            request, arrays = calls.request_for(self._feeds, arrays, self._careful[:1], True)
            (report,) = self._graph.session.plans.prepared(request, "numpy").run(arrays, limits)
            if not (fault := int(report[0])):
                return
            of_gradients = [f"the gradient of '{x.name}'" for x in self._gradients]
            renewed = (f"the new value of '{x.name}'" for x in self._renewed)
            faults = [f"{x} is not finite" for x in ("the loss", *of_gradients, *renewed)]
            faults += (f"{x} overflows when the optimiser squares it" for x in of_gradients)
            subject = faults[fault - 1]
        raise NotFinite(f"{subject}. The weights are as they were before this step.")


class _Relay(Listener):
    """A listener that passes events on, with the user's nodes in place of their copies."""

    def __init__(self, listener: Listener, originals: Mapping[Node, Node]) -> None:
        self._listener, self._originals = listener, originals

    def on_node_start(self, event: NodeEvent) -> None:
        self._listener.on_node_start(self._translated(event))

    def on_node_end(self, event: NodeEvent) -> None:
        self._listener.on_node_end(self._translated(event))

    def _translated(self, event: NodeEvent) -> NodeEvent:
        if (node := self._originals.get(event.node)) is None:
            return event
        # The copy of a loop or a branch also carries the tape.
        inputs, outputs = event.inputs[: len(node.inputs)], event.outputs[: len(node.outputs)]
        return dataclasses.replace(event, node=node, inputs=inputs, outputs=outputs)


def _reseed(graph: Graph, seed: int) -> None:
    """A loaded graph has random numbers of its own, which would differ from load to load."""
    drawing = {node: node.op.stream for node in graph.ir.nodes if isinstance(node.op, RandomBits)}
    distinct = dict.fromkeys(drawing.values())
    streams = np.random.SeedSequence(seed % 2**64).generate_state(len(distinct), np.uint64)
    replaced = dict(zip(distinct, streams.tolist(), strict=True))
    for node, stream in drawing.items():
        node.op = RandomBits(replaced[stream])
