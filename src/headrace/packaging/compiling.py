"""From a graph and a choice of its tensors to a package."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headrace.backends.cpu.aot.library import sharing_weights, write_library
from headrace.backends.cpu.aot.linking import architecture, find_zig
from headrace.backends.cpu.aot.signature import Port, Signature
from headrace.backends.cpu.backend import NativeBackend
from headrace.backends.cpu.llvm.target import Target, standalone_targets
from headrace.compiler.assumptions import Shapes, shapes_of
from headrace.compiler.cut import feed_type, live_part
from headrace.compiler.plan import Plan, Request
from headrace.compiler.planner import make_plan
from headrace.edits.copying import copy
from headrace.errors import FeedError, GraphError, UnsupportedError, format_dims, printable_lines
from headrace.functional.builder import Key, listed
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ir.fitting import require_shape, sizes_differ
from headrace.ir.sizes import Dim, unknown
from headrace.ir.types import TensorType
from headrace.model import Graph
from headrace.ops.shape.views import Default
from headrace.packaging import folders
from headrace.packaging.checking import check
from headrace.packaging.examples import example_feeds
from headrace.packaging.python_files import Feeding, write_python_files
from headrace.packaging.refusing import can_be_port, require_ports, require_standalone
from headrace.packaging.variants import plans_for_all_sizes
from headrace.runtime.feeds import fitted, is_keras_input, require_sizes, untied_sizes

_DEFAULT_CPUS = "x86-64-v3", "x86-64-v4"


@dataclass(frozen=True)
class Package:
    """A description of the package that `hr.compile` wrote. Printing it shows a summary."""

    folder: Path
    inputs: dict[str, str]
    outputs: dict[str, str]
    cpus: tuple[str, ...]
    bytes: int
    checked: str
    """What came of running it beside the graph."""
    assumed: str | None
    """The sizes for which it was compiled, where the code depends on sizes that stay open."""

    def __str__(self) -> str:
        return printable_lines(
            [
                f"{self.folder}: {self.bytes / 1e6:.1f} MB, for {' and '.join(self.cpus)}",
                *(f"input: {name} {type}" for name, type in self.inputs.items()),
                *(f"output: {name} {type}" for name, type in self.outputs.items()),
                *[f"note: {self.assumed}"] * bool(self.assumed),
                f"check: {self.checked}",
            ]
        )


def compile(
    graph: Graph,
    folder: str | os.PathLike[str],
    *,
    inputs: Key | Iterable[Key] = (),
    fetches: Key | Iterable[Key] | None = None,
    shapes: Mapping[Any, Sequence[int | None]] | None = None,
    example: Mapping[Any, Any] | None = None,
    cpu: str | Iterable[str] | None = None,
) -> Package:
    """Compiles a graph into a package that runs with NumPy alone, or from C.

    The package is verified against the graph before it replaces an older one in the same folder.
    Compiling needs the `compile` extra.

    Args:
        graph: The graph to compile.
        folder: The folder to write. Its name is the name that you import.
        inputs: Tensors to turn into inputs, in place of the nodes that compute them. The package
            also takes the graph's own inputs that the fetches still need.
        fetches: The tensors that the package returns. They default to the graph's outputs.
        shapes: Fixed shapes for some of the inputs. `None` leaves a dimension dynamic.
        example: Input values for verifying the package. Other inputs get random values.
        cpu: `"arm64"`, or one or more levels such as `"x86-64-v2"`. Each machine uses the best
            level that it supports. The default is `"x86-64-v3"` (AVX2) and `"x86-64-v4"` (AVX-512).

    Returns:
        A description of the package, with its `folder`, `inputs`, `outputs`, `cpus` and `bytes`.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> package = hr.compile(g, "digits")  # doctest: +SKIP
        >>> import digits  # doctest: +SKIP
        >>> digits.run({"image": np.zeros((1, 8, 8, 1))})["scores:0"].shape  # doctest: +SKIP
        (1, 10)
    """
    folder, targets = Path(folder), _targets(_DEFAULT_CPUS if cpu is None else cpu)
    name, machine = folders.module_name(folder), architecture(next(iter(targets.values())))
    find_zig()
    with folders.replacing(folder) as draft, copy(graph) as own:
        job = _Job(graph, own, listed(inputs), fetches, shapes, example)
        signature, serves_all = job.signature(name)
        targets = sharing_weights(targets, signature.plans[0])
        build = write_library(draft, signature, targets, shapes_of(job.example))
        write_python_files(draft, signature, job.feedings(), job.unused(), build, machine)
        folders.write_manifest(draft, name, build, machine)
        checked = check(draft, signature, targets, job.example)
        return Package(
            folder,
            {x.key: x.type for x in signature.inputs},
            {x.key: x.type for x in signature.outputs},
            tuple(reversed(targets)),
            sum(x.stat().st_size for x in draft.rglob("*") if x.is_file()),
            checked,
            None if serves_all else signature.assumed,
        )


def _targets(cpu: str | Iterable[str]) -> dict[str, Target]:
    """By name, the best first."""
    known, names = standalone_targets(), [cpu] if isinstance(cpu, str) else list(cpu)
    wanted = {"armv8-a" if name in ("arm64", "aarch64") else name for name in names}
    if not wanted or not wanted <= known.keys():
        raise UnsupportedError(f"A CPU must be arm64 or one of {', '.join(known)}, unlike {names}.")
    targets = {name: target for name, target in known.items() if name in wanted}
    if len(set(map(architecture, targets.values()))) > 1:
        raise UnsupportedError("A package serves one architecture. Compile one for each.")
    return targets


class _Job:
    """What is compiled, as tensors of a copy of the graph, which no other thread changes."""

    def __init__(
        self,
        original: Graph,
        graph: Graph,
        inputs: Iterable[Key],
        fetches: Key | Iterable[Key] | None,
        shapes: Mapping[Any, Sequence[int | None]] | None,
        example: Mapping[Any, Any] | None,
    ) -> None:
        def copied(x: Tensor) -> Tensor:
            return graph.ir.names.values[x.name]

        def fed(given: Mapping[Any, Any] | None) -> dict[Tensor, Any]:
            return {copied(x): value for x, value in original.session.fed(given).items()}

        self._graph, self._first_run = graph, original.session.plans.runs.count
        self._outputs = {
            key if isinstance(key, str) else key.name: copied(
                original.ir.find(key, original.outputs)
            )
            for key in listed(original.outputs if fetches is None else fetches)
        }
        if not self._outputs:
            raise GraphError("There is nothing to compile. Name the tensors to fetch.")
        stated, given = fed(shapes), fed(example)
        chosen = [*fed(dict.fromkeys(inputs, ())), *stated, *given]
        # An input that has a default keeps that, unless it is chosen.
        declared = [x for x in graph.inputs.values() if type(x.producer.op) is not Default]
        self._feedable = dict.fromkeys([*declared, *chosen])
        wanted = tuple(self._outputs.values())
        self._live = live_part(Request(tuple(self._feedable), (), wanted))
        feeds = tuple(x for x in self._feedable if x in self._live)

        values: dict[Tensor, Any] = {x: fitted(x, given[x]) for x in feeds if x in given}
        untied = untied_sizes(list(values), list(values.values()))
        ranks = {x: getattr(values.get(x), "ndim", None) for x in feeds}
        self._types = _input_types(ranks, stated, untied)
        for x, value in values.items():
            if can_be_port(x):
                require_shape(_port(x.name, x, [self._types[x]]), value.shape)
        self._request = Request(feeds, tuple(x.rank for x in self._types.values()), wanted)
        self.example: list[Array] = []
        if all(map(can_be_port, feeds)):
            self.example = example_feeds(graph, self._types, values, wanted)

    def signature(self, name: str) -> tuple[Signature, bool]:
        """And whether its plans serve all sizes, as far as can be told."""
        example, dims = shapes_of(self.example), [x.dims or () for x in self._types.values()]
        plans, serves_all = plans_for_all_sizes(self._plan, dims, example)
        inputs = tuple(_port(self._keys(x)[0], x, [type]) for x, type in self._types.items())
        outputs = tuple(
            _port(key, x, [plan.body.results[plan.places[x]].type for plan in plans])
            for key, x in self._outputs.items()
        )
        sizes = (f"'{x.key}' as {format_dims(n)}" for x, n in zip(inputs, example, strict=True))
        assumed = (
            "The model's code depends on the sizes of its inputs, and the package serves only "
            f"some, such as {', '.join(sizes)}. For others, compile it with an example of them."
        )
        return Signature(name, tuple(plans), inputs, outputs, assumed, self._first_run), serves_all

    def _plan(self, example: Shapes) -> Plan:
        weights = self._graph.session.plans.weights
        plan = make_plan(self._request, NativeBackend(), weights, example, self._types)
        require_standalone(plan)
        require_ports(self._request.feeds, "--input")
        require_ports(self._outputs.values(), "--fetch")
        return plan

    def feedings(self) -> list[Feeding]:
        return [
            Feeding(self._keys(x), self._live.root_of(x).name, is_keras_input(x))
            for x in self._request.feeds
        ]

    def unused(self) -> list[str]:
        return [key for x in self._feedable if x not in self._live for key in self._keys(x)]

    def _keys(self, x: Tensor) -> tuple[str, ...]:
        """The names under which the graph takes a feed for x."""
        ir = self._graph.ir
        tables = self._graph.inputs, {x.name: x}, ir.names.aliases
        names = (key for table in tables for key, value in table.items() if value is x)
        return tuple(dict.fromkeys(key for key in names if ir.find(key, ir.inputs) is x))


def _input_types(
    ranks: Mapping[Tensor, int | None], shapes: Mapping[Tensor, Any], untied: frozenset[Dim]
) -> dict[Tensor, TensorType]:
    """As in any plan, but with the sizes that `shapes` fix, in all inputs that share those."""
    for x, shape in shapes.items():
        require_sizes(x, shape)
    types, fixed = {}, dict[Dim, tuple[Tensor, int]]()
    for x, rank in ranks.items():
        type = types[x] = feed_type(x, len(shapes[x]) if x in shapes else rank, untied)
        if type.dims is None and can_be_port(x):
            raise FeedError(
                f"The code depends on the rank of '{x.name}'. Give its --shape, with ? for a size "
                "that stays open, or an example of it."
            )
        for size, n in zip(type.dims or (), shapes.get(x, ()), strict=False):
            if n is not None and (first := fixed.setdefault(size, (x, int(n))))[1] != n:
                raise sizes_differ(size, *first, x, n)
    return {
        x: type.with_dims(fixed[n][1] if n in fixed else n for n in type.dims)
        if type.dims
        else type
        for x, type in types.items()
    }


def _port(key: str, x: Tensor, types: Sequence[TensorType]) -> Port:
    """With the sizes on which all these types agree."""
    if (type := types[0]).dims is None:
        raise UnsupportedError(
            f"The rank of '{x.name}' is known only in the run. Choose another with --fetch."
        )
    if len(types) > 1:
        columns = zip(*(each.known_dims for each in types), strict=True)
        type = type.with_dims(n[0] if len(set(n)) == 1 else unknown() for n in columns)
    return Port(key, x.name, type.dtype, type.shape or (), str(type))
