"""Products of bytes as MatMulInteger and ConvInteger, in the forms that runtimes accept."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.formats.onnx.write.building import cast, shape_of
from headrace.formats.onnx.write.network import Wire
from headrace.ir.dtypes import INT32
from headrace.ir.types import TensorType

_UINT8 = np.dtype(np.uint8)


def integer_product(op: str, a: Wire, b: Wire, a_zero: Wire, b_zero: Wire, **options: Any) -> Wire:
    """One such node, or a difference of them where a zero point is no single number."""
    net = a.net
    if (single := single_zero(a_zero)) is None:
        nought, spread = net.constant(0, a.dtype), net.add("Expand", a_zero, shape_of(a))
        whole, part = (integer_product(op, x, b, nought, b_zero, **options) for x in (a, spread))
        return whole - part
    a, single, b, b_zero = map(_unsigned, (a, single, b, b_zero))
    if (zero := single_zero(b_zero)) is not None:
        return net.add(op, a, b, single, zero, dtype=INT32, **options)
    spread = net.add("Expand", b_zero, shape_of(b))
    whole, part = (net.add(op, a, x, single, dtype=INT32, **options) for x in (b, spread))
    return whole - part


def single_zero(zero: Wire) -> Wire | None:
    """A zero point as a scalar, if all its elements are known to be equal."""
    if zero.array is not None and len(values := np.unique(zero.array)) == 1:
        return zero.net.constant(values[0])
    return zero if zero.type and zero.type.rank == 0 else None


def _unsigned(x: Wire) -> Wire:
    """Shifts int8 by 128, since ONNX Runtime's sums of signed or mixed bytes may saturate."""
    if x.dtype == _UINT8:
        return x
    if x.array is not None:
        return x.net.weight(np.asarray(x.array.view(_UINT8) ^ 128), x.name)
    shifted = cast(cast(x, INT32) + 128, _UINT8)
    shifted.type = x.type and TensorType(_UINT8, x.type.dims)
    return shifted
