"""`hr.edit.quantize`: the int8 graph of a float one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from headrace.edits.quantization.inference import drop_unused, keep_inference
from headrace.edits.selecting import matches
from headrace.edits.transaction import editing
from headrace.errors import GraphError
from headrace.functional.builder import Builder, Key, listed
from headrace.functional.tensor import Node, Tensor
from headrace.model import Graph
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.quantization import Dequantize
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Update, Variable
from headrace.quantizer.calibration import Calibration, smoothings
from headrace.quantizer.layers import Layer, Layers
from headrace.quantizer.rewriting import Rewriter

ROWS = 256
_ROWS_FOR_PEAKS = 16  # the first ones, which show the channels that hold outliers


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

    The edit changes the graph in place and keeps its inputs and outputs. The result is for
    inference only: batch norms are folded into the weights, and dropout is removed.

    Args:
        graph: The float graph.
        data: Typical inputs, in any form that `hr.predict` takes. They calibrate the range of
            each layer's input. Without data, each run computes the ranges itself.
        weights_only: 8 or 4, to store the weights in that many bits and compute in floats.
        keep_float: The layers to leave in floats, each as a tensor, name, scope or glob pattern.
        rows: The number of rows of `data` to calibrate on.
        columns: The tensor that each column feeds, where their names differ.

    Returns:
        The relative error of each layer by its name, the largest first.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> errors = hr.edit.quantize(g, weights_only=8)
        >>> max(errors.values()) < 0.02
        True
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
            stored = [] if weights_only else search.in_bytes(seen)
            calibration = _calibrated(graph, seen, stored, data, rows, columns)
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


def _calibrated(
    graph: Graph,
    layers: list[Layer],
    stored: list[Tensor],
    data: Any,
    rows: int,
    columns: Mapping[str, Key] | None,
) -> Calibration:
    """Reads the data once. Its first rows run twice, since ranges are those after smoothing."""
    from headrace.quantizer.sampling import sample_feeds  # late, as no other edit reads data

    if not layers:
        return Calibration([], [], {})
    inputs, first = [x.input for x in layers], []
    with closing(sample_feeds(graph, data, [*inputs, *stored], rows, columns)) as batches:
        for batch in batches:
            first.append(batch)
            if sum(count for _, count in first) >= _ROWS_FOR_PEAKS:
                break
        with _keeping_states(graph):
            smoothing = smoothings(layers, stored, (graph.run(x, inputs) for x, _ in first))
        calibration = Calibration(layers, stored, smoothing)
        with _keeping_states(graph):
            for feeds, _ in itertools.chain(first, batches):
                calibration.add(graph.run(feeds, calibration.tensors))
    return calibration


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
