"""The runnable side of a graph: its caches, and the way from feeds and fetches to a run."""

from __future__ import annotations

import enum
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from headrace.compiler.backend import Limits
from headrace.compiler.cut import live_part
from headrace.compiler.plan import Plan, Request
from headrace.compiler.planner import make_plan
from headrace.errors import GraphError
from headrace.functional.builder import Builder, Key, is_single, listed
from headrace.functional.tensor import Node, Tensor
from headrace.functional.training_setup import FitState
from headrace.ir import nodes
from headrace.ir.fitting import fed_twice, not_a_dict
from headrace.ir.graph import Dataflow
from headrace.ir.names import quoted
from headrace.ops.shape.views import Default
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Variable
from headrace.runtime import calls, records
from headrace.runtime.feeds import require_exact
from headrace.runtime.listeners import Listener
from headrace.runtime.plans import ABSENT, PlanCache, backend_named


class All(enum.Enum):
    ALL = "all"


ALL = All.ALL
"""As `fetches`: every tensor on the way to the outputs, outside loops and branches not taken."""

Feeds: TypeAlias = Mapping[Any, Any] | Sequence[Mapping[str, Any]] | None
Fetch: TypeAlias = Key | Node
Fetches: TypeAlias = Fetch | Iterable[Fetch] | All | None


class GradientCache:
    """The gradients that a graph has built for its runs, so that asking again adds no nodes."""

    def __init__(self) -> None:
        self._built: dict[Hashable, dict[str, Tensor]] = {}
        self._lock = threading.Lock()

    def by_name(
        self, losses: tuple[Tensor, ...], wrt: Mapping[str, Tensor] | None
    ) -> dict[str, Tensor]:
        from headrace.autodiff.gradients import grad, trained_by

        key = losses, None if wrt is None else tuple(wrt.items())
        with self._lock:
            if key not in self._built:
                sources = trained_by(losses) if wrt is None else wrt
                self._built[key] = dict(zip(sources, grad(losses, sources.values()), strict=True))
            return self._built[key]

    def clear(self) -> None:
        self._built.clear()


class Session:
    """A graph's caches of plans and calls. A user's `Graph` has it as `session`."""

    def __init__(self, ir: Dataflow[Tensor]) -> None:
        self._ir = ir
        self.listeners: list[Listener] = []
        self.plans = PlanCache()
        self.gradients = GradientCache()
        # Of `hr.fit`: each optimiser's state and its steps, which last as long as the optimiser.
        self.fit_states: WeakKeyDictionary[object, FitState] = WeakKeyDictionary()
        self.steps: WeakKeyDictionary[FitState, dict[Hashable, Any]] = WeakKeyDictionary()
        self._columns: tuple[object, dict[str, records.Parts]] | None = None
        ir.on_edit += [self.plans.forget, self.gradients.clear, self.steps.clear]

    @property
    def _graph(self) -> Builder:
        graph: Builder = self._ir.face()
        return graph

    def release(self) -> int:
        """Drops the plans, which can be made again. Gives the bytes of the graph's weights."""
        self.plans.forget()
        self.steps.clear()
        ops = [node.op for node in self._ir.nodes]
        arrays = [op.stored for op in ops if isinstance(op, Constant)]
        arrays += [op.storage.latest for op in ops if isinstance(op, Variable)]
        return sum(array.nbytes for array in arrays)

    def close(self) -> None:
        self.plans.close()
        self.fit_states.clear()
        self.steps.clear()

    def run(
        self,
        feeds: Feeds,
        fetches: Fetches,
        limits: Limits,
        training: bool,
        backend: str,
        listeners: Iterable[Listener],
        strict: bool,
    ) -> Any:
        fed = self.fed(feeds if strict else self.as_feeds(feeds))
        if strict:
            require_exact(self._graph.inputs.values(), fed)
        names, wanted = self.wanted(fetches, fed, training)
        request, arrays = calls.request_for(list(fed), list(fed.values()), wanted, training)
        watching = [*self.listeners, *listeners]
        values = calls.execute(self.plans, request, arrays, backend, limits, watching)
        if fetches is not ALL:
            calls.require_present(wanted, values)
        if names is not None:
            return {name: x for name, x in zip(names, values, strict=True) if x is not ABSENT}
        return values[0] if is_single(fetches) else values

    def plan_for(
        self, feeds: Feeds, fetches: Fetches, training: bool, backend: str
    ) -> tuple[Plan, dict[Tensor, Any]]:
        """A plan and its feeds' shapes. Without feeds, it is for the inputs as declared."""
        fed = (
            dict.fromkeys(self._graph.inputs.values())
            if feeds is None
            else self.fed(self.as_feeds(feeds))
        )
        _, wanted = self.wanted(fetches, fed, training)
        if feeds is None:
            request = Request(tuple(fed), tuple(x.ndim for x in fed), wanted, training)
            shapes = {}
        else:
            request, arrays = calls.request_for(list(fed), list(fed.values()), wanted, training)
            shapes = {x: getattr(array, "shape", ()) for x, array in zip(fed, arrays, strict=True)}
        plan = make_plan(
            request, backend_named(backend), self.plans.weights, tuple(shapes.values())
        )
        return plan, shapes

    def as_feeds(self, given: Feeds) -> Feeds:
        """A graph whose inputs are a table's columns takes raw records."""
        if not self._ir.metadata.header or given is None:
            return given
        version = self.plans.generation, len(self._ir.nodes)
        if self._columns is None or self._columns[0] != version:
            self._columns = version, records.columns_of(self._graph)
        return records.record_feeds(self._graph, self._columns[1], given)

    def fed(self, feeds: Feeds) -> dict[Tensor, Any]:
        if feeds is not None and not isinstance(feeds, Mapping):
            raise not_a_dict(feeds, self._graph.inputs)
        fed = self.fed_pairs((feeds or {}).items())
        # None leaves an input to its default, and so an optional one empty.
        return {x: v for x, v in fed.items() if v is not None or type(x.producer.op) is not Default}

    def fed_pairs(self, pairs: Iterable[tuple[Key, Any]]) -> dict[Tensor, Any]:
        fed: dict[Tensor, Any] = {}
        for key, value in pairs:
            tensor = self._ir.find(key, self._ir.inputs)
            if tensor in fed:
                raise fed_twice(tensor)
            fed[tensor] = value
        return fed

    def wanted(
        self, fetches: Fetches, fed: Iterable[Tensor], training: bool
    ) -> tuple[list[str] | None, tuple[Tensor | Node, ...]]:
        """The fetches, and their keys if the result is a dict."""
        self.plans.require_open()
        if isinstance(fetches, Mapping):
            raise GraphError("Fetches are one tensor or name, or a list of them, not a dict.")
        if fetches is not None and fetches is not ALL:
            return None, tuple(map(self._fetch, listed(fetches)))
        outputs = self._graph.outputs
        if fetches is None:
            return list(outputs), tuple(outputs.values())
        live = live_part(Request(tuple(fed), (), tuple(outputs.values()), training))
        ran = set(live.nodes)
        tensors = [
            x
            for x in self._graph.tensors
            if x in live or (x.producer in ran and not x.producer.bodies)
            if not x.producer.block.loop
        ]
        return [x.name for x in tensors], tuple(tensors)

    def _fetch(self, key: Fetch) -> Tensor | Node:
        if isinstance(key, nodes.Node):
            if key.block.graph is not self._ir:
                raise GraphError(f"'{key.name}' belongs to another graph.")
            return key
        if isinstance(key, str) and self._ir.lookup(key) is None and key in self._ir.names.nodes:
            node = self._graph.node(key)
            if node.outputs:
                choices = quoted(x.name for x in node.outputs)
                raise GraphError(f"The node '{key}' has several outputs. Fetch one of {choices}.")
            return node
        return self._ir.find(key, self._ir.outputs)
