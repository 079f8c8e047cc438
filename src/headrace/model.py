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
    """A dataflow graph, which you can run, extend, train and save.

    `hr.load` returns a model as a graph, and `hr.Graph()` creates an empty one. `g[name]` returns
    a tensor by its name. Many threads can run one graph at the same time.

    Args:
        seed: The seed for the graph's random ops and initialisers. By default it is random.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [None])
        >>> y = hr.sum(x * x, name="y")
        >>> g.run({"x": [3, 4]})
        {'y': array(25., dtype=float32)}
    """

    def __init__(self, *, seed: int | None = None) -> None:
        super().__init__(seed=seed)
        self.session = self.ir.face.attributes["session"] = Session(self.ir)
        self._reclaimer = Reclaimer(self.session.release)

    @property
    def listeners(self) -> list[Listener]:
        """The list of listeners that watch every run. You can append to it or remove from it."""
        return self.session.listeners

    @property
    def progress(self) -> Progress:
        """The `steps` and whole `epochs` trained so far, from the last fit or the loaded file."""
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
        """Computes the fetches from the feeds, running only the nodes that they need.

        The first run with a given set of feeds and fetches compiles a plan, and later runs
        reuse it.

        Args:
            feeds: A dict from tensors, or their names, to arrays. Any tensor can be fed. A graph
                from `hr.prep` also takes raw records.
            fetches: A tensor, a tensor's name or a node, or a list of them. The default is the
                graph's outputs. `hr.ALL` fetches every tensor that the outputs depend on.
            training: Whether to run in training mode, which turns dropout on, for example.
            backend: "native" for generated machine code, or "numpy" for the reference.
            threads: The number of threads. The default is one for each core.
            listeners: Listeners for this run, in addition to `g.listeners`.
            timeout: The number of seconds after which the run raises `hr.Timeout`.
            strict: Whether to require exactly the declared inputs, in their declared dtypes.

        Returns:
            An array for one fetch, and a list for a list of fetches. Without fetches, or with
            `hr.ALL`, a dict by name. A node without outputs is run, and its result is None.

        Example:
            >>> g = hr.load("examples/digits/digits.pb")
            >>> feeds = {"image": np.zeros((2, 8, 8, 1))}
            >>> g.run(feeds)["scores:0"].shape
            (2, 10)
            >>> g.run(feeds, "sequential/flatten/Reshape").shape
            (2, 512)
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
        """Runs the graph in another thread, without blocking the event loop.

        Cancelling the task stops the run.

        Args:
            feeds, fetches, training, backend, threads, listeners, timeout, strict: As for `run`.

        Returns:
            The same as `run`.

        Example:
            >>> import asyncio
            >>> g = hr.Graph()
            >>> x = g.placeholder("x", "float32", [None])
            >>> asyncio.run(g.run_async({x: [1, 2]}, x * 2))
            array([2., 4.], dtype=float32)
        """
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
        """Computes fetches and gradients in one run.

        The first call adds the gradient's nodes to the graph. It pins `outputs` first, so that
        those nodes do not become outputs.

        Args:
            feeds, fetches: As for `run`.
            wrt: The tensors to differentiate with respect to. The default is every trainable
                variable that `of` depends on.
            of: The tensors to differentiate. The default is `g.losses`.
            **options: The other arguments of `run`.

        Returns:
            Two dicts by name: the values of the fetches, and the gradients.

        Example:
            >>> g = hr.Graph()
            >>> x = g.placeholder("x", "float32", [None])
            >>> y = hr.sum(x * x, name="y")
            >>> g.run_with_gradients({x: [3, 4]}, of=y, wrt=x)
            ({'y': array(25., dtype=float32)}, {'x': array([6., 8.], dtype=float32)})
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
        """Returns whether a result depends on a tensor through differentiable ops.

        Args:
            tensor: The tensor, or its name.
            of: The results to differentiate. The default is `g.losses`.

        Example:
            >>> g = hr.Graph()
            >>> x = g.placeholder("x", "float32", [None])
            >>> g.has_gradient(x, of=hr.sum(x)), g.has_gradient(x, of=hr.argmax(x))
            (True, False)
        """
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
        """Returns a plain function that runs the graph, with the least overhead per call.

        Args:
            inputs: The tensors that the function's arguments feed, in order. The default is the
                graph's inputs.
            outputs: The tensors to compute. The default is the graph's outputs.
            training, backend, threads, timeout: As for `run`. They apply to every call.

        Returns:
            A function that takes one array for each input. It returns an array for one output,
            and a list for a list of outputs. It can be pickled.

        Example:
            >>> g = hr.load("examples/digits/digits.pb")
            >>> classify = g.function()
            >>> classify(np.zeros((2, 8, 8, 1), "float32")).shape
            (2, 10)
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
        """Describes the plan for a run, without running it.

        Args:
            feeds: As for `run`. The default is the graph's inputs, with their declared shapes.
            fetches, training, backend: As for `run`.

        Returns:
            A printable report of the plan's `steps` and `peak_bytes`. It shows which nodes are
            fused, and `fallbacks` lists the steps that run in NumPy.

        Example:
            >>> g = hr.Graph()
            >>> x = g.placeholder("x", "float32", [None])
            >>> y = hr.exp(x * 2 + 1)
            >>> len(g.explain().steps)  # the three ops are fused
            1
        """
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
        """Compiles a run into the code cache without running it, so later processes start sooner.

        Args:
            feeds: Example feeds. The default is the graph's inputs, with their declared shapes.
            fetches, training: As for `run`.
            cpu: The CPU to compile for. The default is this machine's. With a level such as
                "x86-64-v3", every CPU that has that level's features uses the code.

        Returns:
            The cache's folder.

        Example:
            >>> g = hr.Graph()
            >>> x = g.placeholder("x", "float32", [None])
            >>> g.warm(fetches=x * 2).is_dir()
            True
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
        """Runs the graph repeatedly on the native back end, and times each step.

        Args:
            feeds, fetches, training, threads, timeout: As for `run`.
            runs: The number of timed runs. By default it runs for about a second.

        Returns:
            A printable profile with `steps`, `to_dict()`, and `save_trace(path)`, which writes a
            Chrome trace.

        Example:
            >>> g = hr.load("examples/digits/digits.pb")
            >>> profile = g.profile({"image": np.zeros((2, 8, 8, 1))}, runs=5)
            >>> slowest = max(profile.steps, key=lambda step: step.ms)
            >>> profile.save_trace("trace.json")
        """
        from headrace.runtime.profile import profile

        fed = self.session.fed(self.session.as_feeds(feeds))
        _, wanted = self.session.wanted(fetches, fed, training)
        request, arrays = calls.request_for(list(fed), list(fed.values()), wanted, training)
        return profile(self.session.plans, request, arrays, threads, timeout, runs)

    def infer(self, shapes: Mapping[Any, Sequence[int | None]] | None = None) -> Shapes:
        """Infers the shape of every tensor from the given shapes, without running the graph.

        Args:
            shapes: A dict from tensors, or their names, to shapes.

        Returns:
            A dict from tensor names to shapes, with None for each unknown dimension.

        Example:
            >>> g = hr.load("examples/digits/digits.pb")
            >>> g.infer({"image": (32, 8, 8, 1)})["scores"]
            (32, 10)
        """
        given = self.session.fed(shapes)
        for tensor, shape in given.items():
            require_sizes(tensor, shape)
        declared = {x: declared_type(x.dtype, shape) for x, shape in given.items()}
        return Shapes(self, {x.name: type.shape for x, type in infer_types(self, declared).items()})

    def summary(self) -> Summary:
        """Returns the report that `headrace inspect` prints: the inputs, outputs, ops and more.

        Print the report, or call its `to_dict()` for plain data.

        Example:
            >>> summary = hr.load("examples/digits/digits.pb").summary().to_dict()
            >>> summary["format"], summary["parameters"]
            ('TensorFlow GraphDef', 9978)
        """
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
        """Saves the graph and its weights as a .hr file, as ONNX, or in its original format.

        An existing file is replaced only when the new one is complete.

        Args:
            path: A path that ends in .hr, or a binary file object, for a file that holds the whole
                graph. A path that ends in .onnx exports the outputs, in inference mode.
            optimizer_state: Whether a .hr file includes the optimiser's state, which lets a fit
                resume where it stopped.
            like: The path of the model that the graph was loaded from. `path` then becomes a copy
                of that model with the graph's current weights. If that model stores weights in 8
                or 16 bits, a warning reports the rounding error.

        Example:
            >>> g = hr.load("examples/digits/digits.pb")
            >>> g.save("digits.hr")
            >>> list(hr.load("digits.hr").outputs)
            ['scores:0']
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
        """Frees the weights and the plans at once. The graph cannot be used afterwards.

        A `with` block on the graph calls this when it ends.
        """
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
