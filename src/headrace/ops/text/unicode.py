"""Strings as rows of code points, and back."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir import sizes
from headrace.ir.dtypes import INT32, INT64, INTEGERS, STRING, Array
from headrace.ir.op import Checker, Op
from headrace.ir.packed import offsets_of, strings_array
from headrace.ir.types import TensorType
from headrace.ops.indexing.row_splits import require_splits, row_count
from headrace.ops.text.family import shown

Encoding: TypeAlias = Literal[
    "utf-8", "utf-16-be", "utf-16-le", "utf-32-be", "utf-32-le", "latin-1", "ascii"
]
Errors: TypeAlias = Literal["replace", "ignore", "strict"]

REPLACEMENT = 0xFFFD
_LAST_CODE_POINT = 0x10FFFF


@immutable
class Decode(Op):
    """A Unicode decoder: from a vector to code points, their row splits and their byte offsets."""

    encoding: Encoding
    errors: Errors
    replacement: int
    name = "unicode_decode"
    checks_values = True

    def infer(self, check: Checker, x: TensorType) -> tuple[TensorType, ...]:
        check.kind(x, "O")
        (rows,), found = check.rank(x, 1), (sizes.unknown(),)
        return TensorType(INT32, found), TensorType(INT64, (rows + 1,)), TensorType(INT64, found)

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        rows = [list(self._characters(text)) for text in x.tolist()]
        pairs = np.array(list(itertools.chain.from_iterable(rows)), INT64).reshape(-1, 2)
        return pairs[:, 0].astype(INT32), offsets_of(map(len, rows)), pairs[:, 1]

    def _characters(self, text: bytes) -> Iterator[tuple[int, int]]:
        position, view = 0, memoryview(text)
        while position < len(text):
            try:
                good, resumed = str(view[position:], self.encoding), None
            except UnicodeDecodeError as error:
                good = str(view[position : position + error.start], self.encoding)
                resumed = position + error.end
            for character in good:
                yield ord(character), position
                position += len(character.encode(self.encoding))
            if resumed is not None:
                if self.errors == "strict":
                    raise RunError(f"{shown(text)} is not {self.encoding}, at byte {position}.")
                if self.errors == "replace":
                    yield self.replacement, position
                position = resumed


@immutable
class Encode(Op):
    """A Unicode encoder: from code points and their row splits to one string a row."""

    encoding: Encoding
    errors: Errors
    replacement: int
    name = "unicode_encode"
    checks_values = True

    def infer(self, check: Checker, codes: TensorType, splits: TensorType) -> TensorType:
        check.kind(codes, INTEGERS)
        check.rank(codes, 1, "the code points")
        return TensorType(STRING, (row_count(check, splits),))

    def evaluate(self, codes: Array, splits: Array) -> Array:
        require_splits(splits, len(codes))
        characters = list(map(self._character, codes.tolist()))
        bounds = itertools.pairwise(splits.tolist())
        return strings_array("".join(characters[a:b]).encode(self.encoding) for a, b in bounds)

    def _character(self, code: int) -> str:
        if 0 <= code <= _LAST_CODE_POINT and not 0xD800 <= code <= 0xDFFF:
            return chr(code)
        if self.errors == "strict":
            raise RunError(f"{code} is not the code point of a character.")
        return chr(self.replacement) if self.errors == "replace" else ""
