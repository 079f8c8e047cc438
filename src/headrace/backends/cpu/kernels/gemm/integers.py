"""The instructions with which the microkernel multiplies integers. All give the exact sums."""

from __future__ import annotations

from dataclasses import replace

from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Value, llvm_type
from headrace.ir.dtypes import INT32, DType, as_dtype

INT8, UINT8, INT16 = map(as_dtype, ("int8", "uint8", "int16"))
SEVEN_BITS = 64  # two products of such a weight with a byte cannot saturate int16

_SEPARATE_CYCLES = {1: 1, 2: 0.62, 4: 0.52}  # by the depth of a lane, where x86 adds separately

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
    """Integer operands and int32 sums. A lane takes four bytes, two int16, or one element."""

    def load(self, stored: Pointer, lanes: int = 1) -> Value:
        if self.depth_per_lane == 1:
            return super().load(stored, lanes)
        values = stored.load(lanes * self.depth_per_lane)
        return (values.cast(INT16) if self.depth_per_lane == 2 else values).bits_as(INT32)

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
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
        spare = self.depth_per_lane // 2 if _adds_separately(target) else 0
        return replace(target, registers=target.registers - spare)


def integer_types(target: Target, low: int, high: int) -> IntegerTypes:
    """The fastest exact way to multiply bytes by weights of this range."""
    if low < -128 or high > 127:
        return wide_types(target, INT16)
    if target.supports("dotprod"):
        return IntegerTypes(INT8, INT8, INT32, 4)
    cannot_saturate = max(-low, high) <= SEVEN_BITS
    if has_vnni(target) or (cannot_saturate and _has(target, _PMADDUBSW)):
        return IntegerTypes(UINT8, INT8, INT32, 4)
    return wide_types(target, INT8)


def wide_types(target: Target, weights: DType) -> IntegerTypes:
    """For a left operand of int16."""
    return IntegerTypes(INT16, weights, INT32, 2 if _has(target, _PMADDWD) else 1)


def _has(target: Target, instruction: dict[int, tuple[str, str]]) -> bool:
    return target.supports(instruction[target.vector_bytes][0])


def has_vnni(target: Target) -> bool:
    features = {32: ("avx512vnni", "avxvnni"), 64: ("avx512vnni",)}.get(target.vector_bytes, ())
    return any(map(target.supports, features))


def _adds_separately(target: Target) -> bool:
    return target.is_x86 and not has_vnni(target)


def has_quad_dots(target: Target) -> bool:
    return target.supports("dotprod") or has_vnni(target) or _has(target, _PMADDUBSW)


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
