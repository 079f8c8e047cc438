"""A function being written: its loops, branches, variables and memory accesses.

Loops are Python generators that yield once for each version of their body, so that
`for i in code.range(n): ...` writes a loop, and a kernel reads like its loop nest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from headrace.backends.cpu.llvm import halves
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Half, Index, Value, llvm_type
from headrace.ir.dtypes import BOOL, FLOAT32, INT32, INT64, DType, is_half

LINE_BYTES = 64  # of the caches
_WORD = llvm_type(INT64)
_BYTE: DType = np.dtype(np.uint8)


class Code:
    """A builder of one LLVM function, which takes and gives 64-bit integers, addresses included."""

    def __init__(self, name: str, arity: int, target: Target) -> None:
        self.target = target
        self.module = ir.Module(name)
        self._function = ir.Function(self.module, ir.FunctionType(_WORD, [_WORD] * arity), name)
        self._function.attributes.add("nounwind")
        self._entry = ir.IRBuilder(self.label())
        self.builder = ir.IRBuilder(self.label())
        self._entry.position_before(self._entry.branch(self.builder.block))
        self.arguments = [Value(self, argument, INT64) for argument in self._function.args]
        self.on_failure: Callable[[], None] = lambda: self.give(1)

    def constant(self, number: float, dtype: DType = INT64, lanes: int = 1) -> Value:
        dtype = FLOAT32 if is_half(dtype) else dtype
        scalar = float(number) if dtype.kind == "f" else int(number)
        value = ir.Constant(llvm_type(dtype, lanes), scalar if lanes == 1 else [scalar] * lanes)
        return Value(self, value, dtype, lanes)

    def value(self, index: Index) -> Value:
        return index if isinstance(index, Value) else self.constant(index)

    def pointer(self, address: Index, dtype: DType = INT64) -> Pointer:
        return Pointer(self, self.builder.inttoptr(self.value(address).ir, ir.PointerType()), dtype)

    def scratch(self, dtype: DType, count: int) -> Pointer:
        """Memory on the stack."""
        memory = self._entry.alloca(ir.ArrayType(llvm_type(_BYTE), count * dtype.itemsize))
        memory.align, memory.type = 64, ir.PointerType()
        return Pointer(self, memory, dtype)

    def variable(self, first: Index) -> Variable:
        return Variable(self, self._entry, self.value(first))

    def label(self) -> Any:
        return self._function.append_basic_block()

    def resume_at(self, label: Any) -> None:
        """Goes on writing at a label, which the code so far falls into."""
        self.goto(label)
        self.builder.position_at_end(label)

    @property
    def has_left(self) -> bool:
        """Whether the code so far ends in a jump or a return."""
        return bool(self.builder.block.is_terminated)

    def goto(self, label: Any) -> None:
        if not self.has_left:
            self.builder.branch(label)

    def switch(self, index: Value, labels: Sequence[Any]) -> None:
        table = self.builder.switch(index.ir, labels[-1])
        for case, label in enumerate(labels[:-1]):
            table.add_case(self.constant(case).ir, label)

    def give(self, result: Index) -> None:
        if not self.has_left:
            self.builder.ret(self.value(result).ir)

    @contextmanager
    def when(self, condition: Value | bool, *, rarely: bool = False) -> Iterator[None]:
        test = condition if isinstance(condition, Value) else self.constant(condition, BOOL)
        with self.builder.if_then(test.ir, likely=False if rarely else None):
            yield

    def fail_if(self, condition: Value | bool) -> None:
        """Leaves a kernel, whose step is then handed to NumPy for the message."""
        with self.when(condition, rarely=True):
            self.on_failure()

    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, end = self.label(), self.label(), self.label()
        self.resume_at(test)
        self.builder.cbranch(condition().ir, body, end)
        self.builder.position_at_end(body)
        yield
        self.goto(test)
        self.builder.position_at_end(end)

    def range(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        if isinstance(start, int) and isinstance(stop, int) and stop <= start + step:
            yield from range(start, stop, step)
            return
        counter = self.variable(start)
        for _ in self.repeat_while(lambda: counter.value < stop):
            yield (current := counter.value)
            counter.value = current + step

    def nest(
        self, stops: Sequence[Index], starts: Sequence[Index] = ()
    ) -> Iterator[tuple[Index, ...]]:
        """Loops within loops, the first outermost."""
        if not stops:
            yield ()
            return
        for outer in self.range(starts[0] if starts else 0, stops[0]):
            yield from ((outer, *inner) for inner in self.nest(stops[1:], starts[1:]))

    def tiles(self, count: Index, width: int, start: Index = 0) -> Iterator[tuple[Index, int]]:
        """Covers `count` positions with (position, width). No tile reaches past the end.

        What is left after the full tiles is one narrower tile if `count` is known, and otherwise
        a loop over single positions.
        """
        whole = count // width * width
        for position in self.range(0, whole, width):
            yield start + position, width
        if isinstance(count, int):
            yield from [(start + whole, count % width)] * (count % width > 0)
        elif width > 1:
            for position in self.range(whole, count):
                yield start + position, 1

    def call(self, address: Index, *arguments: Index) -> Value:
        type = ir.FunctionType(_WORD, [_WORD] * len(arguments))
        function = self.builder.inttoptr(self.value(address).ir, type.as_pointer())
        return Value(
            self, self.builder.call(function, [self.value(x).ir for x in arguments]), INT64
        )

    def call_named(self, name: str, result: Any, arguments: Sequence[Any]) -> Any:
        """Calls an intrinsic, or a function of the C library."""
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [x.type for x in arguments]), name)
        return self.builder.call(self.module.globals[name], arguments)

    def checked(self, operation: str, a: Index, b: Index) -> tuple[Value, Value]:
        """A signed "add" or "mul", and whether it overflowed."""
        pair = getattr(self.builder, f"s{operation}_with_overflow")(
            *(self.value(x).ir for x in (a, b))
        )
        result, overflowed = (self.builder.extract_value(pair, part) for part in (0, 1))
        return Value(self, result, INT64), Value(self, overflowed, BOOL)

    def end_streaming(self) -> None:
        """Orders streamed stores before all later ones, which x86 does not do by itself."""
        if self.target.is_x86:
            self.call_named("llvm.x86.sse.sfence", ir.VoidType(), [])

    def pause(self) -> None:
        """Tells the CPU that this loop only waits."""
        if self.target.is_x86:
            self.call_named("llvm.x86.sse2.pause", ir.VoidType(), [])
        elif self.target.triple.startswith(("aarch64", "arm64")):
            self.call_named("llvm.aarch64.isb", ir.VoidType(), [self.constant(15, INT32).ir])


class Variable:
    """A value that changes in loops and branches. LLVM keeps it in a register."""

    def __init__(self, code: Code, entry: Any, first: Value) -> None:
        self._code, self._form = code, first
        self._cell = entry.alloca(first.ir.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(
            self._code, self._code.builder.load(self._cell), self._form.dtype, self._form.lanes
        )

    @value.setter
    def value(self, new: Index) -> None:
        self._code.builder.store(self._code.value(new).ir, self._cell)


class Pointer:
    """An address of elements. Adding to it counts in elements."""

    def __init__(self, code: Code, address: Any, dtype: DType) -> None:
        self._code = code
        self._ir = address
        self.dtype = dtype
        self._stored = _BYTE if dtype == BOOL else halves.BITS if is_half(dtype) else dtype

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        steps = [self._code.value(offset).ir]
        moved = self._code.builder.gep(self._ir, steps, source_etype=llvm_type(self._stored))
        return Pointer(self._code, moved, self.dtype)

    def __getitem__(self, offset: Index) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Index) -> None:
        (self + offset).store(self._code.value(value))

    @property
    def address(self) -> Value:
        return Value(self._code, self._code.builder.ptrtoint(self._ir, _WORD), INT64)

    def load(self, lanes: int = 1) -> Value:
        loaded = self._code.builder.load(self._ir, align=1, typ=llvm_type(self._stored, lanes))
        value = Value(self._code, loaded, self._stored, lanes)
        return Half(value, self.dtype) if is_half(self.dtype) else value.cast(self.dtype)

    def store(self, value: Value) -> None:
        value = value.rounded_to(self.dtype).bits if is_half(self.dtype) else value
        self._code.builder.store(value.cast(self._stored).ir, self._ir, align=1)

    def stream(self, vector: Value) -> None:
        """Stores an aligned vector past the caches. `Code.end_streaming` must follow."""
        stored = self._code.builder.store(vector.ir, self._ir, vector.lanes * self.dtype.itemsize)
        hint = self._code.module.add_metadata([self._code.constant(1, INT32).ir])
        stored.set_metadata("nontemporal", hint)

    def load_all(self, vectors: Sequence[tuple[int, int]]) -> list[Value]:
        """Takes each vector's offset and lanes."""
        return [(self + offset).load(lanes) for offset, lanes in vectors]

    def store_all(self, values: Sequence[Value]) -> None:
        """One after another."""
        for index, value in enumerate(values):
            (self + sum(earlier.lanes for earlier in values[:index])).store(value)

    def copy_from(self, source: Pointer, count: Index) -> None:
        self._bulk("llvm.memcpy.p0.p0.i64", source._ir, count)

    def clear(self, count: Index) -> None:
        self._bulk("llvm.memset.p0.i64", self._code.constant(0, _BYTE).ir, count)

    def _bulk(self, intrinsic: str, source: Any, count: Index) -> None:
        code = self._code
        size, volatile = code.value(count * self.dtype.itemsize), code.constant(0, BOOL)
        code.call_named(intrinsic, ir.VoidType(), [self._ir, source, size.ir, volatile.ir])

    def prefetch(self, count: int = 1) -> None:
        """Starts to bring elements into the second-level cache. They need not exist."""
        read, level, data = (self._code.constant(n, INT32).ir for n in (0, 2, 1))
        self._code.call_named("llvm.prefetch.p0", ir.VoidType(), [self._ir, read, level, data])
        for at in range(line := LINE_BYTES // self.dtype.itemsize, count, line):
            (self + at).prefetch()

    def atomic_load(self) -> Value:
        loaded = self._code.builder.load_atomic(self._ir, "seq_cst", 8, typ=_WORD)
        return Value(self._code, loaded, INT64)

    def atomic(self, operation: str, operand: Index) -> Value:
        """Applies "add", "or" or "xchg" to the word here, and gives what it held before."""
        old = self._code.builder.atomic_rmw(
            operation, self._ir, self._code.value(operand).ir, "seq_cst"
        )
        return Value(self._code, old, INT64)

    def atomic_replace(self, expected: int, new: int) -> Value:
        """Whether the word here was `expected`, and so is now `new`."""
        builder, words = self._code.builder, (self._code.constant(n).ir for n in (expected, new))
        outcome = builder.cmpxchg(self._ir, *words, "seq_cst", "seq_cst")
        return Value(self._code, builder.extract_value(outcome, 1), BOOL)
