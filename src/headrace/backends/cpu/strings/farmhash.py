"""FarmHash's Fingerprint64 as generated code. The function is frozen by its authors, so every
constant and rotation here is fixed, and the tests hold it to their library at every length."""

from __future__ import annotations

import numpy as np

from headrace.backends.cpu.llvm.code import Code
from headrace.backends.cpu.llvm.values import Index, Value

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED = 81
_BLOCK = 64
_WORD = np.dtype(np.uint64)


class _Text:
    """The bytes at an address. Indexing reads the word that starts at a byte."""

    def __init__(self, address: Value) -> None:
        self.address = address

    def __add__(self, offset: Index) -> _Text:
        return _Text(self.address + offset)

    def __getitem__(self, offset: Index) -> Value:
        return self.read(offset, 8)

    def read(self, offset: Index, width: int) -> Value:
        pointer = self.address.code.pointer(self.address + offset, np.dtype(f"u{width}"))
        return pointer.load().cast(_WORD)


def fingerprint(code: Code, address: Value, length: Value) -> Value:
    text, count = _Text(address), length.cast(_WORD)
    result, done = code.variable(code.constant(_K2, _WORD)), code.label()
    formulas = {8: _from_8, 4: _from_4, 1: _from_1}
    with code.when(length > 16):
        for least, formula in {65: _from_65, 33: _from_33, 17: _from_17}.items():
            with code.when(length >= least):
                result.value = formula(text, count)
                code.goto(done)
    for least, formula in formulas.items():
        with code.when(length >= least):
            result.value = formula(text, count)
            code.goto(done)
    code.resume_at(done)
    return result.value


def _rotated(x: Value, bits: int) -> Value:
    return x >> bits | x << 64 - bits


def _mixed(x: Value) -> Value:
    return x ^ x >> 47


def _paired(u: Value, v: Value, factor: Value) -> Value:
    return _mixed((v ^ _mixed((u ^ v) * factor)) * factor) * factor


def _factor(count: Value) -> Value:
    return count * 2 + _K2


def _from_1(text: _Text, count: Value) -> Value:
    first, middle, last = (text.read(at, 1) for at in (0, count >> 1, count - 1))
    return _mixed((first + (middle << 8)) * _K2 ^ (count + (last << 2)) * _K0) * _K2


def _from_4(text: _Text, count: Value) -> Value:
    return _paired(count + (text.read(0, 4) << 3), text.read(count - 4, 4), _factor(count))


def _from_8(text: _Text, count: Value) -> Value:
    head, tail, factor = text[0] + _K2, text[count - 8], _factor(count)
    return _paired(_rotated(tail, 37) * factor + head, (_rotated(head, 25) + tail) * factor, factor)


def _folded(a: Value, b: Value, c: Value, d: Value, salt: Index) -> tuple[Value, Value]:
    return _rotated(a + b, 43) + _rotated(c, 30) + d, a + _rotated(b + salt, 18) + c


def _ends(text: _Text, count: Value, head: Value) -> tuple[Value, Value]:
    """The first and the last 16 bytes, folded into two words."""
    return _folded(head, text[8], text[count - 8] * _factor(count), text[count - 16] * _K2, _K2)


def _from_17(text: _Text, count: Value) -> Value:
    return _paired(*_ends(text, count, text[0] * _K1), _factor(count))


def _from_33(text: _Text, count: Value) -> Value:
    head, factor = text[0] * _K2, _factor(count)
    low, high = _ends(text, count, head)
    third = (low + text[count - 32]) * factor
    fourth = (_paired(low, high, factor) + text[count - 24]) * factor
    return _paired(*_folded(text[16] * factor, text[24], third, fourth, head), factor)


def _half_block(text: _Text, a: Value, b: Value) -> tuple[Value, Value]:
    start = a + text[0]
    total = start + text[8] + text[16]
    return total + text[24], _rotated(b + start + text[24], 21) + _rotated(total, 44) + start


def _after_block(text: _Text, state: list[Value], factor: Index, weight: int) -> list[Value]:
    x, y, z, v0, v1, w0, w1 = state
    x = _rotated(x + y + v0 + text[8], 37) * factor ^ w1 * weight
    y = _rotated(y + v1 + text[48], 42) * factor + v0 * weight + text[40]
    z = _rotated(z + w0, 33) * factor
    first = _half_block(text, v1 * factor, x + w0)
    return [z, y, x, *first, *_half_block(text + 32, z + w1, y + text[16])]


def _from_65(text: _Text, count: Value) -> Value:
    code, seed, zero = count.code, count.like(_SEED), count.like(0)
    y = seed * _K1 + 113
    first = [seed * _K2 + text[0], y, _mixed(y * _K2 + 113) * _K2, zero, zero, zero, zero]
    state = [code.variable(word) for word in first]
    for start in code.range(0, count - _BLOCK, _BLOCK):
        following = _after_block(text + start, [word.value for word in state], _K1, 1)
        for word, value in zip(state, following, strict=True):
            word.value = value
    x, y, z, v0, v1, w0, w1 = (word.value for word in state)
    factor = ((z & 0xFF) << 1) + _K1
    w0 += (count - 1) & (_BLOCK - 1)
    last = [x, y, z, v0 + w0, v1, v0 + w0 * 2, w1]
    x, y, z, v0, v1, w0, w1 = _after_block(text + (count - _BLOCK), last, factor, 9)
    low, high = _paired(v0, w0, factor), _paired(v1, w1, factor)
    return _paired(low + _mixed(y) * _K0 + z, high + x, factor)
