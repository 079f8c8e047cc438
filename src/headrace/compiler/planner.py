"""The stages from a request to a plan."""

from __future__ import annotations

from collections.abc import Mapping

from headrace._garbage import uncollected
from headrace.compiler import admission
from headrace.compiler.assumptions import Assumptions, Shapes
from headrace.compiler.backend import Backend
from headrace.compiler.cut import Cut, live_part
from headrace.compiler.passes.simplify import Simplifier
from headrace.compiler.plan import Plan, Request
from headrace.compiler.rewriter import rewrite
from headrace.compiler.schedule import schedule
from headrace.compiler.weights import WeightStore
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.stored_array import StoredArray, noting_reads
from headrace.ir.types import TensorType
from headrace.ops.sources import Placeholder


@uncollected()
def make_plan(
    request: Request,
    backend: Backend,
    weights: WeightStore,
    example: Shapes = (),
    types: Mapping[Tensor, TensorType] | None = None,
) -> Plan:
    """Plans a request. `example` holds the shapes of one run's feeds, which it may assume.

    `types` are those of some feeds, where they are to be narrower than declared.
    """
    admission.require_reachable(request)
    with noting_reads(inspected := set[StoredArray]()):
        return _planned(request, backend, weights, example, types, inspected)


def _planned(
    request: Request,
    backend: Backend,
    weights: WeightStore,
    example: Shapes,
    types: Mapping[Tensor, TensorType] | None,
    inspected: set[StoredArray],
) -> Plan:
    live = live_part(request)
    admission.require_known_ops(live)
    admission.require_feeds(request, live)

    pipeline = backend.pipeline
    graph = Simplifier(weights, pipeline.expansions) if pipeline else Builder(seed=0)
    cut = Cut(request, live, graph, types, Assumptions(example, of_branches=bool(pipeline)))
    fetched = list(dict.fromkeys(x for x in request.fetches if isinstance(x, Tensor)))
    root = graph.ir.root
    root.parameters = tuple(cut.copies[x] for x in cut.feeds)
    root.parameters += () if cut.run_number is None else (cut.run_number,)
    root.results = (*(cut.copies[x] for x in fetched), *cut.taken.values())
    root.effects = tuple(node for node in graph.ir.nodes if node.block is root and node.has_effect)
    nodes = graph.ir.nodes
    if pipeline and isinstance(graph, Simplifier):
        nodes = rewrite(graph, pipeline.regions, pipeline.rules)
        for transform in pipeline.passes:
            nodes = transform(graph, nodes)
    return Plan(
        request=request,
        body=schedule(root, nodes, backend),
        feeds=tuple(cut.feeds),
        draws=cut.run_number is not None,
        places={x: place for place, x in enumerate(fetched)},
        taken={x: place for place, x in enumerate(cut.taken, len(fetched))},
        originals=cut.originals,
        copies=cut.copies,
        weights=weights,
        assumptions=cut.assumptions,
        assigned=frozenset(cut.changed),
        graph=graph,
        inspected=inspected,
    )


def infer_types(graph: Builder, given: Mapping[Tensor, TensorType]) -> dict[Tensor, TensorType]:
    """The types of a graph's tensors when some are given, by the same copy that a plan makes."""
    feeds = tuple({**dict.fromkeys(graph.ir.sources(Placeholder).values()), **given})
    outer = [x for node in graph.ir.nodes if node.block is graph.ir.root for x in node.outputs]
    request = Request(feeds, tuple(x.ndim for x in feeds), tuple(outer))
    cut = Cut(request, live_part(request), Builder(seed=0), given)
    return {x: cut.copies[x].type for x in graph.tensors if x in cut.copies}
