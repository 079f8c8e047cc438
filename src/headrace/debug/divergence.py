"""`hr.debug.diff`: the first tensor at which two runs differ."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.backends.reference.interpreter import Iterations, Values
from headrace.compiler.plan import Plan
from headrace.debug.trial import Keys, Stepwise, Trial, places, require_graph, results_of
from headrace.errors import FeedError, GraphError, printable_lines, quoted
from headrace.functional.tensor import Node, Tensor
from headrace.ir.traversal import dependencies, reachable
from headrace.model import Graph
from headrace.ops.control.flow import Parameter
from headrace.runtime.closeness import gap
from headrace.runtime.plans import backend_named
from headrace.runtime.session import ALL, Feeds


@dataclass(frozen=True, eq=False, repr=False)
class Parting:
    """A tensor whose values in the two runs differ by more than the tolerance.

    Attributes:
        tensor: The tensor's name in the first graph.
        node: The node that computes it, with its op, as error messages name it.
        problem: A description of how the values differ.
        a: The value in the first run.
        b: The value in the second run.
        loops: A (name, iteration) pair for each loop around the node, outermost first.
    """

    tensor: str
    node: str
    problem: str
    a: Any
    b: Any
    loops: tuple[tuple[str, int], ...] = ()

    def __repr__(self) -> str:
        head = f"The first difference is in '{self.tensor}', from {self.node}"
        return printable_lines([head, *places(self.loops), f"  {self.problem}"])


@dataclass(frozen=True, repr=False)
class Diff:
    """The result of `diff`. Printing it shows a report.

    Attributes:
        first: The first tensor that differs, as a `Parting`, or `None` if the models agree.
        parted: The names of the results that differ.
        differences: A dict with an entry for each compared tensor, in order. It holds the largest
            difference, divided by the tensor's largest magnitude.
        notes: Sentences that say what was not compared, and why.
    """

    first: Parting | None
    parted: tuple[str, ...]
    differences: Mapping[str, float]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        names = list(self.differences)
        if self.first is None:
            head = f"They agree in all {len(names):,} tensors{self._largest(names)}."
            return printable_lines([head, *self.notes])
        inside = self.first.tensor not in self.differences
        before = [] if inside else names[: names.index(self.first.tensor)]
        lines = []
        if before:
            lines.append(f"Tensors that agree before it: {len(before):,}{self._largest(before)}.")
        lines.append(f"Results that differ: {quoted(self.parted) or 'none'}.")
        return f"{self.first}\n{printable_lines([*lines, *self.notes])}"

    def _largest(self, names: Sequence[str]) -> str:
        worst = max(names, key=self.differences.__getitem__)
        share = self.differences[worst]
        return f", to {share:.1e} of their scale at worst ('{worst}')" if share else ", exactly"


def diff(
    a: Graph,
    b: Graph | str | Mapping[str, Any],
    feeds: Feeds = None,
    fetches: Keys | None = None,
    *,
    tolerance: float | None = None,
    training: bool = False,
    backend: str = "native",
    threads: int | None = None,
    timeout: float | None = None,
) -> Diff:
    """Runs two models on the same feeds, and finds the first tensor whose values differ.

    Tensors are matched by name. Inputs and outputs whose names differ are matched by position.

    Args:
        a: The first graph.
        b: Another graph, the name of another back end to run `a` on, or a dict of saved arrays
            keyed by tensor name.
        feeds: The input values for `a`, as for `Graph.run`.
        fetches: The results of `a` to compare, along with all that they depend on. They default to
            the outputs.
        tolerance: The relative tolerance for floats. A tenth of it, times the largest magnitude in
            `b`'s tensor, is the absolute tolerance. It defaults to 0.001, or 0.01 for 16-bit
            floats.
        training: Whether layers such as dropout run in training mode.
        backend: The back end for `a`, and for `b` if that is a graph.
        threads: The number of threads, as for `Graph.run`.
        timeout: The time limit for each run, in seconds.

    Returns:
        A `Diff`. Its `first` attribute is the first `Parting`, or `None` if the models agree, and
        `parted` names the results that differ.

    Example:
        >>> a = hr.load("examples/digits/digits.pb")
        >>> b = hr.edit.copy(a)
        >>> b.set_value("sequential/dense/BiasAdd/ReadVariableOp/resource", np.zeros(10))
        >>> hr.debug.diff(a, b, {"image": np.ones((1, 8, 8, 1))}, backend="numpy").parted
        ('scores:0',)
    """
    require_graph(a)
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise GraphError(f"tolerance must be a number from 0 up, or None, not {tolerance!r}.")
    fed, results = a.session.fed(a.session.as_feeds(feeds)), dict(results_of(a, fetches))
    options = {"training": training, "backend": backend, "threads": threads, "timeout": timeout}
    other: _Side | _Saved
    if isinstance(b, str):
        backend_named(b)
        if b == backend:
            raise GraphError(f"Both sides would run on the {b} back end. Name the other for one.")
        other = _Side(a, a, fed, results, options | {"backend": b})
    elif isinstance(b, Mapping):
        other = _Saved(a, b)
        fed = {x: other.arrays[x] for x in a.inputs.values() if x in other.arrays} | fed
        if fetches is None:
            results = other.results(results, fed)
    else:
        require_graph(b)
        other = _Side(a, b, fed, results, options)
    return _RunComparison(_Side(a, a, fed, results, options), other, results, tolerance).report()


class _Side:
    """One of the two runs. It is asked, and answers, in terms of the first graph's tensors."""

    def __init__(
        self,
        first: Graph,
        graph: Graph,
        feeds: Mapping[Tensor, Any],
        results: Mapping[str, Tensor],
        options: Mapping[str, Any],
    ) -> None:
        self.graph, self._options = graph, options
        self.twins = {
            x: twin for x in first.tensors if (twin := graph.ir.lookup(x.name)) is not None
        }
        if graph.ir.provenance.format != first.ir.provenance.format:
            named = {x: self.twins[x] for x in results.values() if x in self.twins}
            self.twins = _in_same_layout(first, self.twins, feeds) | named
        self.twins |= _paired(first.inputs, graph.inputs) | _paired(first.outputs, graph.outputs)
        if strangers := [x.name for x in feeds if x not in self.twins]:
            raise FeedError(f"The second graph has no tensor that matches {quoted(strangers)}.")
        self._feeds = {self.twins[x]: value for x, value in feeds.items()}
        self._results = [self.twins[x] for x in results.values() if x in self.twins]
        lacking = [name for name, x in results.items() if x not in self.twins]
        self.notes = [f"Not in the second graph: {quoted(lacking)}."] * bool(lacking)

    def values(self, tensors: Sequence[Tensor] | None = None) -> dict[Tensor, Any]:
        """By default of all on the way to the results. An absent one is left out."""
        wanted = self._results if tensors is None else [self.twins[x] for x in tensors]
        trial = Trial(self.graph, self._feeds, wanted)
        trial.graph.outputs = trial.results
        found = trial.graph.run(trial.feeds, ALL if tensors is None else None, **self._options)
        return {x: found[y.name] for x, y in self.twins.items() if y.name in found}

    def inside(self, loop: Node) -> dict[tuple[Tensor, tuple[int, ...]], Any]:
        """Each value in a loop, in the order of the run, by its tensor and its iterations."""
        inner = {y.name: x for x, y in self.twins.items() if _lies_in(x, loop)}
        trial = Trial(self.graph, self._feeds, self._results)
        stepwise = Stepwise(trial, self._options["training"])
        recording = _Recording(stepwise.plan, inner)
        stepwise.run(recording, self._options["timeout"])
        return recording.values


class _Saved:
    def __init__(self, graph: Graph, arrays: Mapping[str, Any]) -> None:
        # A name that an input shares with an output is taken for the input.
        tensors = {
            name: graph.inputs[name] if name in graph.inputs else graph.ir.lookup(name)
            for name in arrays
        }
        self.arrays = {
            x: arrays[name]
            for name, x in tensors.items()
            if x is not None and not x.producer.block.loop
        }
        self.twins = {x: x for x in self.arrays}
        unused = [name for name, x in tensors.items() if x not in self.arrays]
        self.notes = [f"Not tensors of the model, or in a loop: {quoted(unused)}."] * bool(unused)

    def results(
        self, outputs: Mapping[str, Tensor], fed: Mapping[Tensor, Any]
    ) -> dict[str, Tensor]:
        """The outputs that were saved, and each other saved tensor that leads to no saved one."""
        roots = [x for y in self.arrays for x in dependencies(y.producer)]
        behind = set(reachable(roots, dependencies))
        last = {x.name: x for x in self.arrays if x.producer not in behind and x not in fed}
        saved = {name: x for name, x in outputs.items() if x in self.arrays}
        return saved | {name: x for name, x in last.items() if x not in saved.values()}

    def values(self, tensors: Sequence[Tensor] | None = None) -> dict[Tensor, Any]:
        return self.arrays


class _RunComparison:
    """Compares two runs, tensor by tensor."""

    def __init__(
        self, a: _Side, b: _Side | _Saved, results: Mapping[str, Tensor], tolerance: float | None
    ) -> None:
        self._a, self._b, self._tolerance = a, b, tolerance
        self._results = {name: x for name, x in results.items() if x in b.twins}
        self._differences: dict[Tensor, float] = {}

    def report(self) -> Diff:
        if not self._results:
            raise GraphError(" ".join(["There is no result to compare.", *self._b.notes]))
        notes = list(self._b.notes)
        partings = self._partings(None)
        # Fetching a tensor ends a fused kernel there, so the results also get their usual run.
        parted = self._partings(list(self._results.values()))
        first = next(iter(partings), None)
        parting = None if first is None else self._within_loop(first) or partings[first]
        if parting is None and parted:
            parting = self._when_fused(*next(iter(parted.items())))
            notes.append("They agree when all tensors are fetched, which keeps nodes from fusing.")
        return Diff(
            parting,
            tuple(name for name, x in self._results.items() if x in parted),
            {x.name: share for x, share in self._differences.items()},
            tuple(notes),
        )

    def _partings(self, tensors: Sequence[Tensor] | None) -> dict[Tensor, Parting]:
        """In the first graph's order. Of the named tensors, one that only one side has parts."""
        left, right = self._a.values(tensors), self._b.values(tensors)
        partings = {}
        for x in [x for x in left if x in right] if tensors is None else tensors:
            found = gap(left.get(x), right.get(x), self._tolerance)
            self._differences[x] = max(found.relative, self._differences.get(x, 0.0))
            if found.problem:
                a, b = left.get(x), right.get(x)
                partings[x] = Parting(x.name, x.producer.label, found.problem, a, b)
        return partings

    def _when_fused(self, x: Tensor, parting: Parting) -> Parting:
        """Goes back to a tensor that parts when it is fetched alone, while its inputs do not."""
        alone = functools.cache(lambda y: self._partings([y]).get(y))

        def inputs(y: Tensor) -> list[Tensor]:
            return [z for z in y.producer.inputs if z in self._differences and z.producer.inputs]

        while (earlier := next(filter(alone, inputs(x)), None)) is not None:
            path = [earlier]
            while before := inputs(path[-1]):
                path.append(max(before, key=lambda y: y.producer.position))
            x = path[bisect.bisect_left(path, True, 1, key=lambda y: not alone(y)) - 1]
        return alone(x) or parting

    def _within_loop(self, x: Tensor) -> Parting | None:
        """Only NumPy shows a loop's inside, so this serves for two graphs, not two back ends."""
        a, b = self._a, self._b
        if not x.producer.bodies or not isinstance(b, _Side) or b.graph is a.graph:
            return None
        expected = b.inside(x.producer)
        for (y, counts), value in a.inside(x.producer).items():
            other = expected.get((y, counts))
            if other is not None and (problem := gap(value, other, self._tolerance).problem):
                owners = [block.owner for block in y.producer.block.outward() if block.repeats]
                labels = [owner.label for owner in reversed(owners) if owner]
                loops = tuple(zip(labels, counts, strict=True))
                return Parting(y.name, y.producer.label, problem, value, other, loops)
        return None


class _Recording:
    def __init__(self, plan: Plan, tensors: Mapping[str, Tensor]) -> None:
        self._originals, self._tensors = plan.originals, tensors
        self.values: dict[tuple[Tensor, tuple[int, ...]], Any] = {}

    def started(self, node: Node, values: Values, iterations: Iterations) -> None:
        pass

    def ended(self, node: Node, values: Values, iterations: Iterations) -> None:
        if node in self._originals and not node.bodies:
            for x, original in zip(node.outputs, self._originals[node].outputs, strict=True):
                if original.name in self._tensors and not x.type.items:
                    counts = tuple(count for _, count in iterations)
                    self.values[self._tensors[original.name], counts] = values[x]


def _in_same_layout(
    graph: Graph, twins: Mapping[Tensor, Tensor], fed: Collection[Tensor]
) -> dict[Tensor, Tensor]:
    """Formats order axes in their own ways, and a square weight does not show which it has."""
    moving = {x.producer for x in fed}
    for node in graph.nodes:
        if isinstance(node.op, Parameter) or not moving.isdisjoint(dependencies(node)):
            moving.add(node)
    pairs = ((x, y) for x, y in twins.items() if x.producer in moving)
    return {x: y for x, y in pairs if x in fed or (x.ndim is not None and x.type.may_equal(y.type))}


def _paired(a: Mapping[str, Tensor], b: Mapping[str, Tensor]) -> dict[Tensor, Tensor]:
    """By name, and those that remain by position, if as many remain on each side."""
    left, right = [a[x] for x in a if x not in b], [b[x] for x in b if x not in a]
    by_position = dict(zip(left, right, strict=True)) if len(left) == len(right) else {}
    return by_position | {x: b[name] for name, x in a.items() if name in b}


def _lies_in(x: Tensor, node: Node) -> bool:
    return any(block.owner is node for block in x.producer.block.outward())
