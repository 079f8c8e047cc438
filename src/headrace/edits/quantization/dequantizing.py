"""`hr.edit.dequantize`: the float graph of a quantised one."""

from __future__ import annotations

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.edits.quantization.inference import drop_unused
from headrace.edits.quantization.reals import Reals, is_sum
from headrace.edits.quantization.scaling import Scale
from headrace.edits.rewiring import redefine, redirect, redirect_results
from headrace.edits.transaction import editing
from headrace.functional.builder import Builder
from headrace.functional.nn.nbits import dequantize_nbits
from headrace.functional.quantization import quantize
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, kind_of
from headrace.ops.elementwise.family import Cast
from headrace.ops.elementwise.functions import MULTIPLY
from headrace.ops.indexing.gather import Gather
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.quantization import Dequantize, Rounding
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.shape.views import behind_views
from headrace.ops.sources import Constant, Placeholder


def dequantize(graph: Builder, *, keep_ranges: bool = True) -> None:
    """Turns a quantised graph into floats, so that it has gradients and can be trained.

    Weights become float constants, which `hr.edit.unfreeze` makes trainable. Quantised tensors,
    including inputs and outputs, keep their names and hold the real numbers that they stood for.

    Args:
        graph: The quantised graph, which is changed in place.
        keep_ranges: Whether each tensor is still clipped to its calibrated range, as it will be
            if the weights are saved into the quantised file again. Pass False to train towards
            values outside those ranges. A clip that may be a ReLU or a ReLU6 always stays.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> errors = hr.edit.quantize(g)
        >>> hr.edit.dequantize(g)
        >>> {str(weight.dtype) for weight in hr.edit.unfreeze(g).values()}
        {'float32'}
    """
    _rewrite(Reals(graph, keeps_ranges=keep_ranges))


def dequantize_activations(graph: Builder) -> None:
    """The same, but the weights stay in their small form, and are widened where they are used."""
    _rewrite(Reals(graph, keeps_levels=True))


def _rewrite(reals: Reals) -> None:
    with editing(graph := reals.graph):
        graph.ir.inputs, graph.ir.outputs = dict(graph.inputs), dict(graph.outputs)
        nodes = list(graph.ir.nodes)
        # Packed weights go first, while their 16-bit scales are still the file's own constants.
        for node in sorted(nodes, key=lambda node: not isinstance(node.op, MatMulNBits)):
            with graph.ir.inside(node.block):
                _convert(reals, node)
        outputs = {x: y for x in graph.outputs.values() if (y := reals.of_known(x)) is not None}
        redirect_results(graph, outputs)
        graph.ir.inputs = {key: reals.twins.get(x, x) for key, x in graph.ir.inputs.items()}
        redirect((node for node in nodes if isinstance(node.op, ShapeOf)), reals.twins)
        _take_over(graph, reals.twins)


def _convert(reals: Reals, node: Node) -> None:
    """Gives floats to the node's readers, if it makes levels or reads them as real numbers."""
    ir, op = reals.graph.ir, node.op
    if isinstance(op, Placeholder) and node.outputs[0] in ir.metadata.quantization:
        reals.add_input(node.outputs[0])
    elif isinstance(op, Rounding):
        reals.add_unrounded(node)
    else:
        if (real := _as_real(reals, node)) is not None:
            (y,) = node.outputs
            redefine(y, real if real.dtype == y.dtype else real.astype(y.dtype))
        return
    # What has no float form, such as a variable of bytes, goes on reading levels.
    (x,) = node.outputs
    scale, zero = reals.meanings[x]
    bits = op.bits if isinstance(op, Rounding) else None
    redefine(x, quantize(reals.twins[x].astype(scale.dtype), scale, zero, bits))


def _as_real(reals: Reals, node: Node) -> Tensor | None:
    if isinstance(node.op, Dequantize):
        levels, scale, zero = node.inputs
        return reals.of(levels, Scale.of(scale), zero)
    if isinstance(node.op, MatMulNBits) and not reals.keeps_levels:
        return node.inputs[0] @ _matrix(reals, node)
    if node.op is MULTIPLY:  # as ONNX Runtime's dynamic quantiser scales a product
        for cast, scale in (node.inputs, node.inputs[::-1]):
            if _casts_sum(cast.producer):
                return reals.of(cast.producer.inputs[0], Scale.of(scale))
    if isinstance(node.op, Cast) and kind_of(node.op.dtype) == "f":
        (x,) = node.inputs
        if node.op.dtype == FLOAT32 and isinstance(x.producer.op, Constant) and x.ndim:
            is_widened = x.dtype.itemsize == 2 and not reals.keeps_levels  # weights in 16 bits
            return reals.of(x, Scale()) if is_widened else None
        is_scaled = all(reader.op is MULTIPLY for reader in node.outputs[0].readers)
        if (unrounded := reals.unrounded_levels(x)) is not None:
            return unrounded
        if is_sum(x) and not is_scaled:
            return reals.of(x, Scale())
    return None


def _matrix(reals: Reals, product: Node) -> Tensor:
    assert isinstance(product.op, MatMulNBits)
    x, *parts = product.inputs
    arrays = list(map(constant_value, parts))
    if any(array is None for array in arrays):
        return dequantize_nbits(product.op, x.dtype, *parts)
    matrix = reals.graph.constant(product.op.matrix(FLOAT32, *arrays), x.dtype)  # type: ignore[arg-type]
    reals.twins.setdefault(behind_views(parts[0]), matrix)
    return matrix if product.op.backward else matrix.mT


def _casts_sum(node: Node) -> bool:
    """Or rows of a table of bytes."""
    if not isinstance(node.op, Cast) or kind_of(node.op.dtype) != "f":
        return False
    (x,) = node.inputs
    is_row = isinstance(x.producer.op, Gather) and x.dtype in (np.int8, np.uint8)
    return is_sum(x) or (is_row and isinstance(x.producer.inputs[0].producer.op, Constant))


def _take_over(graph: Builder, twins: dict[Tensor, Tensor]) -> None:
    """Drops the integers that nothing needs, and gives their names to the floats."""
    ir = graph.ir
    ir.metadata.quantization.clear()
    ir.metadata = ir.metadata.remapped(lambda x: twins.get(x, x))
    ir.names.aliases = {name: twins.get(x, x) for name, x in ir.names.aliases.items()}
    names = {twin: x.name for x, twin in twins.items()}
    drop_unused(graph)
    ir.names.rename_values({x: name for x, name in names.items() if not x.producer.removed})
