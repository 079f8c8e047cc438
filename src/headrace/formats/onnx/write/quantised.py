"""Products of bytes, which the core has as exact products in float64, become ONNX's own again."""

from __future__ import annotations

import numpy as np

from headrace.formats.onnx.write.network import Body, Wire
from headrace.ir.dtypes import FLOAT64, INT32, Array

_INTEGER_OPS = {"MatMul": "MatMulInteger", "Conv": "ConvInteger"}


def use_integer_products(body: Body) -> None:
    for step in body.walk():
        product = step.operands[0].step if step.op == "Cast" else None
        if product and product.op in _INTEGER_OPS and step.outputs[0].dtype == INT32:
            left, right = (_as_bytes(x) for x in product.operands[:2])
            if left and right and len(product.operands) == 2:
                step.op, step.attributes = _INTEGER_OPS[product.op], product.attributes
                step.inputs = [left[0], right[0], left[1], right[1]]


def _as_bytes(x: Wire) -> tuple[Wire, Wire] | None:
    """The bytes and the one zero point whose difference x is."""
    if x.dtype != FLOAT64:
        return None
    if x.array is not None:
        return _stored_as_bytes(x, x.array)
    nought = x.net.constant(0, FLOAT64)
    values, zero = step.operands if (step := x.made_by("Sub")) else (x, nought)
    if not (data := _before_cast(values)):
        return None
    if zero.array is None:
        point = _before_cast(zero)
        fits = point and point.dtype == data.dtype and zero.type and zero.type.rank == 0
        return (data, point) if point and fits else None
    limits = np.iinfo(data.dtype)
    if zero.array.ndim or float(zero.array) not in range(limits.min, limits.max + 1):
        return None
    return data, x.net.constant(zero.array, data.dtype)


def _before_cast(x: Wire) -> Wire | None:
    narrow = step.operands[0] if (step := x.made_by("Cast")) else None
    return narrow if narrow and narrow.dtype in (np.int8, np.uint8) else None


def _stored_as_bytes(x: Wire, array: Array) -> tuple[Wire, Wire] | None:
    """Unsigned, since ONNX Runtime's sums of mixed bytes saturate on CPUs without VNNI."""
    zero = -array.min(initial=0)
    if not array.max(initial=0) + zero <= 255 or (array % 1).any():
        return None
    data = x.net.weight((array + zero).astype(np.uint8), x.name)
    return data, x.net.constant(zero, data.dtype)
