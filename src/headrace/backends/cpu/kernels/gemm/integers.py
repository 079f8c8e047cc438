"""The instructions with which the microkernel multiplies integers. All give the exact sums."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from headrace.backends.cpu.kernels.gemm.integer_weights import QUAD, USUAL_WIDTH, Centring
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Value, llvm_type
from headrace.ir.dtypes import INT32, DType, as_dtype

INT8, UINT8, INT16 = map(as_dtype, ("int8", "uint8", "int16"))
_EXTRA_STEP = 1.3  # what one that was split off costs, in plain ones
_SEVEN_BITS = 64  # two products of such a weight with a byte cannot saturate int16

# Measured on Zen 3, by the depth of a lane, where x86 multiplies and adds separately.
_SEPARATE_CYCLES = {1: 1, 2: 0.62, 4: 0.52, 8: 0.42}
_SPARE_REGISTERS = {1: 0, 2: 1, 4: 2, 8: 6}

# By the bytes of a vector: the feature that each needs, and its name.
_PMADDWD = {
    16: ("sse2", "sse2.pmadd.wd"),
    32: ("avx2", "avx2.pmadd.wd"),
    64: ("avx512bw", "avx512.pmaddw.d.512"),
}
_PMADDUBSW = {
    16: ("ssse3", "ssse3.pmadd.ub.sw.128"),
    32: ("avx2", "avx2.pmadd.ub.sw"),
    64: ("avx512bw", "avx512.pmaddubs.w.512"),
}


class IntegerTypes(GemmTypes):
    """Integer operands and int32 sums. A lane takes one element, two int16, or 4 or 8 bytes."""

    def load(self, stored: Pointer, lanes: int = 1) -> Value:
        if self.depth_per_lane == 1:
            return super().load(stored, lanes)
        if self.depth_per_lane == 2 * QUAD and lanes == 1:  # each is broadcast straight from memory
            return Value.packed([(stored + at).load(QUAD).bits_as(INT32) for at in (0, QUAD)])
        values = stored.load(lanes * self.depth_per_lane)
        return (values.cast(INT16) if self.depth_per_lane == 2 else values).bits_as(INT32)

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        if self.depth_per_lane == 2 * QUAD:
            lanes = total.lanes
            first, second = (
                saturating_pair_dots(quad.splat(lanes), right.shuffled([*range(at, at + lanes)]))
                for quad, at in zip(left.scalars(), (0, lanes), strict=True)
            )
            return total + joined(first + second)
        left = left.splat(total.lanes)
        if self.depth_per_lane == 1:
            return super().multiply_add(left, right, total)
        if self.depth_per_lane == 2:  # with VNNI, LLVM makes one instruction of these two
            return total + _pair_dots(left.bits_as(INT16), right.bits_as(INT16))
        return add_quad_dots(left, right, total)

    def cycles(self, target: Target) -> float:
        """What a product costs, where one of float32 costs 1."""
        each = self.depth_per_lane
        return _SEPARATE_CYCLES[each] if _adds_separately(target) else 1 / each

    def room_in(self, target: Target) -> Target:
        """The CPU without the vector registers that `multiply_add` needs for itself."""
        spare = _SPARE_REGISTERS[self.depth_per_lane] if _adds_separately(target) else 0
        spare += 0 if target.is_x86 else 2  # for NEON, LLVM loads the next rows ahead
        return replace(target, registers=target.registers - spare)


class Method(NamedTuple):
    """An exact way to multiply bytes by some weights."""

    types: IntegerTypes
    cycles: float  # of a product, where one of float32 costs 1
    splits_steps: bool = False


def fastest_method(target: Target, weights: Centring, inputs: int) -> Method:
    """`inputs` is the number of elements that lie together along the depth, or a part of it."""
    largest = max(-weights.low, weights.high)
    fits = weights.low >= -128 and weights.high <= 127
    plain = wide_types(target, INT8 if fits else INT16)
    if fits and _has_sdot(target):
        plain = IntegerTypes(INT8, INT8, INT32, QUAD)
    elif fits and (has_vnni(target) or (largest <= _SEVEN_BITS and _has(target, _PMADDUBSW))):
        plain = IntegerTypes(UINT8, INT8, INT32, QUAD)
    methods = [Method(plain, plain.cycles(target))]
    if fits and not has_vnni(target) and _has(target, _PMADDUBSW):
        width = target.registers // 8 * target.lanes(INT32)
        for quads, extra in enumerate(weights.extra_steps, 1):
            types = IntegerTypes(UINT8, INT8, INT32, quads * QUAD)
            steps = 1 + _EXTRA_STEP * extra * width / USUAL_WIDTH
            filling = 1 + -inputs % types.depth_per_lane / inputs
            methods.append(Method(types, types.cycles(target) * steps * filling, True))
    return min(methods, key=lambda method: method.cycles)


def wide_types(target: Target, weights: DType) -> IntegerTypes:
    """For a left operand of int16."""
    return IntegerTypes(INT16, weights, INT32, 2 if _has(target, _PMADDWD) else 1)


def _has(target: Target, instruction: dict[int, tuple[str, str]]) -> bool:
    return target.supports(instruction[target.vector_bytes][0])


def has_vnni(target: Target) -> bool:
    features = {32: ("avx512vnni", "avxvnni"), 64: ("avx512vnni",)}.get(target.vector_bytes, ())
    return any(map(target.supports, features))


def _has_sdot(target: Target) -> bool:
    return target.vector_bytes == 16 and target.supports("dotprod")


def _adds_separately(target: Target) -> bool:
    return target.is_x86 and not has_vnni(target)


def has_quad_dots(target: Target) -> bool:
    return _has_sdot(target) or has_vnni(target) or _has(target, _PMADDUBSW)


def add_quad_dots(left: Value, right: Value, total: Value) -> Value:
    """Adds to each lane the dot product of the four bytes that each operand has in it.

    The right ones are signed, and so are NEON's left ones. Without VNNI, x86 saturates each pair.
    """
    target = total.code.target
    if not target.is_x86:
        name = "aarch64.neon.sdot.v4i32.v16i8"
        return _intrinsic(name, INT32, total, right.bits_as(INT8), left.bits_as(INT8))
    if has_vnni(target):
        return _intrinsic(f"x86.avx512.vpdpbusd.{32 * total.lanes}", INT32, total, left, right)
    return total + joined(saturating_pair_dots(left, right))


def joined(pairs: Value) -> Value:
    """The sum of each two neighbours of int16, in int32."""
    return _pair_dots(pairs, pairs.like(1))


def _pair_dots(a: Value, b: Value) -> Value:
    """The dot product of each two neighbours of int16, in int32."""
    return _intrinsic(f"x86.{_PMADDWD[2 * a.lanes][1]}", INT32, a, b)


def saturating_pair_dots(unsigned: Value, signed: Value) -> Value:
    """The dot product of each two neighbouring bytes, in int16."""
    a, b = unsigned.bits_as(UINT8), signed.bits_as(INT8)
    return _intrinsic(f"x86.{_PMADDUBSW[a.lanes][1]}", INT16, a, b)


def _intrinsic(name: str, dtype: DType, *operands: Value) -> Value:
    code = operands[0].code
    lanes = code.target.lanes(dtype)
    result = code.call_named(f"llvm.{name}", llvm_type(dtype, lanes), [x.ir for x in operands])
    return Value(code, result, dtype, lanes)
