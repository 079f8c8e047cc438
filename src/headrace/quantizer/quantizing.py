"""`hr.edit.quantize`: the int8 graph of a float one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from headrace.edits.quantization.inference import drop_unused, keep_inference
from headrace.edits.selecting import matches
from headrace.edits.transaction import editing
from headrace.errors import GraphError
from headrace.functional.builder import Builder, Key, listed
from headrace.functional.tensor import Node
from headrace.model import Graph
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.quantization import Dequantize
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Update, Variable
from headrace.quantizer.calibration import Calibration
from headrace.quantizer.layers import Layer, Layers
from headrace.quantizer.rewriting import Rewriter
from headrace.quantizer.sampling import sampled

ROWS = 256


def quantize(
    graph: Graph,
    data: Any = None,
    *,
    weights_only: int | None = None,
    keep_float: Key | Iterable[Key] = (),
    rows: int = ROWS,
    columns: Mapping[str, Key] | None = None,
) -> dict[str, float]:
    """Turns the convolutions, matrix products and embeddings of a float graph into int8 ones.

    Weights get a scale for each channel. The ranges of tensors are calibrated on `rows` rows of
    `data`, which is given as to `hr.predict`. Without data, each run finds them for itself. With
    `weights_only`, weights are stored in 8 or 4 bits and the arithmetic stays in floats.
    `keep_float` leaves layers as they are: by tensor, name, scope or glob pattern.

    It gives each layer's own relative error by its name, the largest first. The graph keeps its
    inputs and outputs, and is then for inference: batch norms are folded and dropout is gone.

        errors = hr.edit.quantize(g, {"image": images}, keep_float="conv1*")
        g.save("small.onnx")
    """
    if weights_only not in (None, 4, 8):
        raise GraphError(f"weights_only is 4 or 8, for the bits of a weight, not {weights_only!r}.")
    if isinstance(rows, bool) or not isinstance(rows, int) or rows < 1:
        raise GraphError(f"rows must be a positive integer, not {rows!r}.")
    try:
        with editing(graph):
            with editing(graph):
                graph.ir.inputs, graph.ir.outputs = dict(graph.inputs), dict(graph.outputs)
                keep_inference(graph)
                variables = _as_constants(graph)
            search = Layers(graph)
            layers = _without(graph, search.found(), listed(keep_float))
            # What lies in a loop or a branch cannot be fetched, so it is quantised dynamically.
            seen = [x for x in layers if not (x.is_table or x.block.parent or data is None)]
            calibration = Calibration(seen, [] if weights_only else search.in_bytes(seen))
            if seen:
                with _keeping_states(graph):
                    for values in sampled(graph, data, calibration.tensors, rows, columns):
                        calibration.add(values)
            rewriter = Rewriter(graph, calibration, weights_only)
            errors = {layer.name: rewriter.rewrite(layer) for layer in layers}
            rewriter.round_joins()
            drop_unused(graph)
            for node, op in variables.items():
                node.op = op
    except BaseException:
        for forget in graph.ir.on_edit:  # calibration made plans of the graph halfway
            forget()
        raise
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


def _assigned(graph: Builder) -> set[VariableStorage]:
    return {node.op.storage for node in graph.ir.nodes if isinstance(node.op, Update)}


@contextmanager
def _keeping_states(graph: Builder) -> Iterator[None]:
    """Puts back what the runs inside assign, such as the state of a recurrent layer."""
    states = {storage: storage.value for storage in _assigned(graph) if storage.unset is None}
    try:
        yield
    finally:
        for storage, value in states.items():
            storage.replace(value)


def _as_constants(graph: Builder) -> dict[Node, Variable]:
    """Freezes the variables that no run assigns to, and gives the ops to put back."""
    assigned, variables = _assigned(graph), {}
    for node in graph.ir.nodes:
        op = node.op
        if isinstance(op, Variable) and op.storage not in assigned and op.storage.unset is None:
            variables[node], node.op = op, Constant(node.outputs[0].value)
    return variables


def _without(graph: Builder, layers: list[Layer], kept: Iterable[Key]) -> list[Layer]:
    if not layers:
        is_quantised = any(isinstance(x.op, Dequantize | MatMulNBits) for x in graph.ir.nodes)
        raise GraphError(
            "The graph has no convolution, matrix product or embedding with float32 weights."
            + " It is quantised already: hr.edit.dequantize gives its float graph." * is_quantised
        )
    spared = set()
    for key in kept:
        exact = graph.ir.lookup(key) if isinstance(key, str) else graph[key]
        found = {
            layer
            for layer in layers
            for x in (*layer.steps, layer.end, *layer.sources)
            if x is exact or (isinstance(key, str) and matches(x.name, key))
        }
        if not found:
            raise GraphError(
                f"No layer to quantise has the name, the scope or the pattern "
                f"'{getattr(key, 'name', key)}'. The first is '{layers[0].name}'."
            )
        spared |= found
    return [layer for layer in layers if layer not in spared]
