"""The stages from a request to a plan."""

from __future__ import annotations

from collections.abc import Mapping

from headrace._garbage import uncollected
from headrace.graph.types import TensorType
from headrace.ops.builder import Builder
from headrace.ops.sources import Placeholder
from headrace.ops.tensor import Tensor
from headrace.planning import admission
from headrace.planning.assumptions import Shapes
from headrace.planning.backend import Backend
from headrace.planning.cut import Cut, live_part
from headrace.planning.plan import Plan
from headrace.planning.request import Request
from headrace.planning.rewriter import rewrite
from headrace.planning.schedule import schedule
from headrace.planning.simplify import Simplifier
from headrace.planning.weights import WeightStore


@uncollected()
def make_plan(
    request: Request, backend: Backend, weights: WeightStore, example: Shapes = ()
) -> Plan:
    """`example` holds the shapes of one run's feeds, for what the plan may assume."""
    admission.require_reachable(request)
    live = live_part(request)
    admission.require_known_ops(live)
    admission.require_feeds(request, live)

    graph = Simplifier(weights) if backend.optimises else Builder(seed=0)
    cut = Cut(request, live, graph, example=example if backend.optimises else ())
    fetched = list(dict.fromkeys(x for x in request.fetches if isinstance(x, Tensor)))
    root = graph.ir.root
    root.parameters = tuple(cut.copies[x] for x in cut.feeds)
    root.parameters += () if cut.run_number is None else (cut.run_number,)
    root.results = (*(cut.copies[x] for x in fetched), *cut.taken.values())
    root.effects = tuple(node for node in graph.ir.nodes if node.block is root and node.has_effect)
    nodes = rewrite(graph) if isinstance(graph, Simplifier) else graph.ir.nodes
    return Plan(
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
    )


def infer_types(graph: Builder, given: Mapping[Tensor, TensorType]) -> dict[Tensor, TensorType]:
    """The types of a graph's tensors when some are given, by the same copy that a plan makes."""
    feeds = tuple({**dict.fromkeys(graph.ir.sources(Placeholder).values()), **given})
    outer = [x for node in graph.ir.nodes if node.block is graph.ir.root for x in node.outputs]
    request = Request(feeds, tuple(x.ndim for x in feeds), tuple(outer))
    cut = Cut(request, live_part(request), Builder(seed=0), given)
    return {x: cut.copies[x].type for x in graph.tensors if x in cut.copies}
