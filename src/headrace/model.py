"""The graph that users hold: a builder that can also run."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias
from weakref import WeakKeyDictionary

from headrace._garbage import uncollected
from headrace.autodiff.gradients import GradientCache, has_gradient
from headrace.errors import FeedError, FormatError, GraphError, extra
from headrace.formats.provenance import Provenance
from headrace.graph import nodes
from headrace.graph.dtypes import STRING, Array
from headrace.graph.lifetime import free_orphans
from headrace.graph.metadata import Metadata
from headrace.graph.names import quoted
from headrace.graph.op import Op
from headrace.graph.packed import Packed
from headrace.graph.types import Shape
from headrace.ops.builder import Builder, Key, is_single, is_size, listed
from headrace.ops.deadlines import Deadline
from headrace.ops.foreign import declared_type
from headrace.ops.moments import at_one_moment, between_steps
from headrace.ops.sources import Constant
from headrace.ops.tensor import Node, Tensor
from headrace.ops.training_setup import FitState
from headrace.ops.views import Default
from headrace.planning.backend import Limits
from headrace.planning.cut import live_part
from headrace.planning.plan import Plan
from headrace.planning.planner import infer_types, make_plan
from headrace.planning.request import Request
from headrace.runtime import calls, records
from headrace.runtime.explain import Explanation, explain
from headrace.runtime.feeds import require_exact, require_shape
from headrace.runtime.listeners import Listener
from headrace.runtime.plans import ABSENT, PlanCache, backend_named, limits_for

if TYPE_CHECKING:
    from headrace.formats.hr.container import Content
    from headrace.runtime.profile import Profile
    from headrace.summary import Summary


class _All(enum.Enum):
    ALL = "all"


ALL = _All.ALL
"""As `fetches`: every tensor on the way to the outputs, outside loops and branches not taken."""

Feeds: TypeAlias = Mapping[Any, Any] | Sequence[Mapping[str, Any]] | None
Fetch: TypeAlias = Key | Node
Fetches: TypeAlias = Fetch | Iterable[Fetch] | _All | None


class Progress(NamedTuple):
    steps: int
    epochs: int


class Graph(Builder):
    """A dataflow graph, built in Python or loaded from a file. Threads may run it at once."""

    def __init__(self, *, seed: int | None = None) -> None:
        """`seed` fixes the graph's random numbers. Without one, each graph has its own."""
        super().__init__(seed=seed)
        self._listeners: list[Listener] = []
        self._plans = PlanCache()
        self._gradients = GradientCache()
        self._provenance = Provenance()
        # Of `hr.fit`: each optimiser's state and its steps, which last as long as the optimiser.
        self._fit_states: WeakKeyDictionary[object, FitState] = WeakKeyDictionary()
        self._steps: WeakKeyDictionary[FitState, dict[Hashable, Any]] = WeakKeyDictionary()
        self._columns: tuple[object, dict[str, records.Parts]] | None = None

    @property
    def listeners(self) -> list[Listener]:
        """The listeners of every run. Append to this list, or remove from it."""
        return self._listeners

    @property
    def progress(self) -> Progress:
        """The steps and whole epochs that the last fit's optimiser has done, or the file's."""
        state = self.metadata.setup.state or FitState()
        with between_steps(self):
            return Progress(state.step, state.epoch)

    def run(
        self,
        feeds: Feeds = None,
        fetches: Fetches = None,
        *,
        training: bool = False,
        backend: str = "native",
        threads: int | None = None,
        listeners: Iterable[Listener] = (),
        timeout: float | None = None,
        strict: bool = False,
    ) -> Any:
        """Computes the fetches from the feeds, and runs only what they need.

        Any tensor can be fed or fetched, by name or as a `Tensor`. One fetch gives an array, and a
        list gives a list. Without fetches, or with `hr.ALL`, the result is a dict by name. A node
        without outputs is run, and gives None. `strict` demands exactly the declared inputs.
        """
        limits = limits_for(threads, timeout)
        return self._run(feeds, fetches, limits, training, backend, listeners, strict)

    async def run_async(
        self,
        feeds: Feeds = None,
        fetches: Fetches = None,
        *,
        training: bool = False,
        backend: str = "native",
        threads: int | None = None,
        listeners: Iterable[Listener] = (),
        timeout: float | None = None,
        strict: bool = False,
    ) -> Any:
        """`run` in another thread, so that the event loop goes on. Cancelling it ends the run."""
        limits = Limits(limits_for(threads, timeout).threads, deadline := Deadline(timeout))
        return await calls.in_thread(
            lambda: self._run(feeds, fetches, limits, training, backend, listeners, strict),
            deadline,
        )

    def run_with_gradients(
        self,
        feeds: Feeds = None,
        fetches: Fetches = None,
        *,
        wrt: Key | Iterable[Key] | None = None,
        of: Key | Iterable[Key] | None = None,
        **options: Any,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The fetches and the gradients, from one run, as two dicts by name.

        By default these are the outputs, and the gradients of `losses` by each trainable variable
        that they depend on. The first call adds the gradient's nodes, and so fixes `outputs`.
        """
        self._outputs = dict(self.outputs)
        gradients = self._gradients.by_name(
            self._losses_for(of), None if wrt is None else self._by_key(wrt)
        )
        names, wanted = self._wanted(fetches, self._fed(feeds), options.get("training", False))
        if names is None:
            names = [key if isinstance(key, str) else key.name for key in listed(fetches)]
        values = self.run(feeds, [*wanted, *gradients.values()], **options)
        results = dict(zip(names, values, strict=False))
        return results, dict(zip(gradients, values[len(wanted) :], strict=True))

    def has_gradient(self, tensor: Key, *, of: Key | Iterable[Key] | None = None) -> bool:
        """Whether `of`, by default the losses, depends on a tensor in a way that has a gradient."""
        return has_gradient(self._losses_for(of), self[tensor])

    def function(
        self,
        inputs: Key | Iterable[Key] | None = None,
        outputs: Fetch | Iterable[Fetch] | None = None,
        *,
        training: bool = False,
        backend: str = "native",
        threads: int | None = None,
        timeout: float | None = None,
    ) -> calls.Function:
        """The cheapest way to run: a function from one array for each input to the outputs.

        They default to the graph's own. One output gives an array, and a list gives a list.
        """
        keys = self.inputs if inputs is None else inputs
        outputs = outputs if outputs is None or is_single(outputs) else listed(outputs)
        fed = tuple(self._fed_pairs((key, None) for key in listed(keys)))
        names, wanted = self._wanted(outputs, {}, training)
        fetched = listed(outputs) if names is None else names
        single = len(wanted) == 1 if outputs is None else is_single(outputs)
        backend_named(backend)
        seen = len(self._output_changes)

        def request() -> Request:
            # An edit may put another tensor under an output's name.
            fetches: list[Any] = list(wanted)
            for changes in self._output_changes[seen:]:
                pairs = zip(fetched, fetches, strict=True)
                fetches = [changes.get(x, x) if isinstance(key, str) else x for key, x in pairs]
            return Request(fed, (), tuple(fetches), training)

        return calls.Function(
            self, self._plans, self._listeners, request, single, backend, threads, timeout
        )

    def explain(
        self,
        feeds: Feeds = None,
        fetches: Fetches = None,
        *,
        training: bool = False,
        backend: str = "native",
    ) -> Explanation:
        """How this run would go, without running. By default, the inputs as declared are fed."""
        plan, shapes = self._plan_for(feeds, fetches, training, backend)
        return explain(plan, backend, shapes)

    def warm(
        self,
        feeds: Feeds = None,
        fetches: Fetches = None,
        *,
        training: bool = False,
        cpu: str = "native",
    ) -> Path:
        """Stores the code of this run in the cache, without running, and gives the cache's folder.

        By default, the inputs as declared are fed. With a `cpu` such as "x86-64-v3", any CPU that
        has those features will use the code.
        """
        from headrace.backends.native.warming import warm

        for name, x in self.inputs.items() if feeds is None else ():
            if x.ndim is None and not x.type.items:
                raise FeedError(f"The code depends on the rank of '{name}'. Give an example of it.")
        plan, _ = self._plan_for(feeds, fetches, training, "native")
        if branch := plan.assumptions.undecided:
            raise FeedError(
                f"The code depends on the inputs' sizes, through the branch {branch}. "
                "Give an example of them."
            )
        return warm(plan, cpu)

    def profile(
        self,
        feeds: Feeds = None,
        fetches: Fetches = None,
        *,
        training: bool = False,
        threads: int | None = None,
        timeout: float | None = None,
        runs: int | None = None,
    ) -> Profile:
        """Runs on the native back end, by default for a second, and times each step.

        The result prints well, and `save_trace` writes it as a Chrome trace.
        """
        from headrace.runtime.profile import profile

        fed = self._fed(self._as_feeds(feeds))
        _, wanted = self._wanted(fetches, fed, training)
        request, arrays = calls.request_for(list(fed), list(fed.values()), wanted, training)
        return profile(self._plans, request, arrays, threads, timeout, runs)

    def infer(self, shapes: Mapping[Any, Sequence[int | None]] | None = None) -> Shapes:
        """The shape of each tensor when some have the given ones. Nothing is run."""
        given = self._fed(shapes)
        for tensor, shape in given.items():
            if not isinstance(shape, list | tuple) or not all(
                n is None or is_size(n) for n in shape
            ):
                raise FeedError(
                    f"The shape for '{tensor.name}' must be a tuple of sizes, not {shape!r}."
                )
            require_shape(tensor, shape)
        declared = {x: declared_type(x.dtype, shape) for x, shape in given.items()}
        return Shapes(self, {x.name: type.shape for x, type in infer_types(self, declared).items()})

    def summary(self) -> Summary:
        """What `headrace inspect` shows. It prints well, and `to_dict` gives plain data."""
        from headrace.summary import summarise

        self._plans.require_open()
        return summarise(self, self._provenance)

    def save(
        self, path: str | os.PathLike[str] | IO[bytes], *, optimizer_state: bool = True
    ) -> None:
        """Writes the graph with its values to a file whose name ends in .hr, or to a binary file.

        `hr.load` gives it back. A path holds its old file until the new one is whole.
        `optimizer_state` is what lets a fit go on where it stopped.
        A name that ends in .onnx gives an ONNX model that computes the outputs, as at inference.
        """
        from headrace.formats.hr.files import save

        self._plans.require_open()
        if isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".onnx":
            with extra("onnx", "Saving as ONNX"):
                from headrace.formats.onnx_export.model import export
            from headrace.edit.copying import copy

            with uncollected(), copy(self) as snapshot:  # of one moment, even during a fit
                export(snapshot, Path(path))
        else:
            save(path, lambda: self._pieces(optimizer_state))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies hold the graph's file and its NumPy functions, but no listeners."""
        from headrace.formats.hr.functions import FunctionNames

        self._plans.require_open()
        functions = FunctionNames(self._nodes).functions
        return self._restored, (b"".join(self._pieces()), "a pickled graph", functions)

    def _run(
        self,
        feeds: Feeds,
        fetches: Fetches,
        limits: Limits,
        training: bool,
        backend: str,
        listeners: Iterable[Listener],
        strict: bool,
    ) -> Any:
        fed = self._fed(feeds if strict else self._as_feeds(feeds))
        if strict:
            require_exact(self.inputs.values(), fed)
        names, wanted = self._wanted(fetches, fed, training)
        request, arrays = calls.request_for(list(fed), list(fed.values()), wanted, training)
        watching = [*self._listeners, *listeners]
        values = calls.execute(self._plans, request, arrays, backend, limits, watching)
        if fetches is not ALL:
            calls.require_present(wanted, values)
        if names is not None:
            return {name: x for name, x in zip(names, values, strict=True) if x is not ABSENT}
        return values[0] if is_single(fetches) else values

    def _run_packed(
        self,
        feeds: Mapping[Tensor, Any],
        fetches: Sequence[Tensor],
        *,
        backend: str = "native",
        threads: int | None = None,
    ) -> list[Any]:
        """`run` for whole columns: strings may go in as `Packed`, and always come out so."""
        request, arrays = calls.request_for(list(feeds), list(feeds.values()), fetches, False)
        values = self._plans.prepared(request, backend).run_packed(
            arrays, limits_for(threads, None)
        )
        calls.require_present(fetches, values)
        return [Packed.of(x) if getattr(x, "dtype", None) == STRING else x for x in values]

    def _pieces(self, optimizer_state: bool = True) -> list[bytes | memoryview]:
        from headrace.formats.hr.writer import History, write_graph

        with at_one_moment(self):
            history = History(self._provenance, self._plans.runs.count)
            return write_graph(self, history, optimizer_state=optimizer_state)

    @classmethod
    def _restored(cls, data: bytes, source: str, custom: Mapping[str, Callable[..., Any]]) -> Self:
        """What pickles call, and so its name and arguments stay."""
        try:
            with uncollected():
                return cls._read(memoryview(data), custom)
        except FormatError as error:
            raise FormatError(f"Cannot load {source}: {error}") from None

    @classmethod
    def _read(cls, data: Content, custom: Mapping[str, Callable[..., Any]]) -> Self:
        from headrace.formats.hr.reader import read_graph

        graph = cls()
        history = read_graph(graph, data, custom)
        graph._provenance = history.provenance
        graph._plans.runs.count = history.runs
        return graph

    def close(self) -> None:
        """Frees the weights and the plans now. The graph cannot be used afterwards."""
        self._plans.close()
        self._dismantle()  # tensors that the caller still holds must not keep weights
        self._truncate(0)
        self._inputs = self._outputs = self._training = None
        self._names.aliases.clear()
        self.metadata = Metadata()
        self._fit_states.clear()
        self._steps.clear()
        free_orphans()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Graph of {len(self._nodes)} nodes>"

    def _repr_html_(self) -> str:
        from headrace.viz.page import Page

        return Page(self, self.summary(), "Graph")._repr_html_()

    def _add(self, op: Op, inputs: Sequence[Tensor] = (), name: str | None = None) -> Node:
        self._plans.require_open()
        return super()._add(op, inputs, name)

    def _blank(self) -> Self:
        self._plans.require_open()
        blank = super()._blank()
        blank._provenance = self._provenance
        return blank

    def _edited(self) -> None:
        super()._edited()
        self._plans.forget()
        self._gradients.clear()
        self._steps.clear()
        self._provenance = Provenance(self._provenance.format)  # the file's ops no longer count

    def _drop_caches(self) -> None:
        self._plans.forget()
        self._steps.clear()

    def _perform(self, nodes: Sequence[Node], timeout: float) -> None:
        self.run({}, nodes, backend="numpy", timeout=timeout)

    def _store(self, source: Tensor, array: Array) -> None:
        if isinstance(source.producer.op, Constant):
            from headrace.edit.sources import set_constant

            set_constant(source, array)
        else:
            super()._store(source, array)

    def _find(self, key: Key, first: Mapping[str, Tensor] | None = None) -> Tensor:
        self._plans.require_open()
        return super()._find(key, first)

    def _plan_for(
        self, feeds: Feeds, fetches: Fetches, training: bool, backend: str
    ) -> tuple[Plan, dict[Tensor, Any]]:
        """A plan and its feeds' shapes. Without feeds, it is for the inputs as declared."""
        fed = (
            dict.fromkeys(self.inputs.values())
            if feeds is None
            else self._fed(self._as_feeds(feeds))
        )
        _, wanted = self._wanted(fetches, fed, training)
        if feeds is None:
            request = Request(tuple(fed), tuple(x.ndim for x in fed), wanted, training)
            shapes = {}
        else:
            request, arrays = calls.request_for(list(fed), list(fed.values()), wanted, training)
            shapes = {x: getattr(array, "shape", ()) for x, array in zip(fed, arrays, strict=True)}
        plan = make_plan(
            request, backend_named(backend), self._plans.weights, tuple(shapes.values())
        )
        return plan, shapes

    def _by_key(self, keys: Key | Iterable[Key]) -> dict[str, Tensor]:
        return {key if isinstance(key, str) else self[key].name: self[key] for key in listed(keys)}

    def _losses_for(self, of: Key | Iterable[Key] | None) -> tuple[Tensor, ...]:
        losses = self.losses if of is None else self._by_key(of)
        if not losses:
            raise GraphError("The graph has no losses. Set g.losses, or name one with of=.")
        return tuple(losses.values())

    def _as_feeds(self, given: Feeds) -> Feeds:
        """A graph whose inputs are a table's columns takes raw records."""
        if not self.metadata.header or given is None:
            return given
        version = self._plans.generation, len(self._nodes)
        if self._columns is None or self._columns[0] != version:
            self._columns = version, records.columns_of(self)
        return records.record_feeds(self, self._columns[1], given)

    def _fed(self, feeds: Feeds) -> dict[Tensor, Any]:
        if feeds is not None and not isinstance(feeds, Mapping):
            example = ", ".join(f"'{name}': ..." for name in self.inputs)
            raise FeedError(f"Feeds are a dict, such as {{{example}}}, not {type(feeds).__name__}.")
        fed = self._fed_pairs((feeds or {}).items())
        # None leaves an input to its default, and so an optional one empty.
        return {x: v for x, v in fed.items() if v is not None or type(x.producer.op) is not Default}

    def _fed_pairs(self, pairs: Iterable[tuple[Key, Any]]) -> dict[Tensor, Any]:
        fed: dict[Tensor, Any] = {}
        for key, value in pairs:
            tensor = self._find(key, self._inputs)
            if tensor in fed:
                raise FeedError(f"'{tensor.name}' is fed twice.")
            fed[tensor] = value
        return fed

    def _wanted(
        self, fetches: Fetches, fed: Iterable[Tensor], training: bool
    ) -> tuple[list[str] | None, tuple[Tensor | Node, ...]]:
        """The fetches, and their keys if the result is a dict."""
        self._plans.require_open()
        if isinstance(fetches, Mapping):
            raise GraphError("Fetches are one tensor or name, or a list of them, not a dict.")
        if fetches is not None and fetches is not ALL:
            return None, tuple(map(self._fetch, listed(fetches)))
        outputs = self.outputs
        if fetches is None:
            return list(outputs), tuple(outputs.values())
        live = live_part(Request(tuple(fed), (), tuple(outputs.values()), training))
        ran = set(live.nodes)
        tensors = [
            x
            for x in self.tensors
            if x in live or (x.producer in ran and not x.producer.bodies)
            if not x.producer.block.loop
        ]
        return [x.name for x in tensors], tuple(tensors)

    def _fetch(self, key: Fetch) -> Tensor | Node:
        if isinstance(key, nodes.Node):
            if key.block.graph is not self:
                raise GraphError(f"'{key.name}' belongs to another graph.")
            return key
        if isinstance(key, str) and self._lookup(key) is None and key in self._names.nodes:
            node = self.node(key)
            if node.outputs:
                choices = quoted(x.name for x in node.outputs)
                raise GraphError(f"The node '{key}' has several outputs. Fetch one of {choices}.")
            return node
        return self._find(key, self._outputs)


class Shapes(dict[str, Shape]):
    """Shapes by tensor name. A `Tensor` or an alias serves as a key too."""

    def __init__(self, graph: Graph, shapes: Mapping[str, Shape]) -> None:
        super().__init__(shapes)
        self._graph = graph

    def __missing__(self, key: Key) -> Shape:
        tensor = self._graph[key]
        return self.get(tensor.name, tensor.shape)
