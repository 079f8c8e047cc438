"""Integers of 2 or 4 bits, which lie several to a byte, the first in its lowest bits."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType

WIDTHS = (2, 4, 8)


@immutable
class UnpackBits(Op):
    """A byte for each field of the bytes along the last axis. Those of int8 keep their sign."""

    bits: int
    name = "unpack_bits"
    batch_axes = slice(-1)

    def infer(self, check: Checker, packed: TensorType) -> TensorType:
        if self.bits not in WIDTHS or not is_byte(packed.dtype) or packed.dims == ():
            check.fail(
                f"it unpacks 2, 4 or 8 bits from rows of bytes, not {self.bits} from {packed}."
            )
        if packed.dims is None:
            return TensorType(packed.dtype, None)
        return TensorType(packed.dtype, (*packed.dims[:-1], packed.dims[-1] * (8 // self.bits)))

    def evaluate(self, packed: Array) -> Array:
        each, spare = 8 // self.bits, 8 - self.bits
        fields = np.empty((*packed.shape[:-1], packed.shape[-1] * each), packed.dtype)
        for place in range(each):
            fields[..., place::each] = (packed << (spare - place * self.bits)) >> spare
        return fields


def is_byte(dtype: DType) -> bool:
    return dtype in (np.int8, np.uint8)


def pack_bits(fields: Array, bits: int) -> Array:
    """The inverse of `UnpackBits`, in the dtype of these bytes. Zeros fill a row's last byte."""
    each = 8 // bits
    packed = np.zeros((*fields.shape[:-1], -(-fields.shape[-1] // each)), np.uint8)
    for place in range(each):
        part = fields[..., place::each].view(np.uint8) & ((1 << bits) - 1)
        packed[..., : part.shape[-1]] |= part << (place * bits)
    return packed.view(fields.dtype)
