"""Removes what is not needed: in place, or from a copy that is cut at given tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

from headrace.analysis.liveness import Item, Liveness
from headrace.edits.copying import G, copy
from headrace.edits.rewiring import node_of, redirect, redirect_results
from headrace.edits.transaction import baked_in, editing
from headrace.errors import GraphError
from headrace.functional.builder import Builder, Key, listed
from headrace.functional.tensor import Node, Tensor
from headrace.ir import nodes, sizes
from headrace.ir.names import quoted
from headrace.ir.types import TensorType
from headrace.ops.control.flow import Cond, Loop
from headrace.ops.shape.views import Default, IfFed
from headrace.ops.sources import Placeholder

Keys = Mapping[str, Key] | Key | Iterable[Key]


def prune(graph: Builder, *, keep: Node | Key | Iterable[Node | Key] = ()) -> None:
    """Removes everything that the outputs, the losses and `keep` do not need.

    That includes unused results of a branch, and unused parts of a loop's state. Inputs that you
    set, or that the file declared, are kept.

    Args:
        graph: The graph to change, in place.
        keep: Further nodes, tensors or names to keep, with everything that they need.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [2])
        >>> g.outputs, unused = {"y": x + 1}, hr.exp(x, name="unused")
        >>> hr.edit.prune(g)
        >>> "unused" in g
        False
    """
    roots: list[Item] = [*graph.outputs.values(), *graph.ir.losses.values()]
    roots += (graph.ir.inputs or {}).values()
    for key in listed(keep):
        if isinstance(key, nodes.Node) or (isinstance(key, str) and key in graph.ir.names.nodes):
            node = node_of(graph, key)
            roots += [node, *node.outputs]
        else:
            roots.append(graph[key])
    with editing(graph, keeps_types=True):
        keep_only(graph, roots)


def for_serving(graph: G) -> G:
    """The graph, or a part of it, with placeholders as its inputs.

    A runtime asks for every input, so the labels go, which only a loss reads.
    """
    if not all(isinstance(x.producer.op, Placeholder | Default) for x in graph.inputs.values()):
        return extract(graph, list(graph.inputs), list(graph.outputs))
    if not graph.losses or (graph.ir.inputs is not None and not graph.ir.metadata.header):
        return graph
    needed, part = Liveness(graph.outputs.values()), copy(graph)
    part.inputs = {name: part.inputs[name] for name, x in graph.inputs.items() if x in needed}
    return part


def extract(graph: G, inputs: Keys | None = None, outputs: Keys | None = None) -> G:
    """Returns the part of a graph that computes `outputs` from `inputs`, as a new graph.

    Tensors keep their names. In the new graph's `inputs` and `outputs`, they have the keys by which
    you gave them.

    Args:
        graph: The graph to extract from. It is not changed.
        inputs: The tensors that become placeholders: a tensor or a name, a list of them, or a dict
            that names them. It is an error if the outputs need other inputs too. The default is the
            graph's inputs that the outputs need.
        outputs: The tensors to compute, in the same forms. The default is the graph's outputs.

    Returns:
        The new graph.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> part = hr.edit.extract(g, outputs={"logits": "sequential/dense/BiasAdd"})
        >>> part.outputs["logits"].shape
        (None, 10)
    """
    given = _by_key(graph, {} if inputs is None else inputs, graph.ir.inputs)
    wanted = _by_key(graph, graph.outputs if outputs is None else outputs, graph.ir.outputs)
    part = copy(graph)
    values = part.ir.names.values
    part.ir.outputs = {key: values[x.name] for key, x in wanted.items()}
    starts = {key: values[x.name] for key, x in given.items()}
    cuts = dict.fromkeys(x for x in starts.values() if not isinstance(x.producer.op, Placeholder))
    with editing(part, keeps_types=not cuts):
        for node in (reader for x in cuts for reader in x.readers if isinstance(reader.op, IfFed)):
            x, if_fed, _ = node.inputs
            if x in cuts:
                node.connect((x, if_fed, if_fed))
        live = Liveness(part.ir.outputs.values(), cuts, every_input=True)
        _require_cuttable(live, starts.values(), complete=inputs is not None)
        placeholders = {x: _placeholder_for(part, x) for x in cuts}
        # Without its inputs, what stood before a cut is no longer waited for.
        for node in live.nodes:
            node.control_inputs = tuple(other for other in node.control_inputs if other in live)
        redirect(part.ir.nodes, placeholders)
        redirect_results(part, placeholders)
        part.ir.metadata = part.ir.metadata.remapped(lambda x: placeholders.get(x, x))
        aliases = part.ir.names.aliases
        part.ir.names.aliases = {name: placeholders.get(x, x) for name, x in aliases.items()}
        if inputs is not None:
            part.ir.inputs = {key: placeholders.get(x, x) for key, x in starts.items()}
        kept = [placeholders.get(x, x) for x in starts.values()]
        keep_only(part, [*part.ir.outputs.values(), *kept])
        for x, placeholder in placeholders.items():
            _take_name(part, x, placeholder)
    return part


def _by_key(graph: Builder, keys: Keys, first: dict[str, Tensor] | None) -> dict[str, Tensor]:
    if isinstance(keys, Mapping):
        found = {name: graph.ir.find(key, first) for name, key in keys.items()}
    else:
        pairs = ((key, graph.ir.find(key, first)) for key in listed(keys))
        found = {key if isinstance(key, str) else x.name: x for key, x in pairs}
    for x in found.values():
        if (loop := x.producer.block.loop) and loop.owner:
            raise GraphError(
                f"Cannot cut at '{x.name}': it lies inside the loop '{loop.owner.name}'. "
                "Use the loop's inputs or outputs."
            )
    return found


def _require_cuttable(live: Liveness, starts: Iterable[Tensor], *, complete: bool) -> None:
    given = set(starts)
    for node in live.nodes:
        for x in given.intersection(node.baked):
            raise baked_in(x, node)
    needed = (node.outputs[0] for node in live.nodes if isinstance(node.op, Placeholder))
    if complete and (missing := [x for x in needed if x not in given]):
        raise GraphError(
            f"'{live.root_of(missing[0].producer).name}' needs more than the given inputs. "
            f"Give {quoted(x.name for x in missing)} too, or cut where all ways from there meet."
        )


def _placeholder_for(graph: Builder, x: Tensor) -> Tensor:
    """Only named sizes stay: others follow from tensors that the part no longer has."""
    if x.type.items:
        items = dataclasses.replace(x.type.items, length=None, element=None, blank=False)
        return graph.ir.source(Placeholder(TensorType(x.dtype, None, items=items)), None)
    named = graph.ir.named_sizes.values()
    dims = x.type.dims and [
        size if isinstance(size, int) or size in named else sizes.unknown() for size in x.type.dims
    ]
    return graph.ir.source(Placeholder(x.type.with_dims(dims)), None)


def _take_name(graph: Builder, old: Tensor, placeholder: Tensor) -> None:
    names, node, name = graph.ir.names, placeholder.producer, old.name
    if names.values.get(name) is old:  # its node stays for the sake of another result
        names.rename_value(old, names.generated(f"{name}/unused"))
    if name in names.nodes:
        names.rename_node(names.nodes[name], names.generated(f"{name}/unused"))
    names.leave(node)
    node.name = placeholder.name = name
    names.enter(node)


def keep_only(graph: Builder, roots: Iterable[Item]) -> None:
    """Removes the nodes that the roots do not need, and all that refers to them."""
    live = _with_masks(graph, list(roots))
    for node in graph.ir.nodes:
        if node not in live:
            remove(graph, node)
        elif node.bodies:
            _narrow(graph, node, live)
    graph.ir.nodes[:] = live.nodes

    def is_present(x: Tensor) -> bool:
        return graph.ir.names.values.get(x.name) is x

    def present(table: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: x for name, x in table.items() if is_present(x)}

    for node in graph.ir.nodes:
        node.baked = tuple(filter(is_present, node.baked))
    graph.ir.inputs = graph.ir.inputs and present(graph.ir.inputs)
    graph.ir.losses, graph.ir.names.aliases = (
        present(graph.ir.losses),
        present(graph.ir.names.aliases),
    )
    graph.ir.metadata = graph.ir.metadata.remapped(lambda x: x if is_present(x) else None)
    if graph.ir.training is not None and not is_present(graph.ir.training):
        graph.ir.training = None


def _with_masks(graph: Builder, roots: list[Item]) -> Liveness:
    """What the roots need, and its Keras masks, without which a later layer would read padding.

    The first value of a state stays likewise.
    """
    live = Liveness(roots, every_input=True)
    pairs = [*graph.ir.metadata.masks.items(), *graph.ir.metadata.first_states.items()]
    pairs += ((loss.output, loss.mask) for loss in graph.ir.metadata.setup.losses)
    masks = [mask for x, mask in pairs if x in live and mask is not None and mask not in live]
    if not masks:
        return live
    unfed = {x for x in graph.ir.sources(Placeholder).values() if x not in live}
    for node in graph.ir.nodes:
        if not unfed.isdisjoint(node.inputs):
            unfed.update(node.outputs)
    return Liveness([*roots, *(x for x in masks if x not in unfed)], every_input=True)


def remove(graph: Builder, node: Node) -> None:
    """Leaves it to the caller to take the node out of the graph's list, in one pass for all."""
    graph.ir.names.leave(node)
    node.connect(())
    node.removed = True


def _narrow(graph: Builder, node: Node, live: Liveness) -> None:
    """Drops the results of a branch, or the state of a loop, that nothing needs."""
    assert isinstance(node.op, Cond | Loop)
    is_loop = isinstance(node.op, Loop)
    places = node.bodies[0].parameters if is_loop else node.outputs
    kept = [index for index, x in enumerate(places) if x in live]
    if len(kept) == len(places):
        return
    for index in set(range(len(places))).difference(kept):
        dropped = node.outputs[index]
        del graph.ir.names.values[dropped.name]
        dropped.producer = nodes.Node(node.op, dropped.name, node.block, node.position)
        dropped.producer.removed = True
    for body in node.bodies:
        test, results = body.results[:is_loop], body.results[is_loop:]
        body.results = (*test, *(results[index] for index in kept))
        if is_loop:
            body.parameters = tuple(places[index] for index in kept)
            node.connect(tuple(node.inputs[index] for index in kept))
    node.op = dataclasses.replace(node.op, results=tuple(node.op.results[index] for index in kept))
    node.outputs = tuple(node.outputs[index] for index in kept)
    for index, x in enumerate(node.outputs):
        x.index = index
