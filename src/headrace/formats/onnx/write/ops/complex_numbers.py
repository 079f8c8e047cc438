"""Complex numbers and Fourier transforms.

ONNX does not compute with complex numbers. Such a tensor is held as DFT takes it: in floats, with
one more axis for the two parts. That axis is pruned wherever the next op takes the parts apart.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.onnx.write.building import (
    as_sizes,
    cast,
    count_up,
    element,
    joined,
    maximum,
    part,
    reshaped,
    shape_of,
    size_of,
    unsqueezed,
    vector,
    where,
    zeros,
)
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.ops.elementwise import isinf
from headrace.formats.onnx.write.registry import EXPORTERS, exports
from headrace.functional.tensor import Node
from headrace.ir.dtypes import BOOL, FLOAT64, Array, real_dtype
from headrace.ir.op import Op


class Complex(NamedTuple):
    real: Wire
    imag: Wire

    @staticmethod
    def of(x: Wire) -> Complex:
        if x.array is not None:
            return Complex(*(x.net.constant(x.array[..., i]) for i in (0, 1)))
        halves = step.operands if (step := x.made_by("Concat")) else []
        parts = [made.operands[0] for half in halves if (made := half.made_by("Unsqueeze"))]
        if len(parts) < 2:
            parts = [x.net.add("Gather", x, i, axis=-1) for i in (0, 1)]
        return Complex(*parts)

    def packed(self) -> Wire:
        return joined(self.real.net, [unsqueezed(x, [-1]) for x in self], -1)

    def map(self, change: Callable[[Wire], Wire]) -> Complex:
        return Complex(change(self.real), change(self.imag))


def as_floats(array: Array) -> Array:
    return np.stack([array.real, array.imag], -1)


def from_floats(array: Array) -> Array:
    return np.ascontiguousarray(array).view(np.result_type(array, np.complex64))[..., 0]


def _product(a: Complex, b: Complex, op: str = "Mul") -> Complex:
    rr, ri, ir, ii = (x.net.add(op, x, y) for x in a for y in b)
    return Complex(rr - ii, ri + ir)


def _scaled(z: Complex) -> tuple[Wire, Complex]:
    """The larger part's size, and z over it, whose squares neither overflow nor vanish."""
    size = maximum(*z.map(lambda x: x.net.add("Abs", x)))
    return size, z.map(lambda x: x / size)


def _squared(z: Complex) -> Wire:
    return z.real * z.real + z.imag * z.imag


def _magnitude(z: Complex) -> Wire:
    size, unit = _scaled(z)
    return where(size.equals(0) | isinf(size), size, size * size.net.add("Sqrt", _squared(unit)))


def _quotient(a: Complex, b: Complex) -> Complex:
    size, unit = _scaled(b)
    return _product(a, Complex(unit.real, 0 - unit.imag)).map(lambda x: x / _squared(unit) / size)


def _exponential(z: Complex) -> Complex:
    add = z.real.net.add
    return Complex(add("Cos", z.imag), add("Sin", z.imag)).map(lambda x: x * add("Exp", z.real))


_FORMULAS: dict[str, Callable[..., Wire | Complex]] = {
    "shape": lambda z: shape_of(z.real),
    "abs": _magnitude,
    "exp": _exponential,
    "negative": lambda z: z.map(lambda x: x.net.add("Neg", x)),
    "add": lambda a, b: Complex(a.real + b.real, a.imag + b.imag),
    "subtract": lambda a, b: Complex(a.real - b.real, a.imag - b.imag),
    "multiply": _product,
    "divide": _quotient,
    "matmul": lambda a, b: _product(a, b, "MatMul"),
    "where": lambda test, a, b: Complex(where(test, a.real, b.real), where(test, a.imag, b.imag)),
}
_TRANSFORMS = ("fft", "ifft", "rfft", "irfft")
_PART_BY_PART = (
    "identity ensure_shape stop_gradient reshape expand_dims squeeze transpose matrix_transpose "
    "broadcast_to tile pad concat stack split unstack slice gather gather_nd boolean_mask sum mean"
)


def export_complex(net: Network, node: Node, *wires: Wire) -> list[Wire]:
    """The results of a node that reads or gives complex numbers."""
    if node.kind in (*_TRANSFORMS, "complex", "real", "imag"):
        return [EXPORTERS[node.kind](net, node, node.op, *wires)]
    if node.kind not in (*_FORMULAS, *_PART_BY_PART.split(), "astype"):
        raise UnsupportedError("ONNX lacks it for complex numbers")
    pairs = zip(wires, node.inputs, strict=True)
    inputs = [Complex.of(wire) if x.dtype.kind == "c" else wire for wire, x in pairs]
    if node.kind in _PART_BY_PART.split():
        return [z.packed() for z in map(Complex, *(_on_part(net, node, inputs, i) for i in (0, 1)))]
    result = _FORMULAS[node.kind](*inputs) if node.kind in _FORMULAS else _converted(node, *inputs)
    return [result.packed() if isinstance(result, Complex) else cast(result, node.outputs[0].dtype)]


def _on_part(net: Network, node: Node, inputs: list[Wire | Complex], index: int) -> list[Wire]:
    operands = (x[index] if isinstance(x, Complex) else x for x in inputs)
    results = EXPORTERS[node.kind](net, node, node.op, *operands)
    return results if isinstance(results, list) else [results]


def _converted(node: Node, x: Wire | Complex) -> Wire | Complex:
    dtype = node.outputs[0].dtype
    z = x if isinstance(x, Complex) else Complex(x, zeros(shape_of(x), x.dtype))
    if dtype == BOOL:
        return cast(z.real, BOOL) | cast(z.imag, BOOL)
    return z.map(lambda y: cast(y, real_dtype(dtype))) if dtype.kind == "c" else z.real


@exports("real")
def real_part(net: Network, node: Node, op: Op, z: Wire) -> Wire:
    return Complex.of(z).real


@exports("imag")
def imaginary_part(net: Network, node: Node, op: Op, z: Wire) -> Wire:
    return Complex.of(z).imag


@exports("complex")
def from_parts(net: Network, node: Node, op: Op, real: Wire, imag: Wire) -> Wire:
    z = Complex(real, imag).map(lambda x: cast(x, real_dtype(node.outputs[0].dtype)))
    first, second = (x.type.dims for x in node.inputs)
    if first is None or first != second:
        z = z.map(lambda x: net.add("Expand", x, shape_of(real + imag)))
    return z.packed()


def _of_length(x: Wire, length: Wire) -> Wire:
    """Cuts the last axis, or pads it with zeros."""
    missing = maximum(length - size_of(x, -1), 0)
    return x.net.add("Pad", part(x, 0, length, -1), vector(x.net, [0, missing]), None, [-1])


def _whole_spectrum(half: Complex, length: Wire) -> Complex:
    """One whose inverse has the same real part: each frequency stands for its mirror image too."""
    count = length / 2 + 1
    twice = count_up(count) * 2
    weights = cast(where(twice.equals(0) | twice.equals(length), 1, 2), half.real.dtype)
    return half.map(lambda x: _of_length(x, count) * weights)


@exports(*_TRANSFORMS)
def transform(net: Network, node: Node, op: Op, x: Wire, lengths: Wire) -> Wire:
    """With three axes, the default axis of DFT is the same in every opset."""
    length, dtype = element(as_sizes(lengths), 0), real_dtype(node.outputs[0].dtype)
    parts: tuple[Wire, ...] = (x,) if op.name == "rfft" else Complex.of(x)
    if op.name == "irfft":
        parts = _whole_spectrum(Complex(*parts), length)
    batch = part(shape_of(parts[0]), 0, -1)
    signal = joined(net, [unsqueezed(_of_length(y, length), [-1]) for y in parts], -1)
    # Runtimes lose digits at a length that is no power of two.
    is_plain = length.array is not None and int(length.array).bit_count() == 1
    rows = net.add("Reshape", signal, vector(net, [-1, length, len(parts)]))
    inverse, onesided = int(op.name.startswith("i")), int(op.name == "rfft")
    wide = cast(rows, dtype if is_plain else FLOAT64)
    result = cast(net.add("DFT", wide, inverse=inverse, onesided=onesided), dtype)
    result = reshaped(result, joined(net, [batch, part(shape_of(result), 1)]))
    return Complex.of(result).real if op.name == "irfft" else result
