"""Turns TensorFlow's nodes into those of a graph, under the names that the file gives them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from headrace._immutable import immutable
from headrace.errors import Error, FormatError, UnsupportedError
from headrace.formats.common.custom import Custom, CustomError, call_custom, plain_attributes
from headrace.formats.dataflow.definitions import REFUSAL, Body, GraphDef, NodeDef, Ref
from headrace.formats.dataflow.structure import resolved, structured
from headrace.formats.dataflow.uses import Uses
from headrace.formats.tensorflow.gradient_override import is_overridden, overridden
from headrace.formats.tensorflow.graphdef import require_bounded
from headrace.formats.tensorflow.initialising import initialised
from headrace.formats.tensorflow.registry import CONVERTERS, Site
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder, blank_like
from headrace.functional.tensor import Node, Tensor
from headrace.ir import nodes
from headrace.ir.dtypes import Array
from headrace.ops.control.effects import Assert
from headrace.ops.foreign import Opaque
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.tables import Handle
from headrace.ops.state.variables import Variable

Convert: TypeAlias = Callable[[Site, Sequence[Tensor]], Tensor | Sequence[Tensor] | Node]


class Made(NamedTuple):
    """What a node, or a body, became. A control edge from it waits for `awaited`."""

    outputs: tuple[Tensor, ...]
    awaited: tuple[Node, ...]


class Function:
    """A body of the file, prepared once however often it is built."""

    def __init__(self, body: Body) -> None:
        self.flat = resolved(body)
        self.nodes = {node.name: node for node in self.flat.nodes}
        self.uses = Uses(self.flat)
        self.body = structured(self.flat)


@dataclass
class Library:
    """What stands behind an op's name beside the converters. Functions are prepared on demand."""

    bodies: Mapping[str, Body]
    custom: Custom
    read_asset: Callable[[str], bytes]  # takes the name that the graph holds
    converters: Mapping[str, Convert] = field(default_factory=lambda: CONVERTERS)
    tables: dict[object, Handle] = field(default_factory=dict)
    reserved_keys: dict[Handle, list[Array | None]] = field(default_factory=dict)
    assertions: set[Node] = field(default_factory=set)  # those that the file itself makes
    _prepared: dict[str, Function] = field(default_factory=dict)

    def function(self, name: str) -> Function:
        if name not in self.bodies:
            raise UnsupportedError(f"the file lacks the function '{name}'.")
        if name not in self._prepared:
            self._prepared[name] = Function(self.bodies[name])
        return self._prepared[name]


def import_graph(graph: Builder, definition: GraphDef, custom: Custom) -> None:
    """Fills an empty graph, and sets its inputs and outputs."""
    for main in (definition.nodes, definition.initialiser.nodes):
        require_bounded(main, definition.functions)
    library = Library(definition.functions, custom, definition.read_asset)
    filled = initialised(
        definition.nodes,
        definition.initialiser,
        lambda body: built_body(blank_like(graph), library, body),
    )
    built_body(graph, library, Body(filled, results=tuple(definition.outputs.values())))
    values = graph.ir.names.values
    graph.ir.names.aliases = {name[:-2]: x for name, x in values.items() if name.endswith(":0")}
    graph.inputs = _inputs(graph, definition)
    declared = {key: str(ref) for key, ref in definition.outputs.items()}
    graph.outputs = declared or _unread(graph, definition)


def built_body(graph: Builder, library: Library, body: Body) -> Builder:
    main = Function(body)
    with _reserved(graph, main) as names:
        Scope(graph, library, main, names).build(main.body, ())
    return graph


def _inputs(graph: Builder, definition: GraphDef) -> dict[str, Tensor]:
    refs = definition.inputs or {
        f"{node.name}:0": Ref(node.name) for node in definition.nodes if _is_placeholder(node)
    }
    # A signature outlives the inputs that an optimiser dropped or froze.
    kept = {key: graph[str(ref)] for key, ref in refs.items() if str(ref) in graph}
    return {key: x for key, x in kept.items() if not isinstance(x.producer.op, Constant)}


def _is_placeholder(node: NodeDef) -> bool:
    return node.op in ("Placeholder", "PlaceholderV2")


def _unread(graph: Builder, definition: GraphDef) -> dict[str, Tensor]:
    """The results that nothing in the file needs, outside its loops and branches."""
    needed = {name for node in definition.nodes for name in node.dependencies()}
    ends: dict[str, list[tuple[int, Tensor]]] = {
        node.name: [] for node in definition.nodes if node.name not in needed
    }
    for x in graph.tensors:
        name, _, index = x.name.rpartition(":")
        source = isinstance(x.producer.op, Constant | Placeholder | Variable)
        if name in ends and x.producer.block is graph.ir.root and not source:
            ends[name].append((int(index), x))
    return {x.name: x for outputs in ends.values() for _, x in sorted(outputs)}


@contextmanager
def _reserved(graph: Builder, function: Function) -> Iterator[dict[str, str]]:
    """The full name of each node, kept from generated ones while the function is built."""
    full = {}
    for name in function.nodes:
        full[name] = graph.ir.names.generated(name)
        graph.ir.names.reserved.add(full[name])
    try:
        yield full
    finally:
        graph.ir.names.reserved.difference_update(full.values())


@immutable
class Scope:
    """One building of the main graph or of a function. A body within it sees its tensors."""

    graph: Builder
    library: Library
    function: Function
    names: Mapping[str, str]
    prefix: str = ""
    callers: tuple[str, ...] = ()
    caller: Scope | None = None
    in_gradient: bool = False  # within a function that is the gradient of a node
    made: ChainMap[str, Made] = field(default_factory=ChainMap)

    def call(self, name: str, arguments: Sequence[Tensor]) -> Made:
        """Builds a function of the library here, under the current scope of names."""
        if name in self.callers:
            raise UnsupportedError(f"the function '{name}' calls itself.")
        function, graph = self.library.function(name), self.graph
        start, callers = len(graph.ir.nodes), (*self.callers, name)
        with _reserved(graph, function) as names:
            prefix = graph.ir.names.prefix
            scope = Scope(
                graph, self.library, function, names, prefix, callers, self, self.in_gradient
            )
            results, awaited = scope.build(function.body, arguments)
        return Made(results, (*awaited, *self._effects_since(start)))

    def build(self, body: Body, arguments: Sequence[Tensor]) -> Made:
        if len(arguments) != len(body.arguments):
            raise UnsupportedError(
                f"it passes {len(arguments)} arguments to a function of {len(body.arguments)}."
            )
        pairs = zip(body.arguments, arguments, strict=True)
        given = {name: Made((x,), (x.producer,)) for name, x in pairs}
        inner = replace(self, made=self.made.new_child(given))
        for node in body.nodes:
            inner.made[node.name] = inner._add(node)
        return Made(tuple(map(inner.tensor, body.results)), inner._awaited(body.effects))

    def tensor(self, ref: Ref) -> Tensor:
        outputs = self.made[ref.node].outputs
        if ref.output >= len(outputs):
            raise FormatError(f"'{ref}' is read, but that node has {len(outputs)} outputs.")
        return outputs[ref.output]

    def _awaited(self, names: Sequence[str]) -> tuple[Node, ...]:
        if self.in_gradient:  # it has no effects to order, and its cotangents never run
            return ()
        return tuple(node for name in names for node in self.made[name].awaited)

    def _effects_since(self, start: int) -> list[Node]:
        """Without the converters' checks of operands, which run only if their result is needed."""
        made = (node for node in self.graph.ir.nodes[start:] if node.block is self.graph.ir.block)
        stated = self.library.assertions
        return [n for n in made if n.has_effect and (n in stated or not isinstance(n.op, Assert))]

    def _add(self, node: NodeDef) -> Made:
        graph, site = self.graph, Site(self, node)
        inputs, start = [self.tensor(ref) for ref in node.inputs], len(graph.ir.nodes)
        stem, _, part = node.name.partition(":")
        name = self.names.get(stem, self.prefix + stem)
        with (
            graph.ir.converting(f"'{name}' ({node.op})"),
            graph.ir.names.under(f"{name}/"),
            graph.control_dependencies(self._awaited(node.controls)),
        ):
            built = self._converted(site, inputs)
            outputs = self._own(built, start)
            producers = [x.producer for x in outputs] or [self._end(built, start)]
        for producer in producers:
            producer.baked += tuple(site.baked)
        if not part or part.isdecimal():
            for index, x in enumerate(outputs, int(part or 0)):
                graph.ir.names.rename_value(x, f"{name}:{index}")
        if part in ("", "0"):
            graph.ir.names.rename_node(min(producers, key=lambda made: made.position), name)
        return Made(outputs, tuple(dict.fromkeys(producers)))

    def _converted(self, site: Site, inputs: Sequence[Tensor]) -> Sequence[Tensor] | Node:
        graph, node, start = self.graph, site.node, len(self.graph.ir.nodes)
        if node.op in self.library.custom:
            needed = self.function.uses.count(node)
            return call_custom(self.library.custom[node.op], node, inputs, needed)
        reason = str(node.attributes.get(REFUSAL, "")) or None
        converter = None if reason else self.library.converters.get(node.op)
        if converter is None and node.op in self.library.bodies:
            converter = CONVERTERS["PartitionedCall"]
            site.node = replace(node, attributes={"f": node.op})
        try:
            if converter:
                built = converter(site, inputs)
                built = [built] if isinstance(built, Tensor) else built
                outputs = built.outputs if isinstance(built, nodes.Node) else built
                if outputs and is_overridden(node):
                    return overridden(self, node, inputs, outputs)
                return built
        except (FormatError, CustomError):
            raise
        except Error as error:
            reason = str(error).removeprefix(f"Node {graph.ir.origin}: ")
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            reason = f"its inputs or attributes do not fit the op ({error})."
        graph.ir.truncate(start)
        site.baked.clear()
        types = self.function.uses.types(node)
        return graph.ir.add(Opaque(node.op, reason, types, plain_attributes(node)), inputs)

    def _own(self, built: Sequence[Tensor] | Node, start: int) -> tuple[Tensor, ...]:
        """Tensors that can take the node's names: new, unshared, and behind its control edges."""
        graph = self.graph
        made = set(graph.ir.nodes[start:])
        outputs: dict[Tensor, None] = {}
        for x in built.outputs if isinstance(built, nodes.Node) else built:
            node = x.producer
            placed = node.block is graph.ir.block and set(graph.ir.controls) <= set(
                node.control_inputs
            )
            free = node in made and x not in outputs and not x.readers
            own = free and (placed or isinstance(node.op, Placeholder | Variable))
            outputs[x if own else identity(x)] = None
        return tuple(outputs)

    def _end(self, built: Sequence[Tensor] | Node, start: int) -> Node:
        """The node that stands for one without outputs."""
        if isinstance(built, nodes.Node):
            return built
        return self.graph.group(self._effects_since(start))
