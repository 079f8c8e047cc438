"""Builds a body's nodes into a graph, under the names that the file gives them."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from headrace._immutable import immutable
from headrace.errors import FormatError, UnsupportedError
from headrace.formats.common.custom import Custom, call_custom, plain_attributes
from headrace.formats.common.deferring import deferred_op, if_it_can_wait
from headrace.formats.common.names import reserved
from headrace.formats.common.opaque import Attempt
from headrace.formats.dataflow.definitions import REFUSAL, Body, NodeDef, Ref, Unreadable, no_asset
from headrace.formats.dataflow.frames import LOOP
from headrace.formats.dataflow.site import Site
from headrace.formats.dataflow.structure import READ_ARGUMENTS, resolved, structured
from headrace.formats.dataflow.uses import Uses
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir import nodes
from headrace.ir.dtypes import Array, DType
from headrace.ops.control.effects import Assert
from headrace.ops.deferred import Converted, Deferred
from headrace.ops.foreign import Opaque
from headrace.ops.sources import Placeholder
from headrace.ops.state.tables import Handle
from headrace.ops.state.variables import Variable

Built: TypeAlias = Sequence[Tensor] | Node
Convert: TypeAlias = Callable[[Site, Sequence[Tensor]], Tensor | Built]


class Made(NamedTuple):
    """What a node, or a body, became. A control edge from it waits for `awaited`."""

    outputs: tuple[Tensor, ...]
    awaited: tuple[Node, ...]


class Function:
    """A body of the file, prepared once however often it is built."""

    def __init__(self, body: Body, library: Library) -> None:
        self.flat = resolved(body, library.output_arguments)
        self.nodes = {node.name: node for node in self.flat.nodes}
        self.uses = Uses(self.flat, library.input_dtype)
        self.body = structured(library.linked(self.flat))

    def stated_op(self, node: NodeDef) -> str:
        """The file's op behind a node of `body`, where a Switch, say, has become an Identity."""
        stated = self.nodes.get(node.name.partition(":")[0])
        return node.op if stated is None or node.op == LOOP else stated.op  # a frame is no node


@dataclass
class Library:
    """What the ops' names stand for: converters, the file's functions and the user's.

    A format overrides the methods that do nothing here.
    """

    format: str  # by which a saved graph finds the converters again
    converters: Mapping[str, Convert]
    custom: Custom
    bodies: Mapping[str, Body] = field(default_factory=dict)
    read_asset: Callable[[str], bytes] = no_asset  # takes the name that the graph holds
    tables: dict[object, Handle] = field(default_factory=dict)
    reserved_keys: dict[Handle, list[Array | None]] = field(default_factory=dict)
    assertions: set[Node] = field(default_factory=set)  # those that the file itself makes
    _prepared: dict[str, Function] = field(default_factory=dict)

    def function(self, name: str) -> Function:
        if name not in self.bodies:
            raise UnsupportedError(f"the file lacks the function '{name}'.")
        if name not in self._prepared:
            self._prepared[name] = Function(self.bodies[name], self)
        return self._prepared[name]

    def output_arguments(self, node: NodeDef) -> Sequence[str] | None:
        return ()

    def input_dtype(self, node: NodeDef, place: int) -> DType | None:
        """That which the node's attributes demand."""
        return None

    def refusal(self, node: NodeDef) -> str | None:
        """Why the node must load as an opaque one, if it must."""
        return str(node.attributes.get(REFUSAL, "")) or None

    def linked(self, body: Body) -> Body:
        """The body with the edges that the file only implies."""
        return body

    def with_gradient(self, site: Site, inputs: Sequence[Tensor], built: Built) -> Built:
        """What a node became, with the gradient that the file states for it."""
        return built


def convert_alone(
    library: Library, op: str, attributes: Mapping[str, Any], inputs: Sequence[Tensor]
) -> Converted:
    """Converts a node that is the whole of its body, as a deferred op needs it."""
    if op not in library.converters or not inputs:
        raise UnsupportedError("this op is not supported.")
    blank = replace(library, tables={}, reserved_keys={}, assertions=set())
    return convert_node(blank, inputs[0].graph, NodeDef("node", op, attributes=attributes), inputs)


def convert_node(
    library: Library, graph: Builder, node: NodeDef, inputs: Sequence[Tensor]
) -> Converted:
    """Converts a node that lies in no body, and names no inputs, on these tensors."""
    arguments = tuple(f"{node.name}/input_{i}" for i in range(len(inputs)))
    node = replace(node, inputs=tuple(map(Ref, arguments)))
    site = Site(graph, Scope(graph, library, Function(Body((node,), arguments), library), {}), node)
    built = library.converters[node.op](site, inputs)
    if isinstance(built, nodes.Node):
        built = built.outputs
    return Converted([built] if isinstance(built, Tensor) else built, site.baked)


def built_body(graph: Builder, library: Library, body: Body) -> Builder:
    main = Function(body, library)
    with reserved(graph, graph.ir.names.prefix, main.nodes) as names:
        Scope(graph, library, main, names).build(main.body, ())
    return graph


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
        with reserved(graph, prefix := graph.ir.names.prefix, function.nodes) as names:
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
        return replace(self, made=self.made.new_child(given)).add_nodes(body)

    def add_nodes(self, body: Body) -> Made:
        for node in body.nodes:
            self.made[node.name] = self._add(node)
        return Made(tuple(map(self.tensor, body.results)), self._awaited(body.effects))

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
        graph, site = self.graph, Site(self.graph, self, node)
        inputs, start = [self.tensor(ref) for ref in node.inputs], len(graph.ir.nodes)
        stem, _, part = node.name.partition(":")
        name = self.names.get(stem, self.prefix + stem)
        with (
            graph.ir.converting(f"'{name}' ({self.function.stated_op(node)})"),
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

    def _converted(self, site: Site, inputs: Sequence[Tensor]) -> Built:
        node, library, uses = site.node, self.library, self.function.uses
        if (function := library.custom.get(node.op)) is not None:
            plain, read_as = _plain(node), node.attributes.get(READ_ARGUMENTS, ())
            return call_custom(
                function, node.op, node.name, inputs, plain, uses.count(node), read_as
            )
        reason = library.refusal(node)
        converter = None if reason else library.converters.get(node.op)
        if converter is None and node.op in library.bodies:
            converter = library.converters["PartitionedCall"]
            site.node = replace(node, attributes={"f": node.op})
        if converter:
            with Attempt(self.graph) as attempt:
                built = converter(site, inputs)
                site.node = node
                return library.with_gradient(
                    site, inputs, [built] if isinstance(built, Tensor) else built
                )
            reason, site.node = attempt.reason, node
            site.baked.clear()
            if reason and (op := self._deferred(node, inputs, reason)):
                return library.with_gradient(site, inputs, self.graph.ir.add(op, inputs))
        return self.graph.ir.add(Opaque(node.op, reason, uses.types(node), _plain(node)), inputs)

    def _deferred(self, node: NodeDef, inputs: Sequence[Tensor], reason: str) -> Deferred | None:
        # The converters alone, so that the op does not keep the file's functions alive.
        bare = type(self.library)(self.library.format, self.library.converters, {})
        convert, types = functools.partial(convert_alone, bare), self.function.uses.types(node)
        op = deferred_op(bare.format, node.op, _plain(node), types, convert)
        return if_it_can_wait(op, inputs, reason)

    def _own(self, built: Built, start: int) -> tuple[Tensor, ...]:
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

    def _end(self, built: Built, start: int) -> Node:
        """The node that stands for one without outputs."""
        if isinstance(built, nodes.Node):
            return built
        return self.graph.group(self._effects_since(start))


def _plain(node: NodeDef) -> dict[str, object]:
    return plain_attributes(node.attributes, Unreadable, Body)
