"""Large initialisers of 2 or 4 bits, which the graph holds several to a byte as the file does."""

from __future__ import annotations

from headrace.formats.onnx.read.tensors import name_of_type
from headrace.functional.builder import Builder
from headrace.functional.nn.nbits import unpack_bits
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ops.shape.bit_fields import pack_bits

_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4}
_LEAST_ELEMENTS = 4096


def kept_packed(graph: Builder, array: Array, code: int) -> Tensor | None:
    """These integers as the unpacking of a constant, or None if they are better a plain one."""
    bits = _BITS.get(name_of_type(code))
    if bits is None or array.size <= _LEAST_ELEMENTS or array.shape[-1] * bits % 8:
        return None
    return unpack_bits(graph.constant(pack_bits(array, bits)), bits)
