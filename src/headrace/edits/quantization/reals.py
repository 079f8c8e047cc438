"""The float twins of a quantised graph's integers.

A twin is built on demand, from the scale with which a reader takes the integers. It is traced back
through sums, movement and products, as far as a weight or the rounding of the layer before.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.edits.quantization.ranges import held_in_range
from headrace.edits.quantization.scaling import Scale, floats
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder
from headrace.functional.quantization import dequantize
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, INTEGERS, Array, kind_of
from headrace.ir.metadata import Quantization
from headrace.ir.types import TensorType
from headrace.ops.conv.convolution import DepthwiseConv
from headrace.ops.conv.pooling import Pool
from headrace.ops.elementwise import functions
from headrace.ops.elementwise.family import Cast
from headrace.ops.indexing.gather import Gather
from headrace.ops.linalg.matmul import Contraction
from headrace.ops.operands import apply, apply_many
from headrace.ops.quantization import Quantize, Rounding
from headrace.ops.reduce.reduction import Reduce
from headrace.ops.reduce.softmax import Softmax
from headrace.ops.shape.family import Move
from headrace.ops.shape.split import Split, Unstack
from headrace.ops.shape.transpose import SwapLast, Transpose
from headrace.ops.shape.views import View, behind_views
from headrace.ops.sources import Placeholder
from headrace.ops.state.variables import Variable

_SUMS = (functions.ADD, functions.SUBTRACT)


class Reals:
    """Builds twins at the graph's insertion point. `twins` has the first of each tensor.

    If it `keeps_levels`, the twin of a weight in bytes is computed from those, and is no constant.
    """

    def __init__(
        self, graph: Builder, *, keeps_levels: bool = False, keeps_ranges: bool = True
    ) -> None:
        self.graph, self.keeps_levels, self._keeps_ranges = graph, keeps_levels, keeps_ranges
        self.twins: dict[Tensor, Tensor] = {}
        self.meanings: dict[Tensor, Quantization[Tensor]] = dict(graph.ir.metadata.quantization)
        self._rounded: set[Tensor] = set()
        self._weights: dict[Tensor, list[tuple[Array, Tensor]]] = {}
        self._zeros: dict[Tensor, Array] = {}  # the first scale of each
        self._made: dict[tuple[Tensor, Tensor | None], list[tuple[Scale, Tensor]]] = {}

    def meaning(self, x: Tensor) -> Quantization[Tensor] | None:
        """The scale and zero point of levels, where they or those they were moved from tell."""
        pending, moved = [x], False
        while pending:
            if found := self.meanings.get(x := pending.pop()):
                return found if not moved or Scale.of(found.scale).is_scalar else None
            pending += (x.producer.inputs[i] for i in reversed(_selected_from(x.producer)))
            moved = True
        return None

    def of_known(self, x: Tensor) -> Tensor | None:
        found = self.meaning(x)
        return None if found is None else self.of(x, Scale.of(found.scale), found.zero)

    def unrounded_levels(self, x: Tensor) -> Tensor | None:
        """For a reader that applies the scale in a way of its own."""
        found, real = self.meaning(x), self.of_known(x)
        return None if found is None or real is None else _rescaled(real, found, Scale(), None)

    def add_input(self, x: Tensor) -> None:
        ir = self.graph.ir
        self.twins[x] = ir.source(
            Placeholder(TensorType(FLOAT32, x.type.dims)), ir.names.generated(x.name)
        )
        self._rounded.add(x)

    def add_unrounded(self, node: Node) -> None:
        """Gives a twin to the result of a rounding: what it rounds, held within its range."""
        assert isinstance(node.op, Rounding)
        (x,), (source, *sum_scale, scale, zero) = node.outputs, node.inputs
        y = source if isinstance(node.op, Quantize) else self.of(source, Scale.of(*sum_scale))
        is_bounded = isinstance(y.producer.op, Softmax) or y.producer.op is functions.SIGMOID
        own = self.meanings.setdefault(x, Quantization(scale, zero))
        y = _rescaled(floats(y), Quantization(scale, zero), Scale.of(own.scale), own.zero)
        step, offset = constant_value(own.scale), constant_value(own.zero)
        if step is not None and offset is not None:
            ends = [(level - offset.astype(FLOAT32)) * step for level in node.op.limits(x.dtype)]
            # A clip would only hide the logits from a loss, and stop the gradient near 1.
            if not (is_bounded and np.all(ends[1] + 2 * step > 1)):
                low, high = np.minimum(*ends), np.maximum(*ends)
                y = held_in_range(y, low, high, keeps_calibrated=self._keeps_ranges)
        self.twins[x] = identity(y)
        self._rounded.add(x)

    def of(self, x: Tensor, scale: Scale, zero: Tensor | None = None) -> Tensor:
        """(x - zero) * scale, without the rounding that made x."""
        is_zero = zero is not None and behind_views(x) is behind_views(zero)
        if is_zero and x.ndim == 0 and scale.is_scalar:  # as what a convolution pads with
            return self.graph.constant(0, FLOAT32)
        if x in self._rounded:
            return _rescaled(self.twins[x], self.meanings[x], scale, zero)
        for known, twin in (made := self._made.setdefault((x, zero), [])):
            is_visible = twin.producer.block in self.graph.ir.block.outward()
            if is_visible and known.computed == scale.computed and scale.over(known).is_one:
                return twin
        if (traced := self._traced(x, scale, zero)) is None:
            levels = floats(x)
            twin = scale.times(levels if zero is None else levels - floats(zero))
        else:
            self.twins.setdefault(x, twin := traced)
        made.append((scale, twin))
        return twin

    def _traced(self, x: Tensor, scale: Scale, zero: Tensor | None) -> Tensor | None:
        node, op = x.producer, x.producer.op
        offset = np.zeros(()) if zero is None else constant_value(zero)
        if offset is not None and not scale.computed and (held := constant_value(x)) is not None:
            if self.keeps_levels and x.dtype.itemsize == 1 and held.ndim > 1:
                return dequantize(x, scale.known.astype(FLOAT32), offset.astype(x.dtype))
            twin = self._weight(
                x, np.subtract(held, offset, dtype=FLOAT32) * scale.known.astype("f")
            )
            if twin is not None and not held.any():
                self._note_zeros(behind_views(twin), scale)
            return twin
        if offset is not None and not offset.any():
            if isinstance(op, Contraction) and op.accumulate:
                return self._product(node, scale)
            widens = isinstance(op, Cast) and kind_of(node.inputs[0].dtype) in INTEGERS
            if widens and node.inputs[0].dtype.itemsize <= x.dtype.itemsize:
                return self.of(node.inputs[0], scale)
            if op in _SUMS or (isinstance(op, Reduce) and op.name == "sum" and scale.is_scalar):
                return apply(op, *(self.of(term, scale) for term in node.inputs))
        if zero is not None and zero.type.static_count != 1:
            return None
        if isinstance(op, Gather) and (table := self._table(node, scale, zero)) is not None:
            return table
        if (
            isinstance(op, Transpose)
            and scale.known.ndim
            and Scale(computed=scale.computed).is_scalar
        ):
            whole = scale.known.reshape(
                (1,) * (len(op.order) - scale.known.ndim) + scale.known.shape
            )
            scale = scale._replace(known=whole.transpose(np.argsort(op.order)))
        elif not scale.is_scalar:
            return None
        places = _selected_from(node)
        if not places or (scale.known <= 0).any():
            return None
        if any(isinstance(y.producer.op, Variable) for y in node.inputs):
            return None  # a read must keep its place among the assignments
        inputs = [self.of(y, scale, zero) if i in places else y for i, y in enumerate(node.inputs)]
        with self.graph.control_dependencies(node.control_inputs):
            return apply_many(op, *inputs)[x.index]

    def _note_zeros(self, twin: Tensor, scale: Scale) -> None:
        """Zeros that are read with several scales are no weight, since no other value could be.

        TFLite's converter gives them to layers without a bias, and stores them once.
        """
        first = self._zeros.setdefault(twin, own := scale.known.ravel())
        if not np.array_equal(first, own):
            self.graph.ir.metadata.literals[twin] = None

    def _product(self, node: Node, scale: Scale) -> Tensor:
        """The weights take what is left of the sums' scale once the input has its own."""
        a, b, a_zero, b_zero = node.inputs
        own = Scale.of(found.scale) if (found := self.meaning(a)) else Scale()
        left, scale = self.of(a, own, a_zero), scale.over(own)
        if constant_value(b) is None:
            own = Scale.of(found.scale) if (found := self.meaning(b)) else Scale()
            scale = scale.over(own)
        elif scale.known.size == (scale.known.shape or (1,))[-1]:
            by_channel: Array = scale.known.ravel()
            if isinstance(node.op, DepthwiseConv) and by_channel.size > 1:
                by_channel = by_channel.reshape(-1, (b.shape or (1,))[-1] or 1)
            own, scale = Scale(by_channel), Scale(computed=scale.computed)
        else:
            own = Scale()
        in_floats = replace(node.op, accumulate=None)  # type: ignore[type-var]
        return scale.times(apply(in_floats, left, self.of(b, own, b_zero)))

    def _table(self, gather: Node, scale: Scale, zero: Tensor | None) -> Tensor | None:
        """An embedding whose rows' scales are looked up beside them."""
        table, rows = gather.inputs
        if len(scale.computed) != 1 or scale.known.ndim:
            return None
        lookup = scale.computed[0].producer
        if lookup.op != gather.op or lookup.inputs[1] is not rows:
            return None
        scales = constant_value(lookup.inputs[0])
        if scales is None or scales.ndim != table.ndim:
            return None
        return apply(gather.op, self.of(table, Scale(scales * scale.known), zero), rows)

    def _weight(self, x: Tensor, values: Array) -> Tensor | None:
        """A constant in the layout that the file gave it, with the moves from there to x."""
        if values.shape != x.shape:
            return None
        moves = []
        while isinstance(op := x.producer.op, View | Transpose | SwapLast):
            moves.append(x.producer)
            x = x.producer.inputs[0]
            if isinstance(op, Transpose):
                values = values.transpose(np.argsort(op.order))
            elif isinstance(op, SwapLast):
                values = values.swapaxes(-1, -2)
            else:
                values = values.reshape([size or 0 for size in x.shape or ()])
        if is_reinterpretation(x.producer):
            x = x.producer.inputs[0]
        known = self._weights.setdefault(x, [])
        y = next((twin for held, twin in known if np.allclose(held, values, 1e-6, 0)), None)
        if y is None:
            y = self.graph.constant(values)
            known.append((y.value, y))
            self.twins.setdefault(x, y)
        for node in reversed(moves):
            y = apply(node.op, y, *node.inputs[1:])
            self.twins.setdefault(node.outputs[0], y)
        return y


def is_sum(x: Tensor) -> bool:
    """Whether x is an integer product's result, perhaps moved or with a bias."""
    while isinstance(op := x.producer.op, View | Transpose) or op in _SUMS:
        x = x.producer.inputs[0]
    return isinstance(op, Contraction) and op.accumulate is not None


def is_reinterpretation(node: Node) -> bool:
    """Whether it takes unsigned bytes as signed, as TFLite does with its first hybrid weights."""
    return isinstance(node.op, Cast) and node.inputs[0].dtype == "uint8" and node.op.dtype == "int8"


def _selected_from(node: Node) -> list[int]:
    """The inputs among whose elements a node only chooses, so that it commutes with a scale."""
    op = node.op
    if isinstance(op, Move):
        return [i for i in range(len(node.inputs)) if i not in op.positions()]
    if op in (functions.MAXIMUM, functions.MINIMUM):
        return [0, 1]
    is_extreme = isinstance(op, Pool | Reduce) and op.name in ("max_pool", "max", "min")
    return [0] if is_extreme or isinstance(op, Split | Unstack) else []


def _rescaled(y: Tensor, own: Quantization[Tensor], scale: Scale, zero: Tensor | None) -> Tensor:
    """The real numbers y, as they come out where their levels are read with another scale."""
    y = scale.over(Scale.of(own.scale)).times(y)
    if zero is not None and behind_views(zero) is behind_views(own.zero):
        return y
    shift = floats(own.zero) if zero is None else floats(own.zero) - floats(zero)
    known = constant_value(shift)
    return y + scale.times(shift) if known is None or known.any() else y
