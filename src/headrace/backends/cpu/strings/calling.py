"""Turns a function that writes code into one that Python calls with arrays, without the GIL."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from headrace._immutable import immutable
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.compiler import Library, is_cached
from headrace.backends.cpu.llvm.target import Target, current_target, warmed_targets
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.backends.cpu.vm.memory import BYTE
from headrace.ir.dtypes import INT32, INT64, DType
from headrace.ir.packed import Packed

_WORD = 8


class Span(NamedTuple):
    """One string, in generated code."""

    start: Pointer
    length: Value

    def equals(self, other: Span) -> Value:
        code = self.length.code
        same = code.variable(self.length.equals(other.length))
        with code.when(same.value):
            is_two_words = (self.length >= _WORD) & (self.length <= 2 * _WORD)
            with code.when(is_two_words):  # as many keys are, and a call would take twice as long
                (a, b), (c, d) = self.outer_words(), other.outer_words()
                same.value = ((a ^ c) | (b ^ d)).equals(0)
            with code.when(~is_two_words):
                operands = [x.ir for x in (self.start.address, other.start.address, self.length)]
                order = code.call_named("memcmp", ir.IntType(32), operands)
                same.value = Value(code, order, INT32).equals(0)
        return same.value

    def outer_words(self) -> list[Value]:
        """The first eight bytes and the last eight, which may overlap."""
        starts = self.start, self.start + (self.length - _WORD)
        return [self.length.code.pointer(x.address)[0] for x in starts]


def _elements(code: Code, array: Value, dtype: DType = INT64) -> Pointer:
    """Where the elements lie of the NumPy array at this address, or 0 for none.

    Python would take longer to ask each array than most routines take to run. In NumPy's binary
    interface that pointer follows the header that all objects have.
    """
    address = code.variable(0)
    with code.when(~array.equals(0)):
        address.value = code.pointer(array + object.__basicsize__)[0]
    return code.pointer(address.value, dtype)


class Column:
    """A `Packed`, in generated code. It takes four of a routine's arguments."""

    def __init__(self, code: Code, words: Iterator[Value]) -> None:
        self._code = code
        self.offsets, self.data = _elements(code, next(words)), _elements(code, next(words), BYTE)
        self._codes, self.count = _elements(code, next(words)), next(words)

    def entry(self, position: Index) -> Value:
        entry = self._code.variable(position)
        with self._code.when(~self._codes.address.equals(0)):
            entry.value = self._codes[position]
        return entry.value

    def __getitem__(self, position: Index) -> Span:
        start = self.offsets[entry := self.entry(position)]
        return Span(self.data + start, self.offsets[entry + 1] - start)


Parameter = type[Column] | type[int] | DType


@immutable
class Generated:
    """A routine that is compiled at its first call. A dtype stands for an array's address."""

    name: str
    parameters: tuple[Parameter, ...] = field(repr=False)
    writer: Callable[..., None] = field(repr=False)
    header_bytes: int = object.__basicsize__  # in the cache's key, since builds of Python differ

    @property
    def arity(self) -> int:
        return sum(4 if kind is Column else 1 for kind in self.parameters)

    def write(self, code: Code) -> None:
        words = iter(code.arguments)

        def argument(kind: Parameter) -> Column | Pointer | Value:
            if isinstance(kind, np.dtype):
                return _elements(code, next(words), kind)
            return Column(code, words) if kind is Column else next(words)

        self.writer(code, *map(argument, self.parameters))

    def __call__(self, *arguments: Any) -> int:
        """Arrays must be contiguous, and in the stated dtype. None is the address 0."""
        words: list[Any] = []
        for x in arguments:
            words += (x.offsets, x.data, x.wide_codes, x.size) if isinstance(x, Packed) else (x,)
        _, function = _linked(self, current_target())
        return int(function(*[id(x) if type(x) is np.ndarray else x or 0 for x in words]))


GENERATED: list[Generated] = []


def generated(*parameters: Parameter) -> Callable[[Callable[..., None]], Generated]:
    def register(writer: Callable[..., None]) -> Generated:
        GENERATED.append(Generated(writer.__name__, parameters, writer))
        return GENERATED[-1]

    return register


@functools.cache
def _linked(routine: Generated, host: Target) -> tuple[Library, Any]:
    warmed = (target for target in warmed_targets() if is_cached([routine], target))
    library = Library([routine], next(warmed, host))
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * routine.arity)
    return library, signature(library.address(routine))
