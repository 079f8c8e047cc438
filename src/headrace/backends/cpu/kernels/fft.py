"""The FFT: Stockham's mixed-radix passes in float64, with one signal in each lane of a vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import WORKSPACE_BYTES, Kernel, Scope
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir.dtypes import FLOAT64, Array, DType
from headrace.ir.op import Op
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims

_TERM_BYTES = 4 * FLOAT64.itemsize  # in one lane: both parts, before and after a pass


def signals_a_task(length: int, most: int) -> int:
    """How many signals fit the workspace side by side: a power of two."""
    return min(most, 1 << (WORKSPACE_BYTES // (_TERM_BYTES * length)).bit_length() - 1)


@immutable
class RootsOfUnity(Op):
    """The table of exp(-2 pi i k / length), as pairs of a real and an imaginary part."""

    length: int
    name = "roots_of_unity"

    def evaluate(self) -> Array:
        turns, rest = np.divmod(4 * np.arange(self.length), self.length)  # so quarters are exact
        roots = np.exp(-0.5j * np.pi * rest / self.length) * np.array([1, -1j, -1, 1j])[turns]
        return np.stack([roots.real, roots.imag], axis=-1)


class _Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: _Complex) -> _Complex:
        real = self.real.fma(other.real, -(self.imag * other.imag))
        return _Complex(real, self.real.fma(other.imag, self.imag * other.real))


class _Terms(NamedTuple):
    """Complex numbers in memory, each as a vector of real parts and one of imaginary parts."""

    memory: Pointer
    lanes: int

    def get(self, at: Index) -> _Complex:
        return _Complex(
            *((self.memory + (2 * at + i) * self.lanes).load(self.lanes) for i in (0, 1))
        )

    def put(self, at: Index, term: _Complex) -> None:
        (self.memory + 2 * at * self.lanes).store_all(term)


@immutable
class Stockham(Kernel):
    """A Fourier transform of each row, as `name` is in NumPy.

    Pointers: the roots of unity; the parts of the input, of which "rfft" has only the real one; and
    those of the output, of which "irfft" has only the real one.
    """

    name: str
    dtype: DType
    length: int
    radices: tuple[int, ...]  # its factors
    rows: Dim
    given: Dim  # the terms of an input's row that are used
    stride: Dim  # all its terms
    lanes: int

    uses_workspace = True

    @property
    def operands(self) -> Sequence[DType]:
        return FLOAT64, *[self.dtype] * (3 if "rfft" in self.name else 4)

    @property
    def grid(self) -> Dims:
        return (ceil_divide(self.rows, self.lanes),)

    @property
    def cycles(self) -> Dim:
        return self.grid[0] * self.length * (sum(self.radices) + 4 * self.lanes)

    def task(self, scope: Scope, block: Index) -> None:
        code, (roots, *parts), length = scope.code, scope.pointers, self.length
        inputs = 1 if self.name == "rfft" else 2
        # The last block repeats its last row.
        rows = [smaller(block * self.lanes + i, scope(self.rows) - 1) for i in range(self.lanes)]
        memory = scope.workspace(FLOAT64)
        terms, spare = (_Terms(memory + i * 2 * length * self.lanes, self.lanes) for i in (0, 1))
        self._load(scope, parts[:inputs], rows, terms)
        done = 1
        for radix in self.radices:
            _write_pass(code, _Terms(roots, 1), terms, spare, length, radix, done)
            terms, spare, done = spare, terms, done * radix

        width = length // 2 + 1 if self.name == "rfft" else length
        for at in code.range(0, width):
            real, imag = terms.get(at)
            values = (real / length, -imag / length) if self._is_inverse else (real, imag)
            for output, part in zip(parts[inputs:], values, strict=False):
                for row, value in zip(rows, part.cast(self.dtype).scalars(), strict=True):
                    output[row * width + at] = value

    @property
    def _is_inverse(self) -> bool:
        """That is the forward transform between two conjugations."""
        return self.name.startswith("i")

    def _load(self, scope: Scope, parts: list[Pointer], rows: list[Index], terms: _Terms) -> None:
        code, length, stride = scope.code, self.length, scope(self.stride)
        terms.memory.clear(2 * length * self.lanes)
        for at in code.range(0, scope(self.given)):
            real, *others = (
                Value.packed([x[row * stride + at] for row in rows]).cast(FLOAT64) for x in parts
            )
            imag = others[0] if others else real.like(0)
            if self.name == "irfft":  # the other half mirrors this one
                is_own_mirror = code.value(at).equals(0) | code.value(2 * at).equals(length)
                imag = is_own_mirror.select(imag.like(0), imag)
                with code.when(~is_own_mirror):
                    terms.put(length - at, _Complex(real, imag))
            terms.put(at, _Complex(real, -imag if self._is_inverse else imag))


def _write_pass(
    code: Code, roots: _Terms, source: _Terms, target: _Terms, length: int, radix: int, done: int
) -> None:
    """One pass of butterflies. `done` is the product of the earlier passes' radices."""
    apart = length // radix
    for group, offset in code.nest([apart // done, done]):
        first, into = group * done + offset, group * done * radix + offset
        if radix in (2, 4):
            sums = _butterfly([source.get(first + k * apart) for k in range(radix)])
            for j, total in enumerate(sums):
                target.put(
                    into + j * done, total.times(roots.get(j * group * done)) if j else total
                )
            continue
        for out in code.range(0, radix):
            real, imag = map(code.variable, source.get(first))
            turn = code.variable(0)
            for k in code.range(1, radix):
                following = turn.value + out * apart
                turn.value = (following < length).select(following, following - length)
                term = source.get(first + k * apart).times(roots.get(turn.value))
                real.value, imag.value = term.plus(_Complex(real.value, imag.value))
            total = _Complex(real.value, imag.value)
            target.put(into + out * done, total.times(roots.get(out * group * done)))


def _butterfly(terms: list[_Complex]) -> list[_Complex]:
    """The transform of two or four terms."""
    if len(terms) == 2:
        return [terms[0].plus(terms[1]), terms[0].minus(terms[1])]
    even, odd = _butterfly(terms[::2]), _butterfly(terms[1::2])
    turned = _Complex(odd[1].imag, -odd[1].real)  # times -i
    return [
        even[0].plus(odd[0]),
        even[1].plus(turned),
        even[0].minus(odd[0]),
        even[1].minus(turned),
    ]
