"""Small compositions that many exporters need. Those on constants are worked out at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from headrace.errors import UnsupportedError
from headrace.formats.onnx.write.network import Network, Operand, Wire
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, FLOAT32, INT32, INT64, STRING, Array, DType, kind_of
from headrace.ir.types import Dims
from headrace.ops.indexing.slice import FAR


def known(x: Wire, role: str) -> Array:
    if x.array is None:
        raise UnsupportedError(f"{role} must be a constant")
    return x.array


def dims_of(x: Tensor) -> Dims:
    if x.type.dims is None:
        raise UnsupportedError("the ranks of its operands must be known")
    return x.type.dims


def _folded(x: Wire, change: Callable[[Array], Array]) -> Wire | None:
    """A weight keeps its name, in whatever layout it is stored."""
    if x.array is None:
        return None
    array = change(x.array)
    return x.net.weight(array, x.name) if x.name else x.net.constant(array)


def cast(x: Wire, dtype: DType) -> Wire:
    if x.dtype == dtype:
        return x
    if x.dtype == INT32 and dtype == INT64 and (narrowed := x.made_by("Cast")):
        (sizes,) = narrowed.operands
        if sizes.made_by("Shape"):
            return sizes
    folded = None if STRING in (x.dtype, dtype) else _folded(x, lambda a: a.astype(dtype))
    return folded or x.net.add("Cast", x, dtype=dtype, to=np_dtype_to_tensor_dtype(dtype))


def widened(x: Wire) -> Wire:
    """The same numbers in one of the few dtypes for which runtimes have most ops."""
    if x.dtype.name == "bfloat16":
        return cast(x, FLOAT32)
    if kind_of(x.dtype) in "biu" and x.dtype.itemsize < 4:
        return cast(x, INT32)
    return cast(x, INT64) if x.dtype == np.uint32 else x


def where(test: Wire, a: Operand, b: Operand) -> Wire:
    dtype = next((x.dtype for x in (a, b) if isinstance(x, Wire)), INT64)
    pair = (test.net.wire(x, dtype) for x in (a, b))
    wide = [cast(x, INT64) if dtype == np.uint64 else widened(x) for x in pair]
    return cast(test.net.add("Where", test, *wide, dtype=wide[0].dtype), dtype)


def maximum(a: Wire, b: Operand) -> Wire:
    return a.net.alike("Max", a, b)


def minimum(a: Wire, b: Operand) -> Wire:
    return a.net.alike("Min", a, b)


def transposed(x: Wire, order: Sequence[int]) -> Wire:
    """Two transposes are one, or none."""
    if inner := x.made_by("Transpose"):
        (x,), order = inner.operands, [inner.attributes["perm"][axis] for axis in order]
    if list(order) == sorted(order):
        return x
    return _folded(x, lambda a: a.transpose(order)) or x.net.add("Transpose", x, perm=list(order))


def reshaped(x: Wire, sizes: Wire | Sequence[int]) -> Wire:
    if not isinstance(sizes, Wire):
        if folded := _folded(x, lambda a: a.reshape(sizes)):
            return folded
        if 0 not in sizes:
            return x.net.add("Reshape", x, sizes)
    return x.net.add("Reshape", x, sizes, allowzero=1)


def unsqueezed(x: Wire, axes: Sequence[int]) -> Wire:
    if not axes:
        return x
    folded = _folded(x, lambda a: np.expand_dims(a, tuple(axes)))
    return folded or x.net.add("Unsqueeze", x, list(axes))


def squeezed(x: Wire, axes: Sequence[int]) -> Wire:
    return x.net.add("Squeeze", x, list(axes)) if axes else x


def joined(net: Network, parts: Sequence[Operand], axis: int = 0) -> Wire:
    wires = [net.wire(part) for part in parts]
    arrays = [x.array for x in wires if x.array is not None]
    if len(arrays) == len(wires):
        return net.constant(np.concatenate(arrays, axis))
    return wires[0] if len(wires) == 1 else net.add("Concat", *wires, axis=axis)


def vector(net: Network, items: Sequence[Wire | int]) -> Wire:
    """An int64 vector of these scalars."""
    return joined(net, [unsqueezed(cast(net.wire(x), INT64), [0]) for x in items])


def as_sizes(x: Wire) -> Wire:
    """An integer operand of any rank as an int64 vector."""
    wide = cast(x, INT64)
    return wide if x.type and x.type.rank == 1 else reshaped(wide, [-1])


def as_scalar(x: Wire) -> Wire:
    return x if x.type and x.type.rank == 0 else reshaped(x, [])


def element(sizes: Wire, index: int) -> Wire:
    """One element of a vector, from before the vector was put together if it can be."""
    if sizes.array is not None:
        return sizes.net.constant(sizes.array[index])
    parts = concat.operands if (concat := sizes.made_by("Concat")) else [sizes]
    scalars = [x for x in map(_lone_element, parts) if x]
    if len(scalars) == len(parts):
        return scalars[index]
    return sizes.net.add("Gather", sizes, index)


def _lone_element(x: Wire) -> Wire | None:
    if x.array is not None:
        return x.net.constant(x.array[0]) if x.array.size == 1 else None
    return step.operands[0] if (step := x.made_by("Unsqueeze")) else None


def part(x: Wire, start: Wire | int, stop: Wire | int = FAR, axis: int = 0) -> Wire:
    return x.net.add("Slice", x, vector(x.net, [start]), vector(x.net, [stop]), [axis])


def shape_of(x: Wire) -> Wire:
    """Asking for it keeps no transpose alive."""
    if x.array is not None:
        return x.net.constant(x.array.shape, INT64)
    if step := x.made_by("Transpose"):
        return x.net.add("Gather", shape_of(step.operands[0]), step.attributes["perm"])
    return x.net.add("Shape", x, dtype=INT64)


def size_of(x: Wire, axis: int = 0) -> Wire:
    return element(shape_of(x), axis)


def count_up(count: Wire) -> Wire:
    return count.net.alike("Range", 0, count, 1)


def places_in(x: Wire) -> Wire:
    """The position of each element in the flattened x, in the shape of x."""
    return reshaped(count_up(x.net.add("Size", x, dtype=INT64)), shape_of(x))


def zeros(sizes: Wire, dtype: DType) -> Wire:
    return sizes.net.add("Expand", sizes.net.constant(b"" if dtype == STRING else 0, dtype), sizes)


def true_positions(x: Wire) -> Wire:
    """A row for each element that is not zero."""
    return transposed(x.net.add("NonZero", cast(x, BOOL), dtype=INT64), [1, 0])
