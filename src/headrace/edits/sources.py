"""Turns one kind of source into another: placeholders, constants and variables."""

from __future__ import annotations

from numpy.typing import ArrayLike

from headrace.analysis.liveness import Item, Liveness
from headrace.edits.pruning import keep_only
from headrace.edits.selecting import Selection, selected
from headrace.edits.transaction import editing
from headrace.edits.weights import weights_and_fixtures
from headrace.errors import GraphError, ShapeError
from headrace.functional.builder import Builder, Key, held
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import INEXACT, Array, kind_of
from headrace.ir.op import Op
from headrace.ir.traversal import dependencies
from headrace.ir.types import TensorType
from headrace.ops.foreign import declared_type
from headrace.ops.shape.views import Default
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Update, Variable, storage_of


def freeze(graph: Builder, which: Selection = None) -> dict[str, Tensor]:
    """Turns variables into constants that hold their current values.

    Assignments to these variables are removed. It is an error if an output or a loss needs one.

    Args:
        graph: The graph to change, in place.
        which: Tensors, names, glob patterns or scopes. By default all variables are frozen.

    Returns:
        The tensors that were frozen, by name.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> y = hr.layers.dense(g.placeholder("x", "float32", [None, 4]), 2, name="head")
        >>> list(hr.edit.freeze(g, "*/bias")), list(g.variables)
        (['head/bias'], ['head/kernel'])
    """
    chosen = selected(graph, which, list(graph.variables.values()), "variable")
    variables = [x for x in chosen if isinstance(x.producer.op, Variable)]
    with editing(graph):
        _remove_assignments(graph, {storage_of(x): x for x in variables})
        for x in variables:
            x.producer.op = Constant(x.value)
    return {x.name: x for x in variables}


def _remove_assignments(graph: Builder, variables: dict[VariableStorage, Tensor]) -> None:
    needed = Liveness([*graph.outputs.values(), *graph.ir.losses.values()])
    doomed: set[Node] = set()
    for node in graph.ir.nodes:
        if isinstance(node.op, Update) and node.op.storage in variables:
            if node in needed:
                raise GraphError(
                    f"Cannot freeze '{variables[node.op.storage].name}': node {node.label} "
                    f"assigns to it, for '{needed.root_of(node).name}'. Leave that out of "
                    "g.outputs, or freeze only other variables."
                )
            doomed.add(node)
    remove_with_dependents(graph, doomed)


def remove_with_dependents(graph: Builder, doomed: set[Node]) -> None:
    """Within an edit. What the outputs or the losses need stays."""
    if doomed:
        results, doomed = [*graph.outputs.values(), *graph.ir.losses.values()], set(doomed)
        for node in graph.ir.nodes:
            if not doomed.isdisjoint(dependencies(node)):
                doomed.add(node)
        others: list[Item] = [
            item
            for node in graph.ir.nodes
            if doomed.isdisjoint([node, *(block.owner for block in node.block.outward())])
            for item in list[Item]((node, *node.outputs))
        ]
        keep_only(graph, [*results, *others])


def unfreeze(graph: Builder, which: Selection = None) -> dict[str, Tensor]:
    """Makes weights trainable, whether they are constants or the variables of frozen layers.

    Weights are kernels, embedding tables, biases and normalisation scales. They do not include
    shapes, scalars, moving statistics, anchors, fixed filter banks or the numbers in a layer's
    configuration.

    Args:
        graph: The graph to change, in place.
        which: Tensors, names, glob patterns or scopes. A pattern or a scope selects only weights,
            while a tensor or an exact name can be any constant. The default is all weights.

    Returns:
        The tensors that became trainable, by name.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> [weight.shape for weight in hr.edit.unfreeze(g, "*dense*").values()]
        [(512, 10), (10,)]
    """
    variables = list(graph.variables.values())
    locked = {x for x in variables if storage_of(x).settings.get("role") == "frozen"}
    weights, fixtures = weights_and_fixtures(graph)
    weights = [x for x in weights if x not in graph.ir.metadata.literals]
    candidates = dict.fromkeys([*weights, *(x for x in variables if x not in fixtures)])
    chosen = selected(graph, which, list(candidates), "weight")
    changed = [x for x in chosen if x in locked or isinstance(x.producer.op, Constant)]
    with editing(graph):
        for x in changed:
            if x in locked:
                storage = storage_of(x)
                storage.settings = {
                    key: item for key, item in storage.settings.items() if key != "role"
                }
                storage.trainable = True
            else:
                _become(graph, x.producer, _variable(x.value))
    return {x.name: x for x in changed}


def set_constant(constant: Tensor, value: Array) -> None:
    """What `g.set_value` does for a constant."""
    with editing(constant.graph, keeps_types=TensorType.of(value) == constant.type):
        constant.producer.op = Constant(value)


def set_default(graph: Builder, placeholder: Key, value: ArrayLike) -> None:
    """Gives a placeholder a default value, for the runs that do not feed it.

    Args:
        graph: The graph to change, in place.
        placeholder: The placeholder, or its name. It is removed from the graph's inputs, but you
            can still feed it.
        value: The default value.

    Example:
        >>> g = hr.Graph()
        >>> x, scale = g.placeholder("x", "float32", [2]), g.placeholder("scale", "float32", [])
        >>> y = x * scale
        >>> hr.edit.set_default(g, scale, 10)
        >>> g.run({x: [1, 2]}, y)
        array([10., 20.], dtype=float32)
    """
    x, array = _with_value(graph, placeholder, value)
    with editing(graph):
        default = graph.ir.source(Constant(array), graph.ir.names.generated(f"{x.name}/default"))
        x.producer.op = Default(declared_type(x.dtype, x.shape).dims)
        x.producer.connect((default,))
        _drop_input(graph, x)


def make_constant(graph: Builder, placeholder: Key, value: ArrayLike) -> None:
    """Turns a placeholder into a constant, and removes it from the graph's inputs.

    Args:
        graph: The graph to change, in place.
        placeholder: The placeholder, or its name.
        value: The constant's value.

    Example:
        >>> g = hr.Graph()
        >>> x, scale = g.placeholder("x", "float32", [2]), g.placeholder("scale", "float32", [])
        >>> y = x * scale
        >>> hr.edit.make_constant(g, scale, 10)
        >>> list(g.inputs)
        ['x']
    """
    x, array = _with_value(graph, placeholder, value)
    with editing(graph):
        _become(graph, x.producer, Constant(array))
        _drop_input(graph, x)


def make_variable(graph: Builder, placeholder: Key, value: ArrayLike) -> None:
    """Turns a placeholder into a variable, so that you can train an input like a weight.

    Args:
        graph: The graph to change, in place.
        placeholder: The placeholder, or its name. It is removed from the graph's inputs.
        value: The variable's initial value.

    Example:
        >>> g = hr.Graph()
        >>> x, scale = g.placeholder("x", "float32", [2]), g.placeholder("scale", "float32", [])
        >>> y = x * scale
        >>> hr.edit.make_variable(g, scale, 1)
        >>> list(g.variables)
        ['scale']
    """
    x, array = _with_value(graph, placeholder, value)
    with editing(graph):
        _become(graph, x.producer, _variable(array))
        _drop_input(graph, x)


def _variable(value: Array) -> Variable:
    return Variable(VariableStorage(value, trainable=kind_of(value.dtype) in INEXACT))


def _with_value(graph: Builder, placeholder: Key, value: ArrayLike) -> tuple[Tensor, Array]:
    x = graph.ir.find(placeholder, graph.ir.inputs)
    if not isinstance(x.producer.op, Placeholder | Default):
        raise GraphError(
            f"'{x.name}' is not a placeholder. Use g.set_value for a constant or a variable, "
            "and hr.edit.replace for a computed tensor."
        )
    array = held(value, x.dtype, x.name)
    if x.type.items or not x.type.may_equal(TensorType.of(array)):
        raise ShapeError(f"'{x.name}' is {x.type}, but the value is {TensorType.of(array)}.")
    return x, array


def _become(graph: Builder, node: Node, source: Op) -> None:
    """A source lies outside all bodies and waits for nothing, so its readers wait in its place."""
    for reader in node.outputs[0].readers:
        reader.control_inputs = tuple(dict.fromkeys(reader.control_inputs + node.control_inputs))
    effects = (
        node.control_inputs if effect is node else (effect,) for effect in node.block.effects
    )
    node.block.effects = tuple(x for group in effects for x in group if x.block is node.block)
    node.op, node.block, node.control_inputs = source, graph.ir.root, ()
    node.connect(())


def _drop_input(graph: Builder, x: Tensor) -> None:
    """Its key stays as an alias, so that it can still be fed by that."""
    for key in [key for key, listed in (graph.ir.inputs or {}).items() if listed is x]:
        del (graph.ir.inputs or {})[key]
        if key != x.name:
            graph.ir.names.aliases[key] = x
