"""Packing of quantised weights into panels, in which each column takes one lane of a vector."""

from __future__ import annotations

import math

import numpy as np

from headrace._immutable import immutable
from headrace.compiler.weights import Packing
from headrace.ir.dtypes import Array, DType, as_dtype
from headrace.ir.op import Checker
from headrace.ir.sizes import ceil_divide, product
from headrace.ir.types import TensorType
from headrace.ops.shape.bit_fields import UnpackBits, pack_bits

PANEL = 16  # columns, which the widest vector holds
WIDEST_TILE = 2 * PANEL
WORD = as_dtype("uint32")


@immutable
class PackColumns(Packing):
    """[columns, ...] as [panel, item, column], filled up with zeros to whole tiles.

    With `in_words`, an item is four bytes of a column's levels.
    """

    in_words: bool = False
    name = "pack_columns"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        columns, *rest = x.known_dims
        panels = ceil_divide(columns, WIDEST_TILE) * (WIDEST_TILE // PANEL)
        items = ceil_divide(product(rest), WORD.itemsize if self.in_words else 1)
        return TensorType(WORD if self.in_words else x.dtype, (panels, items, PANEL))

    def evaluate(self, x: Array) -> Array:
        type = self.infer(Checker(), TensorType(x.dtype, x.shape))
        packed = np.empty([size or 0 for size in type.shape or ()], type.dtype)
        rows = np.ascontiguousarray(x).reshape(len(x), -1)
        if self.in_words:
            rest = -rows.shape[1] % WORD.itemsize
            rows = (np.pad(rows, [(0, 0), (0, rest)]) if rest else rows).view(WORD)
        whole, rest = divmod(len(rows), PANEL)
        by_column = packed.swapaxes(1, 2)
        by_column[:whole] = rows[: whole * PANEL].reshape(whole, PANEL, rows.shape[1])
        by_column[whole:] = 0
        by_column[whole : whole + 1, :rest] = rows[whole * PANEL :]
        return packed

    def unpack(self, packed: Array, index: int, shape: tuple[int, ...], dtype: DType) -> Array:
        rows = np.ascontiguousarray(packed.swapaxes(1, 2)).reshape(-1, packed.shape[1])
        return rows.view(dtype)[: shape[0], : math.prod(shape[1:])]


@immutable
class PackLevels(Packing):
    """Levels that take a byte each as unsigned fields. Signed ones move up by half their range."""

    bits: int
    name = "pack_levels"

    def infer(self, check: Checker, levels: TensorType) -> TensorType:
        *outer, length = levels.known_dims
        return TensorType(np.dtype(np.uint8), (*outer, ceil_divide(length * self.bits, 8)))

    def evaluate(self, levels: Array) -> Array:
        packed = pack_bits(levels, self.bits).view(np.uint8)
        packed ^= self._sign_bits(levels.dtype)
        return packed

    def unpack(self, packed: Array, index: int, shape: tuple[int, ...], dtype: DType) -> Array:
        fields = UnpackBits(self.bits).evaluate((packed ^ self._sign_bits(dtype)).view(dtype))
        return fields[..., : shape[-1]]

    def _sign_bits(self, dtype: DType) -> int:
        return sum(1 << at for at in range(self.bits - 1, 8, self.bits)) if dtype.kind == "i" else 0
