"""The graph that users hold: a builder that can also run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self, TypedDict, Unpack, overload

from headrace.compiler.backend import Limits
from headrace.compiler.plan import Request
from headrace.compiler.planner import infer_types
from headrace.concurrency.deadlines import Deadline
from headrace.errors import FeedError, FormatError, GraphError, extra
from headrace.functional.builder import Builder, Key, is_single, listed
from headrace.functional.tensor import Node, Tensor
from headrace.functional.training_setup import FitState
from headrace.ir.dtypes import Array
from headrace.ir.lifetime import Reclaimer
from headrace.ir.types import Shape
from headrace.ops.foreign import declared_type
from headrace.ops.sources import Constant
from headrace.ops.state.storage import at_one_moment, between_steps
from headrace.runtime import calls
from headrace.runtime.feeds import require_sizes
from headrace.runtime.listeners import Listener
from headrace.runtime.plans import backend_named, limits_for
from headrace.runtime.session import All, Feeds, Fetch, Fetches, Session

if TYPE_CHECKING:
    from headrace.formats.hr.container import Content
    from headrace.runtime.explain import Explanation
    from headrace.runtime.profile import Profile
    from headrace.summary import Summary


class Progress(NamedTuple):
    """The steps and whole epochs that an optimiser has done."""

    steps: int
    epochs: int


class RunOptions(TypedDict, total=False):
    """The options of `Graph.run`, for its overloads."""

    training: bool
    backend: str
    threads: int | None
    listeners: Iterable[Listener]
    timeout: float | None
    strict: bool


class Graph(Builder):
    """A dataflow graph, built in Python or loaded from a file. Threads may run it at once."""

    def __init__(self, *, seed: int | None = None) -> None:
        """`seed` fixes the graph's random numbers. Without one, each graph has its own."""
        super().__init__(seed=seed)
        self.session = self.ir.face.attributes["session"] = Session(self.ir)
        self._reclaimer = Reclaimer(self.session.release)

    @property
    def listeners(self) -> list[Listener]:
        """The listeners of every run. Append to this list, or remove from it."""
        return self.session.listeners

    @property
    def progress(self) -> Progress:
        """The steps and whole epochs that the last fit's optimiser has done, or the file's."""
        state = self.ir.metadata.setup.state or FitState()
        with between_steps(self):
            return Progress(state.step, state.epoch)

    @overload
    def run(
        self, feeds: Feeds = None, fetches: All | None = None, **options: Unpack[RunOptions]
    ) -> dict[str, Array]: ...
    @overload
    def run(  # type: ignore[overload-overlap]
        self, feeds: Feeds, fetches: Key, **options: Unpack[RunOptions]
    ) -> Array: ...
    @overload
    def run(self, feeds: Feeds, fetches: Node, **options: Unpack[RunOptions]) -> None: ...
    @overload
    def run(
        self, feeds: Feeds, fetches: Iterable[Fetch], **options: Unpack[RunOptions]
    ) -> list[Array]: ...
    @overload
    def run(  # type: ignore[overload-overlap]
        self, *, fetches: Key, **options: Unpack[RunOptions]
    ) -> Array: ...
    @overload
    def run(self, *, fetches: Iterable[Fetch], **options: Unpack[RunOptions]) -> list[Array]: ...
    @overload
    def run(
        self, feeds: Feeds = None, fetches: Fetches = None, **options: Unpack[RunOptions]
    ) -> Any: ...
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
        return self.session.run(feeds, fetches, limits, training, backend, listeners, strict)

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
            lambda: self.session.run(feeds, fetches, limits, training, backend, listeners, strict),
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
        self.ir.outputs = dict(self.outputs)
        gradients = self.session.gradients.by_name(
            self._losses_for(of), None if wrt is None else self._by_key(wrt)
        )
        names, wanted = self.session.wanted(
            fetches, self.session.fed(feeds), options.get("training", False)
        )
        if names is None:
            names = [key if isinstance(key, str) else key.name for key in listed(fetches)]
        values = self.run(feeds, [*wanted, *gradients.values()], **options)
        results = dict(zip(names, values, strict=False))
        return results, dict(zip(gradients, values[len(wanted) :], strict=True))

    def has_gradient(self, tensor: Key, *, of: Key | Iterable[Key] | None = None) -> bool:
        """Whether `of`, by default the losses, depends on a tensor in a way that has a gradient."""
        from headrace.autodiff.gradients import has_gradient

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
        fed = tuple(self.session.fed_pairs((key, None) for key in listed(keys)))
        names, wanted = self.session.wanted(outputs, {}, training)
        fetched = listed(outputs) if names is None else names
        single = len(wanted) == 1 if outputs is None else is_single(outputs)
        backend_named(backend)
        seen = len(self.ir.output_changes)

        def request() -> Request:
            # An edit may put another tensor under an output's name.
            fetches: list[Any] = list(wanted)
            for changes in self.ir.output_changes[seen:]:
                pairs = zip(fetched, fetches, strict=True)
                fetches = [changes.get(x, x) if isinstance(key, str) else x for key, x in pairs]
            return Request(fed, (), tuple(fetches), training)

        return calls.Function(
            self,
            self.session.plans,
            self.session.listeners,
            request,
            single,
            backend,
            threads,
            timeout,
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
        from headrace.runtime.explain import explain

        plan, shapes = self.session.plan_for(feeds, fetches, training, backend)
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
        from headrace.backends.cpu.warming import warm

        for name, x in self.inputs.items() if feeds is None else ():
            if x.ndim is None and not x.type.items:
                raise FeedError(f"The code depends on the rank of '{name}'. Give an example of it.")
        plan, _ = self.session.plan_for(feeds, fetches, training, "native")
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

        fed = self.session.fed(self.session.as_feeds(feeds))
        _, wanted = self.session.wanted(fetches, fed, training)
        request, arrays = calls.request_for(list(fed), list(fed.values()), wanted, training)
        return profile(self.session.plans, request, arrays, threads, timeout, runs)

    def infer(self, shapes: Mapping[Any, Sequence[int | None]] | None = None) -> Shapes:
        """The shape of each tensor when some have the given ones. Nothing is run."""
        given = self.session.fed(shapes)
        for tensor, shape in given.items():
            require_sizes(tensor, shape)
        declared = {x: declared_type(x.dtype, shape) for x, shape in given.items()}
        return Shapes(self, {x.name: type.shape for x, type in infer_types(self, declared).items()})

    def summary(self) -> Summary:
        """What `headrace inspect` shows. It prints well, and `to_dict` gives plain data."""
        from headrace.summary import summarise

        self.ir.require_open()
        return summarise(self, self.ir.provenance)

    def save(
        self,
        path: str | os.PathLike[str] | IO[bytes],
        *,
        optimizer_state: bool = True,
        like: str | os.PathLike[str] | None = None,
    ) -> None:
        """Writes the graph with its values to a file whose name ends in .hr, or to a binary file.

        `hr.load` gives it back. A path holds its old file until the new one is whole.
        `optimizer_state` is what lets a fit go on where it stopped.
        A name that ends in .onnx gives an ONNX model that computes the outputs, as at inference.
        With `like`, the path of the model that the graph came from, it writes a copy of that model
        with the graph's present weights. A warning tells what they lose in 8 or 16 bits.
        """
        from headrace.formats.hr.files import save

        self.ir.require_open()
        if like is not None:
            from headrace.edits.copying import copy
            from headrace.writeback.saving import save_like

            with copy(self) as snapshot:
                save_like(snapshot, path, like)
        elif isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".onnx":
            with extra("onnx", "Saving as ONNX"):
                from headrace.formats.onnx.write.model import export
            from headrace.edits.copying import copy
            from headrace.edits.pruning import for_serving

            with copy(self) as snapshot:  # of one moment, even during a fit
                export(for_serving(snapshot), Path(path))
        else:
            save(path, lambda: hr_pieces(self, optimizer_state))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies hold the graph's file and its NumPy functions, but no listeners."""
        from headrace.formats.hr.functions import FunctionNames

        self.ir.require_open()
        functions = FunctionNames(self.ir.nodes).functions
        return self._restored, (b"".join(hr_pieces(self)), "a pickled graph", functions)

    @classmethod
    def _restored(cls, data: bytes, source: str, custom: Mapping[str, Callable[..., Any]]) -> Graph:
        """What pickles call, and so its name and arguments stay."""
        try:
            return read_hr(memoryview(data), custom)
        except FormatError as error:
            raise FormatError(f"Cannot load {source}: {error}") from None

    def close(self) -> None:
        """Frees the weights and the plans now. The graph cannot be used afterwards."""
        self.session.close()
        self.ir.close()

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in ("ir", "session")]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Graph of {len(self.ir.nodes)} nodes>"

    def _repr_html_(self) -> str:
        from headrace.viz.page import Page

        return Page(self, self.summary(), "Graph")._repr_html_()

    def _store(self, source: Tensor, array: Array) -> None:
        if isinstance(source.producer.op, Constant):
            from headrace.edits.sources import set_constant

            set_constant(source, array)
        else:
            super()._store(source, array)

    def _by_key(self, keys: Key | Iterable[Key]) -> dict[str, Tensor]:
        return {key if isinstance(key, str) else self[key].name: self[key] for key in listed(keys)}

    def _losses_for(self, of: Key | Iterable[Key] | None) -> tuple[Tensor, ...]:
        losses = self.losses if of is None else self._by_key(of)
        if not losses:
            raise GraphError("The graph has no losses. Set g.losses, or name one with of=.")
        return tuple(losses.values())


def hr_pieces(graph: Graph, optimizer_state: bool = True) -> list[bytes | memoryview]:
    """The bytes of a graph's .hr file."""
    from headrace.formats.hr.writer import History, write_graph

    with at_one_moment(graph):
        history = History(graph.ir.provenance, graph.session.plans.runs.count)
        return write_graph(graph, history, optimizer_state=optimizer_state)


def read_hr(data: Content, custom: Mapping[str, Callable[..., Any]]) -> Graph:
    """The graph in a .hr file."""
    from headrace.formats.hr.reader import read_graph

    graph = Graph()
    history = read_graph(graph, data, custom)
    graph.ir.provenance = history.provenance
    graph.session.plans.runs.count = history.runs
    return graph


class Shapes(dict[str, Shape]):
    """Shapes by tensor name. A `Tensor` or an alias serves as a key too."""

    def __init__(self, graph: Graph, shapes: Mapping[str, Shape]) -> None:
        super().__init__(shapes)
        self._graph = graph

    def __missing__(self, key: Key) -> Shape:
        tensor = self._graph[key]
        return self.get(tensor.name, tensor.shape)
