"""Scalars and vectors of generated code, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import ir

from headrace.backends.cpu.llvm import halves, vector_maths
from headrace.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, is_half
from headrace.ops.elementwise.family import cast_route

if TYPE_CHECKING:
    from headrace.backends.cpu.llvm.code import Code

Index: TypeAlias = "int | Value"  # a size or position; plain ints fold while code is written

_INSTRUCTIONS = {"sqrt", "floor", "ceil", "trunc", "rint"}


def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    """In registers, where a boolean is one bit."""
    if dtype.kind == "f":
        element = ir.FloatType() if dtype == FLOAT32 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


class Value:
    """An SSA value: a vector, or a scalar if it has one lane. Scalars and numbers are broadcast."""

    __slots__ = ("code", "dtype", "ir", "lanes")

    def __init__(self, code: Code, value: Any, dtype: DType, lanes: int = 1) -> None:
        self.code = code
        self.ir = value
        self.dtype = dtype
        self.lanes = lanes

    def like(self, number: float) -> Value:
        return self.code.constant(number, self.dtype, self.lanes)

    def holding(self, value: Any) -> Value:
        """Another value of this dtype and as many lanes."""
        return self._new(value)

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        builder, blank = self.code.builder, ir.Constant(llvm_type(self.dtype, lanes), ir.Undefined)
        first = builder.insert_element(blank, self.ir, _position(0))
        return Value(self.code, first, self.dtype, lanes).shuffled([0] * lanes)

    def shuffled(self, order: list[int]) -> Value:
        """The lanes at these positions."""
        if order == list(range(self.lanes)):
            return self
        if len(order) == 1:
            return self._new(
                self.code.builder.extract_element(self.ir, _position(order[0])), lanes=1
            )
        mask = ir.Constant(llvm_type(INT32, len(order)), order)
        return self._new(self.code.builder.shuffle_vector(self.ir, self.ir, mask), lanes=len(order))

    def merged(self, other: Value, order: list[int]) -> Value:
        """The lanes at these positions, where those of `other` count on from this vector's."""
        mask = ir.Constant(llvm_type(INT32, len(order)), order)
        return self._new(
            self.code.builder.shuffle_vector(self.ir, other.ir, mask), lanes=len(order)
        )

    def first(self, lanes: int) -> Value:
        return self.shuffled(list(range(lanes)))

    def widened(self, lanes: int) -> Value:
        """With zeros in the added lanes."""
        zeros = [self.code.constant(0, self.dtype)] * (lanes - self.lanes)
        return Value.packed(self.scalars() + zeros) if zeros else self

    def scalars(self) -> list[Value]:
        return [self.shuffled([lane]) for lane in range(self.lanes)]

    @staticmethod
    def packed(scalars: list[Value]) -> Value:
        first, lanes = scalars[0], len(scalars)
        if lanes == 1:
            return first
        if isinstance(first, Half) and all(isinstance(x, Half) for x in scalars):
            bits = [x.rounded_to(first.stored).bits for x in scalars]
            return Half(Value.packed(bits), first.stored)
        vector = ir.Constant(llvm_type(first.dtype, lanes), ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = first.code.builder.insert_element(vector, scalar.ir, _position(lane))
        return Value(first.code, vector, first.dtype, lanes)

    def __add__(self, other: Value | float) -> Value:
        return self if self._is_integer(other, 0) else self._binary(other, "add", "add", "fadd")

    def __sub__(self, other: Value | float) -> Value:
        return self if self._is_integer(other, 0) else self._binary(other, "sub", "sub", "fsub")

    def __mul__(self, other: Value | float) -> Value:
        return self if self._is_integer(other, 1) else self._binary(other, "mul", "mul", "fmul")

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary(other, "", "", "fdiv")

    def __floordiv__(self, other: Index) -> Value:
        """For positions, which are not negative, by sizes, which are positive."""
        return self if self._is_integer(other, 1) else self._binary(other, "udiv", "udiv")

    def __rfloordiv__(self, other: int) -> Value:
        return self.like(other) // self

    def __and__(self, other: Value | int) -> Value:
        return self._binary(other, "and_", "and_")

    def __or__(self, other: Value | int) -> Value:
        return self._binary(other, "or_", "or_")

    def __xor__(self, other: Value | int) -> Value:
        return self._binary(other, "xor", "xor")

    def __lshift__(self, bits: Value | int) -> Value:
        return self._binary(bits, "shl", "shl")

    def __rshift__(self, bits: Value | int) -> Value:
        return self._binary(bits, "ashr", "lshr")

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __neg__(self) -> Value:
        return self._new(self.code.builder.fneg(self.ir)) if self._is_float else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self._is_float else (self < 0).select(-self, self)

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Value | float) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Value | float) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Value | float) -> Value:
        return self._compare("==", other)

    def select(self, then: Value, otherwise: Value) -> Value:
        lanes = max(self.lanes, then.lanes, otherwise.lanes)
        chosen = self.code.builder.select(self.ir, then.splat(lanes).ir, otherwise.splat(lanes).ir)
        return Value(self.code, chosen, then.dtype, lanes)

    def any(self) -> Value:
        """Whether some lane of these booleans is true."""
        builder, word = self.code.builder, ir.IntType(self.lanes)
        bits = builder.bitcast(self.ir, word)
        return self._new(builder.icmp_unsigned("!=", bits, ir.Constant(word, 0)), lanes=1)

    def maximum(self, other: Value | float) -> Value:
        return self._extreme(other, lambda a, b: a < b)

    def minimum(self, other: Value | float) -> Value:
        return self._extreme(other, lambda a, b: b < a)

    def _extreme(self, other: Value | float, loses: Callable[[Value, Value], Value]) -> Value:
        a, b = _broadcast(self, other)
        if isinstance(a.ir, ir.Constant):
            a, b = b, a
        # In this form a constant b leaves one instruction, which keeps a NaN in a.
        result = loses(a, b).select(b, a)
        return b.equals(b).select(result, b) if self._is_float else result

    def divide(self, other: Value) -> Value:
        if self._is_float:
            return self / other
        quotient = self._binary(other._harmless_divisor(), "sdiv", "udiv")
        return other._would_trap().select(self * other, quotient)

    def modulo(self, other: Value) -> Value:
        return self._binary(other._harmless_divisor(), "srem", "urem", "frem")

    def _would_trap(self) -> Value:
        """x * b is the wanted quotient for both divisors that can trap: 0 and -1."""
        return self.equals(0) | self.equals(-1) if self.dtype.kind == "i" else self.equals(0)

    def _harmless_divisor(self) -> Value:
        return self if self._is_float else self._would_trap().select(self.like(1), self)

    def fma(self, factor: Value | float, addend: Value | float) -> Value:
        """self * factor + addend, in one instruction where the CPU has it."""
        if not self._is_float:
            return self * factor + addend
        a, b = _broadcast(self, factor)
        a, c = _broadcast(a, addend)
        return a.intrinsic("fmuladd", b.splat(a.lanes), c)

    def cast(self, dtype: DType) -> Value:
        if is_half(dtype):
            return self.rounded_to(dtype)
        source, target = self.dtype, llvm_type(dtype, self.lanes)
        if dtype == source:
            return self
        if dtype == BOOL:
            return ~self.equals(0)
        if self._is_float and dtype.kind != "f":
            return self._truncated(cast_route(dtype)).cast(dtype)
        if self._is_float:
            how = "fpext" if dtype.itemsize > source.itemsize else "fptrunc"
        elif dtype.kind == "f":
            how = "sitofp" if source.kind == "i" else "uitofp"
        elif source == BOOL or dtype.itemsize > source.itemsize:
            how = "sext" if source.kind == "i" else "zext"
        else:
            how = "trunc"
        return self._new(getattr(self.code.builder, how)(self.ir, target), dtype)

    def rounded_to(self, dtype: DType) -> Half:
        exact = FLOAT32 if self.dtype.itemsize < 4 else FLOAT64
        return Half(halves.narrowed(self if self._is_float else self.cast(exact), dtype), dtype)

    def _truncated(self, dtype: DType) -> Value:
        limits, builder = np.iinfo(dtype), self.code.builder
        convert = builder.fptosi if dtype.kind == "i" else builder.fptoui
        whole = self._new(convert(self.ir, llvm_type(dtype, self.lanes)), dtype)
        fits = (self >= limits.min) & (self < float(limits.max + 1))
        return fits.select(whole, whole.like(limits.min))

    def _nearest_integers(self) -> Value:
        """These floats rounded half to even, as int32. They must fit."""
        vector = f"v{self.lanes}" if self.lanes > 1 else ""
        name = f"llvm.lrint.{vector}i32.{vector}f{8 * self.dtype.itemsize}"
        return self._new(self.code.call_named(name, llvm_type(INT32, self.lanes), [self.ir]), INT32)

    def bits_as(self, dtype: DType) -> Value:
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self._new(self.code.builder.bitcast(self.ir, llvm_type(dtype, lanes)), dtype, lanes)

    def call(self, function: str, *others: Value) -> Value:
        if function == "lrint":
            return self._nearest_integers()
        if function in _INSTRUCTIONS:
            return self.intrinsic(function)
        if self.dtype == FLOAT32 and function in vector_maths.FLOAT32_FUNCTIONS:
            return vector_maths.FLOAT32_FUNCTIONS[function](self)
        if function == "sigmoid":
            return vector_maths.logistic(self, (-abs(self)).call("exp"))
        name, type = function + "f" * (self.dtype == FLOAT32), llvm_type(self.dtype)
        lanes = max(x.lanes for x in (self, *others))
        by_lane = zip(*(x.splat(lanes).scalars() for x in (self, *others)), strict=True)
        results = [self.code.call_named(name, type, [x.ir for x in lane]) for lane in by_lane]
        return Value.packed([self._new(result, lanes=1) for result in results])

    def intrinsic(self, name: str, *others: Value) -> Value:
        vector = f"v{self.lanes}" if self.lanes > 1 else ""
        name = f"llvm.{name}.{vector}f{8 * self.dtype.itemsize}"
        return self._new(self.code.call_named(name, self.ir.type, [x.ir for x in (self, *others)]))

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code is not known while the code is written")

    @property
    def _is_float(self) -> bool:
        return self.dtype.kind == "f"

    def _is_integer(self, other: object, number: int) -> bool:
        return not self._is_float and isinstance(other, int) and other == number

    def _new(self, value: Any, dtype: DType | None = None, lanes: int | None = None) -> Value:
        return Value(self.code, value, self.dtype if dtype is None else dtype, lanes or self.lanes)

    def _binary(self, other: Value | float, signed: str, unsigned: str, real: str = "") -> Value:
        a, b = _broadcast(self, other)
        how = {"f": real, "i": signed}.get(self.dtype.kind, unsigned)
        return self._new(getattr(self.code.builder, how)(a.ir, b.ir), lanes=a.lanes)

    def _compare(self, relation: str, other: Value | float) -> Value:
        a, b = _broadcast(self, other)
        how = {"f": "fcmp_ordered", "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        return self._new(getattr(self.code.builder, how)(relation, a.ir, b.ir), BOOL, a.lanes)


class Half(Value):
    """A float16 or bfloat16, which in registers is a float32. Moving it converts nothing."""

    __slots__ = ("bits", "stored")

    def __init__(self, bits: Value, stored: DType) -> None:
        super().__init__(bits.code, halves.widened(bits, stored).ir, FLOAT32, bits.lanes)
        self.bits, self.stored = bits, stored

    def rounded_to(self, dtype: DType) -> Half:
        return self if dtype == self.stored else super().rounded_to(dtype)


def _broadcast(a: Value, b: Value | float) -> tuple[Value, Value]:
    if not isinstance(b, Value):
        return a, a.like(b)
    lanes = max(a.lanes, b.lanes)
    return a.splat(lanes), b.splat(lanes)


def smaller(a: Index, b: Index) -> Index:
    if isinstance(a, Value):
        return a.minimum(b)
    return b.minimum(a) if isinstance(b, Value) else min(a, b)


def larger(a: Index, b: Index) -> Index:
    if isinstance(a, Value):
        return a.maximum(b)
    return b.maximum(a) if isinstance(b, Value) else max(a, b)


def _position(lane: int) -> Any:
    return ir.Constant(llvm_type(INT64), lane)
