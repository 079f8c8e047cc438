"""`hr.edit.expose_states`: a graph whose caller carries its state from run to run."""

from __future__ import annotations

from headrace.analysis.liveness import Liveness
from headrace.edits.rewiring import redefine, redirect
from headrace.edits.transaction import editing
from headrace.errors import GraphError
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ops.shape.views import Default
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Update, Variable


def expose_states(graph: Builder) -> None:
    """Turns the states of a streaming or recurrent model into inputs and outputs, as ONNX needs.

    Each state NAME becomes an input, which defaults to the state's current value, and the output
    NAME/next. Feed that output to the next run to continue, or omit it to start again.

    Args:
        graph: The graph to change, in place.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> x = g.placeholder("x", "float32", [1, None, 3])
        >>> g.outputs = {"y": hr.layers.gru(x, 4, stateful=True, name="gru")}
        >>> hr.edit.expose_states(g)
        >>> list(g.inputs), list(g.outputs)
        (['x', 'gru/state_0'], ['y', 'gru/state_0/next'])
    """
    ir = graph.ir
    states = {
        op.storage: x for x in ir.metadata.states if isinstance(op := x.producer.op, Variable)
    }
    if not states:
        raise GraphError("The graph has no stateful layer, and no variable that is a state.")
    with editing(graph):
        ir.inputs, ir.outputs = dict(graph.inputs), dict(graph.outputs)
        for storage, last in _threaded(graph, states).items():
            x = states[storage]
            first = ir.source(Constant(storage.read()), ir.names.generated(f"{x.name}/default"))
            x.producer.op = Default(x.type.dims)
            x.producer.connect((first,))
            ir.inputs[x.name], ir.outputs[f"{x.name}/next"] = x, last
            del ir.metadata.states[x]
            ir.metadata.first_states.pop(x, None)


def _threaded(
    graph: Builder, states: dict[VariableStorage, Tensor]
) -> dict[VariableStorage, Tensor]:
    """Gives each reader the value that was assigned last before it, and returns the final ones."""
    live, current = Liveness(graph.outputs.values()), dict(states)
    readings: dict[Tensor, VariableStorage] = {}
    for node in list(graph.ir.nodes):
        redirect([node], {x: current[storage] for x, storage in readings.items()})
        if isinstance(op := node.op, Variable) and op.storage in states:
            readings[node.outputs[0]] = op.storage
        elif isinstance(op, Update) and op.storage in states:
            _require_plain(node, op, states[op.storage])
            redefine(node.outputs[0], node.inputs[0])
            if node in live:
                current[op.storage] = node.outputs[0]
    return current


def _require_plain(node: Node, op: Update, state: Tensor) -> None:
    if node.block.parent or op.mode != "assign" or len(node.inputs) > 1:
        raise GraphError(
            f"Cannot expose the state '{state.name}', since node {node.label} does not replace "
            "all of it in every run."
        )
