"""Sorts analyzers into the fewest passes, and puts their results in their place."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from headrace.analysis.liveness import Liveness
from headrace.edits.copying import copy
from headrace.edits.pruning import remove
from headrace.edits.rewiring import redirect
from headrace.edits.transaction import editing
from headrace.errors import GraphError
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import Array
from headrace.ir.traversal import dependencies, reachable
from headrace.model import Graph
from headrace.ops.control.flow import Loop, Parameter, unchanged_state
from headrace.ops.indexing.lookup import Lookup
from headrace.ops.sources import Constant, Placeholder
from headrace.prep.summaries.analyzer import Analysis


@dataclass(frozen=True)
class Phase:
    """One pass over the data, with the names of its analyzers and lookup tables.

    A table is named after the node that looks values up in it.

    Attributes:
        number: The position of the pass, counted from 1.
        analyzers: The analyzers that the pass computes.
        ready_tables: The tables whose contents are known when the pass begins.
        new_tables: The tables that its results complete.
    """

    number: int
    analyzers: tuple[str, ...]
    ready_tables: tuple[str, ...]
    new_tables: tuple[str, ...]

    def __repr__(self) -> str:
        lists = {"analyzers": self.analyzers, "ready tables": self.ready_tables}
        lists["new tables"] = self.new_tables
        lines = (f"\n  {label}: {', '.join(names)}" for label, names in lists.items() if names)
        return f"phase {self.number}{''.join(lines)}"


def hoisted(graph: Graph) -> Graph:
    """A copy in which the analyzers, and all that they need, lie outside branches and loops.

    An analyzer sees every row whichever branch a run takes, and so waits for no predicate.
    """
    graph = copy(graph)
    for loop in (node for node in graph.nodes if isinstance(node.op, Loop)):
        for index in unchanged_state(loop.bodies[0]):
            state = loop.bodies[0].parameters[index]
            for reader in state.readers:
                reader.connect(
                    tuple(loop.inputs[index] if x is state else x for x in reader.inputs)
                )
    inner = [node for node in _analyses(graph) if node.block is not graph.ir.root]
    for node in inner:
        if node.block is not graph.ir.root:  # unless it has moved with an earlier one
            _hoist(graph, node)
    return copy(graph) if inner else graph  # a copy works out the blocks' depths anew


def _hoist(graph: Graph, analysis: Node) -> None:
    around = set(analysis.block.outward()) - {graph.ir.root}

    def inner(node: Node) -> Iterator[Node]:
        return (other for other in dependencies(node) if other.block is not graph.ir.root)

    moving = [node for node in reachable([analysis], inner) if node.block in around]
    if any(isinstance(node.op, Parameter) for node in moving):
        raise _varies_with_loop(analysis, set(moving))
    for node in moving:
        node.block.effects = tuple(effect for effect in node.block.effects if effect is not node)
        node.block = graph.ir.root
        for body in node.bodies:
            body.parent = graph.ir.root


def _varies_with_loop(analysis: Node, moving: set[Node]) -> GraphError:
    if cycle := _chain(analysis, lambda node: node is analysis, _through_state):
        return GraphError(
            f"The analyzer '{analysis.name}' depends on its own result: {cycle}. "
            "Use a Python loop, in which each round gets an analyzer of its own."
        )
    state = _chain(analysis, lambda n: n in moving and isinstance(n.op, Parameter), dependencies)
    return GraphError(
        f"The analyzer '{analysis.name}' depends on the state of its loop: {state}. "
        "It has one result for all iterations, so give it a tensor from outside the loop."
    )


def phases_of(graph: Graph) -> list[Phase]:
    """Of a hoisted graph. Each analyzer goes into the first phase in which it is ready."""
    analyses = _analyses(graph)
    results = {x for node in analyses for x in node.outputs}
    numbers: dict[Node, int] = {}

    def waits_for(tensors: Sequence[Tensor]) -> tuple[int, bool]:
        """The last phase that these need, and whether they need a row too."""
        live = Liveness(tensors, results)
        last = max((numbers[x.producer] for x in results if x in live), default=0)
        return last, any(isinstance(node.op, Placeholder) for node in live.nodes)

    for node in analyses:
        last, needs_row = waits_for(node.inputs)
        if not needs_row:
            raise GraphError(
                f"The analyzer '{node.name}' reads '{node.inputs[0].name}', which depends on no "
                "row. Reduce that with an ordinary op, such as hr.mean or hr.max."
            )
        numbers[node] = last + 1
    tables = {}
    for node in (node for node in graph.nodes if isinstance(node.op, Lookup)):
        tables[node.name], needs_row = waits_for(node.inputs[:2])
        if needs_row:
            raise _filled_from_row(node)
    return [
        Phase(
            number,
            tuple(node.name for node in analyses if numbers[node] == number),
            tuple(name for name, ready in tables.items() if ready < number),
            tuple(name for name, ready in tables.items() if ready == number),
        )
        for number in range(1, max(numbers.values(), default=0) + 1)
    ]


def awaited_in(graph: Graph) -> set[str]:
    """The names of the analyzers whose results other analyzers need."""
    live = Liveness([x for node in _analyses(graph) for x in node.inputs], every_input=True)
    return {node.name for node in _analyses(graph) if node in live}


def _filled_from_row(table: Node) -> GraphError:
    def before(node: Node) -> Iterable[Node]:
        if node is table:
            return (x.producer for x in table.inputs[:2])
        return () if isinstance(node.op, Analysis) else _through_state(node)

    chain = _chain(table, lambda node: isinstance(node.op, Placeholder), before)
    return GraphError(
        f"The contents of the table '{table.name}' depend on a row: {chain}. "
        "Fill it from constants, or from an analyzer such as hr.prep.vocabulary."
    )


def resolve(
    graph: Graph, results: Mapping[str, Sequence[Array]], *, keeps_types: bool = False
) -> None:
    """Puts read-only arrays in place of the analyzers of these names, under the same names."""
    with editing(graph, keeps_types=keeps_types):
        constants = {}
        for name, arrays in results.items():
            remove(graph, node := graph.node(name))
            for x, array in zip(node.outputs, arrays, strict=True):
                constants[x] = graph.ir.source(Constant(array), x.name)
        graph.ir.nodes[:] = [node for node in graph.ir.nodes if not node.removed]
        redirect(graph.ir.nodes, constants)
        for node in graph.ir.nodes:
            node.control_inputs = tuple(x for x in node.control_inputs if not x.removed)


def _analyses(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, Analysis)]


def _through_state(node: Node) -> Iterator[Node]:
    """A loop's state also depends on its first value, and on the iteration before."""
    yield from dependencies(node)
    if isinstance(node.op, Parameter) and node.block.owner:
        index = node.block.parameters.index(node.outputs[0])
        yield node.block.results[index + 1].producer
        yield node.block.owner.inputs[index].producer


def _chain(
    end: Node, is_start: Callable[[Node], bool], before: Callable[[Node], Iterable[Node]]
) -> str | None:
    """The shortest way along which data flows from such a start to the end."""
    following: dict[Node, Node] = {}
    pending = deque([end])
    while pending:
        for node in before(reader := pending.popleft()):
            if node in following:
                continue
            following[node] = reader
            pending.append(node)
            if is_start(node):
                way = [node, reader]
                while way[-1] is not end:
                    way.append(following[way[-1]])
                return " -> ".join(f"'{step.name}'" for step in way)
    return None
