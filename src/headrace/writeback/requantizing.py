"""Turns the tuned weights of a dequantised graph into the integers and scales of its file.

Zero points and the ranges of activations stay. A weight's own scale grows where its values need
that, and the integer bias behind it follows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.edits.copying import copy
from headrace.edits.quantization.dequantizing import dequantize
from headrace.edits.quantization.reals import is_reinterpretation
from headrace.edits.transaction import editing
from headrace.formats.patching.values import Kept, kept_as
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, Array, kind_of, name_of
from headrace.ir.provenance import Places
from headrace.ir.traversal import reachable
from headrace.ops.elementwise.family import Cast
from headrace.ops.elementwise.functions import ADD, DIVIDE, MULTIPLY
from headrace.ops.indexing.gather import Gather
from headrace.ops.linalg.matmul import Contraction
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.quantization import Dequantize, Requantize
from headrace.ops.shape.bit_fields import UnpackBits, pack_bits
from headrace.ops.shape.family import Move
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.sources import Constant
from headrace.writeback.grids import Grid, grid_of
from headrace.writeback.pairing import Misfit, holds_value, is_same, paired


class Quantized:
    """A file's graph, with its float form. A twin is the float that has a stored weight's name."""

    def __init__(self, source: Builder, places: Places) -> None:
        self._source, self._floats = source, dequantized(source, {})
        named = self._floats.ir.names.values
        pairs = ((x, named[x.name]) for x in places if x.name in named)
        self.twins = {x: y for x, y in pairs if holds_value(y) and y.dtype != x.dtype}
        uses = Counter(key for own in places.values() for key, _ in own)
        self._unshared = {x for x, own in places.items() if all(uses[key] == 1 for key, _ in own)}
        self._stated: dict[Tensor, list[Tensor]] = {}  # by scale, whose the file says it is
        for x, (scale, _) in source.ir.metadata.quantization.items():
            for own in _constants_behind([scale]):
                self._stated.setdefault(own, []).append(x)
        self._unshared -= {x for node in source.ir.nodes for x in node.baked}
        self._unshared -= {x for x in places if x.name in named}  # the float form still reads them
        self._biases = {y: x for x, y in self.twins.items() if _is_bias(x)}  # by their twins
        self._storage: dict[Tensor, str] = {}

    def stored(
        self, reals: Mapping[Tensor, Array]
    ) -> tuple[dict[Tensor, Array], dict[Tensor, Kept]]:
        """From new real values of some weights: what the file is to hold, and what they keep."""
        values: dict[Tensor, Array] = {}
        steps: dict[Tensor, Array] = {}  # what a reader must make of `values`
        for x, real in reals.items():
            if kind_of(x.dtype) == "f":
                values[x] = kept_as(real, x.dtype).value
                steps[x] = values[x].astype(real.dtype)
            elif not np.isfinite(real).all():
                raise Misfit(f"'{x.name}' holds a NaN or an infinity, which has no level")
            elif not _is_bias(x):
                steps[x] = self._round_weight(x, real, values)
        steps |= self._round_biases(reals, values)
        self._require_meaning(values, steps)
        return values, {x: Kept(steps[x], self._storage.get(x, name_of(x.dtype))) for x in reals}

    def _round_weight(self, x: Tensor, real: Array, values: dict[Tensor, Array]) -> Array:
        ends = _readers_of_levels(x)
        packed = next((node for node in ends if isinstance(node.op, MatMulNBits)), None)
        grid, scale = _packed_grid(packed) if packed else self._grid(x, ends)
        padded = real
        if packed:
            shape = _blocks(packed)
            padded = np.pad(real, [(0, 0), (0, shape[1] * shape[2] - real.shape[1])]).reshape(shape)
        if scale is not None and self._is_own(scale, x, ends):
            values[scale] = grid.widened(padded, old := scale.value)
            growth = values[scale].astype(FLOAT64).ravel() / np.where(old == 0, 1, old).ravel()
            grid = grid._replace(steps=np.where(old.ravel() == 0, 1, grid.steps) * growth)
            values |= self._scales_of_biases(x, scale, np.where(old.ravel() == 0, 1, growth))
        if (bits := (grid.high - grid.low - 1).bit_length()) < 8 * x.dtype.itemsize:
            self._storage[x] = f"{bits} bits"
        levels = grid.levels(padded).astype(_levels_of(x).dtype)
        result = (levels - grid.zero) * grid.steps.astype(FLOAT32)[grid.groups]
        if packed and isinstance(op := packed.op, MatMulNBits):
            values[x] = pack_bits(levels, op.bits).reshape(x.value.shape)
            return np.asarray(result.reshape(len(real), -1)[:, : op.depth], real.dtype)
        values[x] = levels.view(x.dtype)
        return np.asarray(result, real.dtype)

    def _grid(self, x: Tensor, ends: list[Node]) -> tuple[Grid, Tensor | None]:
        """Formats lay out scales in many ways, so those near x are tried against its twin."""
        stated = self._source.ir.metadata.quantization.get(x, ())
        near = _constants_behind([*stated, *(y for node in ends for y in _parameters(node))])
        scales = [y for y in near if kind_of(y.dtype) == "f"]
        scales.sort(key=lambda y: not self._is_own(y, x, ends))
        levels = _levels_of(x)
        zeros = [y.value for y in near if y is not x and y.dtype == levels.dtype]
        for exact in (True, False):
            for scale in (*scales, None):
                value = np.ones(()) if scale is None else scale.value
                if grid := grid_of(levels, self.twins[x].value, value, zeros, exact=exact):
                    return grid, scale
        raise Misfit(f"the scales of '{x.name}' are laid out in a way that is not written")

    def _is_own(self, scale: Tensor, x: Tensor, ends: list[Node]) -> bool:
        """Whether it is stated for x alone, or scales nothing but what these nodes make of x."""
        moved = (y for node in ends if isinstance(node.op, Move) for y in node.outputs)
        rows = {y for y in self._stated.get(scale, ()) if _is_rows_of(y, x)}
        if any(y in self._source.ir.metadata.quantization and y not in rows for y in moved):
            return False  # the same levels go on as a tensor that has a scale too
        if scale in self._stated:
            return scale in self._unshared and set(self._stated[scale]) - rows == {x}
        pending = [scale]
        while pending and scale in self._unshared:
            for node in (y := pending.pop()).readers:
                if node in ends:
                    if isinstance(node.op, Requantize) and y in node.inputs[2:]:
                        return False
                elif y in _passed_on(node):
                    pending += node.outputs
                elif not isinstance(node.op, ShapeOf) and not self._is_bias_reader(node):
                    return False
        return scale in self._unshared

    def _is_bias_reader(self, node: Node) -> bool:
        sources = _constants_behind(node.inputs[:1]) if isinstance(node.op, Dequantize) else []
        return any(map(_is_bias, sources))

    def _scales_of_biases(self, x: Tensor, scale: Tensor, growth: Array) -> dict[Tensor, Array]:
        """A runtime takes a bias's stated scale to be the input's times the weight's."""
        moved = reachable([self.twins[x].producer], lambda node: _readers(node, Move))
        products = [node for step in moved for node in _readers(step, Contraction)]
        sums = reachable(products, lambda node: _readers(node, Move))
        terms = (
            y for step in sums for n in _readers(step, object) if n.op is ADD for y in n.inputs
        )
        found = {}
        for bias in (self._biases[y] for y in _constants_behind(terms) if y in self._biases):
            stated = self._source.ir.metadata.quantization.get(bias)
            own = (node.inputs[1] for node in bias.readers if isinstance(node.op, Dequantize))
            y, *others = _constants_behind([stated.scale] if stated else own) or [scale]
            if y is not scale and not others and y in self._unshared:
                old = y.value
                if growth.size in (1, old.size):
                    found[y] = (old.ravel() * growth).astype(y.dtype).reshape(old.shape)
        return found

    def _round_biases(
        self, reals: Mapping[Tensor, Array], values: dict[Tensor, Array]
    ) -> dict[Tensor, Array]:
        """Levels of 1 show the step of each under the new scales, which may move an untuned one."""
        biases = list(self._biases.values())
        if not biases:
            return {}
        ones = dequantized(self._source, values | {x: np.ones_like(x.value) for x in biases})
        results = {}
        for x in biases:
            real, step, whole = self.twins[x].value, ones[x.name].value, np.iinfo(x.dtype)
            if x in reals or not np.allclose(x.value * step, real, 1e-6, 0):
                grid = Grid(
                    step.astype(FLOAT64).ravel(),
                    np.arange(step.size).reshape(step.shape),
                    np.zeros(()),
                    max(whole.min, -(1 << 53)),
                    min(whole.max, 1 << 53),
                )
                values[x] = grid.levels(reals.get(x, real)).astype(x.dtype)
                results[x] = (values[x] * step).astype(real.dtype)
        return results

    def _require_meaning(
        self, values: Mapping[Tensor, Array], reals: Mapping[Tensor, Array]
    ) -> None:
        """The new integers and scales must stand for these numbers, and must change no others."""
        expected = {self.twins[x]: real for x, real in reals.items()}
        for x, partners in paired(self._floats, dequantized(self._source, values), ()).items():
            for y in partners:
                if x in expected:
                    fits = np.allclose(y.value, expected[x], 1e-5, 0, equal_nan=True)
                else:
                    fits = is_same(x.value, y.value) or np.allclose(y.value, x.value, 1e-6, 0)
                if not fits:
                    raise Misfit(
                        f"'{x.name}' shares its integers or its scale with another tensor. "
                        "Keep it frozen"
                    )


def dequantized(graph: Builder, values: Mapping[Tensor, Array]) -> Builder:
    """The float form of a copy, in which some constants first get other values."""
    floats = copy(graph)
    if values:
        with editing(floats):
            for x, value in values.items():
                floats.ir.names.values[x.name].producer.op = Constant(value)
    dequantize(floats)
    return floats


def _is_bias(x: Tensor) -> bool:
    """Only the integers that are added to a product's sums are so wide."""
    return x.dtype.kind == "i" and x.dtype.itemsize >= 4


def _levels_of(x: Tensor) -> Array:
    """As its readers take them, which may be with another sign than the file states."""
    cast = next(filter(is_reinterpretation, x.readers), None)
    return x.value if cast is None else x.value.view(cast.outputs[0].dtype)


def _is_rows_of(rows: Tensor, table: Tensor) -> bool:
    """Whether they are taken from the table only to be dequantised."""
    is_taken = isinstance(rows.producer.op, Gather) and rows.producer.inputs[0] is table
    is_result = rows in set(rows.graph.outputs.values()) or not rows.readers
    return is_taken and not is_result and all(isinstance(x.op, Dequantize) for x in rows.readers)


def _blocks(product: Node) -> tuple[int, ...]:
    assert isinstance(product.op, MatMulNBits)
    packed = product.inputs[1].type
    return *(n or 0 for n in (packed.shape or ())[:2]), product.op.block_size(packed)


def _packed_grid(product: Node) -> tuple[Grid, Tensor | None]:
    op = product.op
    assert isinstance(op, MatMulNBits)
    scales, *zeros = (np.asarray(constant_value(x)) for x in product.inputs[2:])
    zero = zeros[0] if zeros else np.full(scales.shape, 1 << op.bits - 1, FLOAT32)
    if zero.dtype == np.uint8:
        zero = UnpackBits(op.bits).evaluate(zero)[:, : scales.shape[1]]
    groups = np.arange(scales.size).reshape(*scales.shape, 1)
    steps, top = scales.astype(FLOAT64).ravel(), (1 << op.bits) - 1
    sources = [x for x in _constants_behind(product.inputs[2:3]) if x.value.size == scales.size]
    return Grid(steps, groups, zero.astype(FLOAT32)[..., None], 0, top), next(iter(sources), None)


def _readers(node: Node, kind: type) -> Iterator[Node]:
    return (reader for x in node.outputs for reader in x.readers if isinstance(reader.op, kind))


def _readers_of_levels(x: Tensor) -> list[Node]:
    """The nodes that work on x as integers, up to those that scale what has come of it."""

    def onward(node: Node) -> Iterable[Node]:
        if isinstance(node.op, Requantize | ShapeOf):
            return ()
        is_integer = all(y.dtype.kind in "iu" for y in node.outputs)
        return _readers(node, object) if is_integer or isinstance(node.op, Cast) else ()

    return reachable([x.producer], onward)


def _parameters(node: Node) -> tuple[Tensor, ...]:
    """The inputs that may be a scale or a zero point."""
    if isinstance(node.op, Requantize):
        return node.inputs[1:2]
    if isinstance(node.op, Contraction):
        return node.inputs[2:]
    return node.inputs if isinstance(node.op, Dequantize) or node.op is MULTIPLY else ()


def _passed_on(node: Node) -> tuple[Tensor, ...]:
    """The inputs in proportion to which its results grow."""
    if isinstance(node.op, Move):
        return tuple(x for place, x in enumerate(node.inputs) if place not in node.op.positions())
    if node.op is DIVIDE:
        return node.inputs[:1]
    return node.inputs if isinstance(node.op, Cast) or node.op is MULTIPLY else ()


def _constants_behind(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Those from which the tensors are made by moves, casts, products and quotients."""
    nodes = reachable([x.producer for x in tensors], lambda n: [x.producer for x in _passed_on(n)])
    return [node.outputs[0] for node in nodes if isinstance(node.op, Constant)]
