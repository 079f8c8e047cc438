"""Calls: of one graph inside another, and of a function whose calls share their variables."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from headrace.edits.attributes import mapped
from headrace.edits.copying import copy_nodes
from headrace.edits.pruning import extract, remove
from headrace.edits.retyping import retype
from headrace.edits.rewiring import redirect
from headrace.errors import GraphError, ShapeError
from headrace.functional.builder import Builder, Key, listed
from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ops.operands import as_tensor
from headrace.ops.random import RandomBits
from headrace.ops.shape.views import EnsureShape, Identity
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Update, Variable, storage_of

P = ParamSpec("P")
R = TypeVar("R")


def call(
    graph: Builder,
    other: Builder,
    feeds: Mapping[Any, Any],
    fetches: Key | Iterable[Key] | None = None,
    *,
    name: str | None = None,
) -> Any:
    """Copies another graph into this one, and connects it to the given tensors.

    It works like `other.run(feeds, fetches)`, but takes and returns tensors of `graph`. Only the
    nodes that the fetches need are copied. Each call gets its own variables.

    Args:
        graph: The graph to build in.
        other: The graph to copy from. It is not changed.
        feeds: A dict that maps tensors of `other`, or their names, to tensors of `graph`.
        fetches: A tensor of `other` or its name, or a list of them. The default is its outputs.
        name: The scope of the copies, which are named `name/original`.

    Returns:
        A tensor for a single fetch, a list for a list of fetches, or a dict of the outputs.

    Example:
        >>> model, g = hr.load("examples/digits/digits.pb"), hr.Graph()
        >>> pixels = g.placeholder("pixels", "float32", [None, 8, 8, 1])
        >>> hr.edit.call(g, model, {"image": pixels / 255}, "scores", name="digits").shape
        (None, 10)
    """
    if not isinstance(feeds, Mapping):
        raise GraphError(f"Feeds are a dict of tensors, not {type(feeds).__name__}.")
    fed = {other.ir.find(key, other.ir.inputs).name: value for key, value in feeds.items()}
    keys = list(other.outputs) if fetches is None else listed(fetches)
    part = extract(
        other,
        [other.ir.names.values[inner] for inner in fed],
        {str(place): key for place, key in enumerate(keys)},
    )
    with _new_scope(graph, name or "call", exact=name is not None) as prefix:
        arguments = {x: _argument(graph, x, fed[inner]) for inner, x in part.inputs.items()}
        if part.ir.training is not None:
            arguments[part.ir.training] = graph.training
        start = len(graph.ir.nodes)
        copies = copy_nodes(part, graph, prefix)
        for x, argument in arguments.items():
            graph.ir.require_visible(argument.producer)
            node = copies[x].producer
            node.op = Identity() if x.shape is None else EnsureShape(x.shape)
            node.connect((argument,))
        _settle(graph, graph.ir.nodes[start:])
        graph.ir.metadata.include(part.ir.metadata.remapped(copies.get), prefix)
    results = [copies[x] for x in part.outputs.values()]
    if fetches is None:
        return dict(zip(keys, results, strict=True))
    return results[0] if isinstance(fetches, Key) else results


def _argument(graph: Builder, parameter: Tensor, value: Any) -> Tensor:
    x = graph[as_tensor(graph, value, parameter.dtype)]
    if bool(x.type.items) != bool(parameter.type.items) or not x.type.may_equal(parameter.type):
        raise ShapeError(
            f"'{parameter.name}' must be {parameter.type}, but is given '{x.name}', which is "
            f"{x.type}. Cast or reshape that, or free the batch size with hr.edit.free_batch."
        )
    return x


def _settle(graph: Builder, made: Sequence[Node]) -> None:
    """Makes copied nodes what they would be had they been built here."""
    own_size = functools.cache(lambda _: sizes.unknown())
    for node in made:
        node.op = mapped(node.op, lambda x: own_size(x) if isinstance(x, sizes.Size) else x)
        if isinstance(node.op, RandomBits):  # or two calls would draw the same numbers
            seeds = np.random.SeedSequence([node.op.stream, node.position])
            node.op = RandomBits(int(seeds.generate_state(1, np.uint64)[0]))
        if node.block is not graph.ir.block:
            continue
        if isinstance(node.op, Constant | Variable) and not node.control_inputs:
            node.block = graph.ir.root
        else:
            node.control_inputs += graph.ir.controls
    retype(made)


def define(graph: Builder, name: str, build: Callable[P, R]) -> Callable[P, R]:
    """Wraps a function that builds nodes, so that all its calls share one set of variables.

    The first call creates the variables. A later call reuses them wherever it creates a variable of
    the same name, or calls the same graph.

    Args:
        graph: The graph to build in.
        name: The scope of the first call. Later calls use `name_1`, `name_2` and so on.
        build: A function that builds nodes and returns tensors.

    Returns:
        A function with the same parameters as `build`.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> tower = hr.edit.define(g, "tower", lambda x: hr.layers.dense(x, 2, name="fc"))
        >>> left, right = (tower(g.placeholder(name, "float32", [None, 4])) for name in "ab")
        >>> list(g.variables)
        ['tower/fc/kernel', 'tower/fc/bias']
    """
    first: dict[str, Tensor] = {}

    @functools.wraps(build)
    def function(*arguments: P.args, **options: P.kwargs) -> R:
        with _new_scope(graph, name, exact=False) as prefix:
            start = len(graph.ir.nodes)
            with graph.ir.names.under(prefix):
                results = build(*arguments, **options)
            twins = dict(_twins(graph, graph.ir.nodes[start:], prefix, first))
        _merge(graph, start, twins)
        return cast(R, _with_tensors(results, twins))

    return function


def _twins(
    graph: Builder, made: Sequence[Node], prefix: str, first: dict[str, Tensor]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs the sources of a call with those of an earlier one, and records the new ones."""
    assigned = {node.op.storage for node in made if isinstance(node.op, Update)}
    for node in made:
        is_source = isinstance(node.op, Constant | Variable) and node.block is graph.ir.root
        if not is_source or node.control_inputs or not node.name.startswith(prefix):
            continue
        (x,), inner = node.outputs, node.name.removeprefix(prefix)
        earlier = first.get(inner)
        # A loop's body is taken back with its variables when it is built again.
        if earlier is None or graph.ir.names.values.get(earlier.name) is not earlier:
            first[inner] = x
        elif isinstance(node.op, Variable):
            if (x.dtype, x.shape) != (earlier.dtype, earlier.shape):
                raise ShapeError(
                    f"The variable '{earlier.name}' is {earlier.type}, but this call makes it "
                    f"{x.type}. Calls share their variables; define another function."
                )
            if isinstance(earlier.producer.op, Constant) and node.op.storage in assigned:
                raise GraphError(f"This call assigns to '{earlier.name}'. Unfreeze that first.")
            yield x, earlier
        elif node.op is earlier.producer.op:  # a weight of one frozen graph, called twice
            yield x, earlier


def _merge(graph: Builder, start: int, twins: Mapping[Tensor, Tensor]) -> None:
    variables = {x: y for x, y in twins.items() if isinstance(y.producer.op, Variable)}
    storages = {storage_of(x): storage_of(y) for x, y in variables.items()}
    producers = {x.producer: y.producer for x, y in twins.items()}
    for node in producers:
        remove(graph, node)
    made = graph.ir.nodes[start:] = [node for node in graph.ir.nodes[start:] if not node.removed]
    redirect(made, twins)
    graph.ir.metadata = graph.ir.metadata.remapped(
        lambda x: None if x in twins else x, lambda x: twins.get(x, x)
    )
    for node in made:
        node.op = mapped(
            node.op, lambda x: storages.get(x, x) if isinstance(x, VariableStorage) else x
        )
        node.control_inputs = tuple(producers.get(other, other) for other in node.control_inputs)
        node.baked = tuple(twins.get(x, x) for x in node.baked)


def _with_tensors(nested: Any, changes: Mapping[Tensor, Tensor]) -> Any:
    if type(nested) is dict:
        return {key: _with_tensors(item, changes) for key, item in nested.items()}
    if type(nested) in (list, tuple):
        return type(nested)(_with_tensors(item, changes) for item in nested)
    return changes.get(nested, nested) if isinstance(nested, Tensor) else nested


@contextmanager
def _new_scope(graph: Builder, name: str, *, exact: bool) -> Iterator[str]:
    """The prefix of a scope that holds no node yet. If the call fails, its nodes are taken back."""
    if not isinstance(name, str) or not name:
        raise GraphError(f"A name must be a string that is not empty, not {name!r}.")
    stem = graph.ir.names.prefix + name
    near = (other.removeprefix(stem) for other in graph.ir.names.nodes if other.startswith(stem))
    taken = {rest.partition("/")[0] for rest in near if "/" in rest}
    if exact and "" in taken:
        raise GraphError(f"The scope '{stem}' is taken. Give the call another name.")
    suffixes = itertools.chain([""], (f"_{count}" for count in itertools.count(1)))
    with graph.ir.all_or_nothing():
        yield f"{stem}{next(suffix for suffix in suffixes if suffix not in taken)}/"
