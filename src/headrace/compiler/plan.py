"""A plan: a tree of steps over a private copy of the graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from headrace.compiler.assumptions import Assumptions
from headrace.compiler.plan_ops import Require, Stored
from headrace.compiler.weights import WeightStore
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.sizes import Dim
from headrace.ir.stored_array import StoredArray
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Variable


@dataclass(eq=False)
class Step:
    """A unit of a plan's work. This class holds one node, and its subclasses fused ones.

    Fusion passes make steps, and the schedule then fills in what they read and give.
    """

    nodes: tuple[Node, ...]
    _: KW_ONLY
    fallback: str | None = None
    inputs: tuple[Tensor, ...] = ()  # all that is read as data, in its bodies too
    outputs: tuple[Tensor, ...] = ()  # of fused nodes, only those that are needed after the step
    bodies: tuple[Body, ...] = ()
    releases: tuple[Tensor, ...] = ()  # the tensors of this body that no later step reads

    @property
    def anchor(self) -> Node:
        """The first node. Unless the step's type has a kernel, this one's op decides it."""
        return self.nodes[0]

    @property
    def epilogue(self) -> tuple[Node, ...]:
        """The elementwise nodes that the anchor's kernel applies before it stores."""
        return ()

    @property
    def node(self) -> Node:
        """The last node, after which the step is named."""
        return self.nodes[-1]

    @property
    def is_work(self) -> bool:
        """Whether it is more than a stored value or a check of sizes."""
        return type(self.node.op) not in (Constant, Variable, Stored, Require)


@dataclass(eq=False)
class Body:
    parameters: tuple[Tensor, ...]
    steps: list[Step]
    results: tuple[Tensor, ...]  # for a loop, the next state

    def walk(self) -> Iterator[Step]:
        """The steps, each before those of its bodies."""
        for step in self.steps:
            yield step
            for body in step.bodies:
                yield from body.walk()


@dataclass(eq=False)
class Plan:
    """The scheduled steps of one request.

    The body's parameters are `feeds`, and then the number of the run if it `draws`.
    """

    request: Request
    body: Body
    feeds: tuple[Tensor, ...]  # the user's tensors that are fed and needed
    draws: bool
    places: Mapping[Tensor, int]  # of each fetched tensor, among the body's results
    taken: Mapping[Tensor, int]  # for one inside a branch, of the flag that says if it ran
    originals: Mapping[Node, Node]  # the user's node behind one of the plan's
    copies: Mapping[Tensor, Tensor]  # the plan's tensor for one of the user's
    weights: WeightStore
    assumptions: Assumptions
    assigned: frozenset[VariableStorage]  # the variables that it may change
    graph: Builder  # the private one
    inspected: set[StoredArray]  # the constants whose values it, or a program made of it, rests on

    @property
    def interface(self) -> Interface:
        given = {x: index for index, x in enumerate(self.request.feeds)}
        fetches = [x if isinstance(x, Tensor) else None for x in self.request.fetches]
        return Interface(
            tuple(given[x] for x in self.feeds),
            self.draws,
            tuple(None if x is None else self.places[x] for x in fetches),
            tuple(None if x is None else self.taken.get(x) for x in fetches),
            self.assumptions,
        )

    def __del__(self) -> None:
        self.graph.ir.release()


class Interface(NamedTuple):
    """How a plan's parameters and results meet its request, by their positions alone."""

    needed: tuple[int, ...]  # the request's feeds that are the plan's parameters
    draws: bool
    places: tuple[int | None, ...]  # of each fetch among the results, or None for a node
    taken: tuple[int | None, ...]  # of its flag, for a fetch inside a branch
    assumptions: Assumptions


class Request(NamedTuple):
    """The key of a plan. Sizes are no part of it, so that a new batch size needs no new plan."""

    feeds: tuple[Tensor, ...]
    ranks: tuple[int | None, ...]
    fetches: tuple[Tensor | Node, ...]
    training: bool = False
    untied: frozenset[Dim] = frozenset()  # the named sizes on which these feeds disagree
