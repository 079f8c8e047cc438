"""A TensorFlow graph as plain data, whichever kind of file it came from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import field, replace
from typing import Any, NamedTuple

from headrace._immutable import immutable, immutable_by_identity
from headrace.errors import UnsupportedError

REFUSAL = "_refusal"  # the attribute that says why a node must load as an opaque one
GRADIENT = "_gradient_function"  # the one that names the function which is a node's gradient


class InNode(NamedTuple):
    """The place of a value that a node holds."""

    function: str  # empty for the main graph
    node: str


class Ref(NamedTuple):
    """An output of a node. In a function, `output` counts within a named output argument."""

    node: str
    output: int = 0
    argument: str = ""

    @staticmethod
    def parse(text: str) -> Ref:
        """Reads `node`, `node:index` or `node:argument:index`."""
        match text.split(":"):
            case [node, index] if index.isdecimal():
                return Ref(node, int(index))
            case [node, argument, index] if index.isdecimal():
                return Ref(node, int(index), argument)
        return Ref(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.output}"


@immutable
class Unreadable:
    """An attribute for which headrace has no value, such as the dtype of a resource handle."""

    what: str


@immutable_by_identity
class NodeDef:
    """Attributes are numbers, strings, dtypes, arrays, shapes (None is unknown), or tuples of them.

    A file's names hold no colon, which leaves such names to the nodes that the importer adds:
    `a:1` stands for that output of `a`, and `a:word` helps `a` and gets a generated name.
    """

    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    controls: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    place: Hashable = None  # the key of its value in the file, for a constant or a variable

    def dependencies(self) -> Iterator[str]:
        yield from (ref.node for ref in self.inputs)
        yield from self.controls

    def rewired(self, inputs: Mapping[Ref, Ref], controls: Mapping[str, str]) -> NodeDef:
        """The node with those of its edges replaced that the tables list."""
        return replace(
            self,
            inputs=tuple(inputs.get(ref, ref) for ref in self.inputs),
            controls=tuple(controls.get(name, name) for name in self.controls),
        )


@immutable
class GradientSignature:
    """How a function serves as a node's gradient.

    It takes the node's inputs if `takes_inputs`, the gradient of each output, and its `captures`:
    for each of those, its name in the functions that hold it. Its results are the gradients of the
    inputs at `places`, or of them all.
    """

    takes_inputs: bool
    places: tuple[int, ...] | None = None
    captures: tuple[Mapping[str, Ref], ...] = ()


@immutable_by_identity
class Body:
    """The nodes of a graph, a function, a branch or a loop. Arguments are read like nodes."""

    nodes: tuple[NodeDef, ...]
    arguments: tuple[str, ...] = ()
    results: tuple[Ref, ...] = ()
    effects: tuple[str, ...] = ()  # nodes that run with a function, though no result needs them
    as_gradient: GradientSignature | None = None


def no_asset(name: str) -> bytes:
    raise UnsupportedError(f"it reads the file '{name}', which is no asset of a SavedModel.")


@immutable
class GraphDef:
    """`inputs` and `outputs` are the file's signature, where it has one.

    The effects of `initialiser` fill the graph's tables and variables, which it knows by name.
    """

    nodes: tuple[NodeDef, ...]
    functions: Mapping[str, Body]
    inputs: Mapping[str, Ref] = field(default_factory=dict)
    outputs: Mapping[str, Ref] = field(default_factory=dict)
    initialiser: Body = field(default_factory=lambda: Body(()))
    read_asset: Callable[[str], bytes] = no_asset

    def all_nodes(self) -> Iterator[NodeDef]:
        yield from self.nodes
        for function in self.functions.values():
            yield from function.nodes
