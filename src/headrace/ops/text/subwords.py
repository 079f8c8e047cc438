"""Text as a language model's ids, by the tokenizers library."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError, extra
from headrace.ir import sizes
from headrace.ir.dtypes import INT64, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.text.family import shown


@immutable
class Tokenize(Op):
    """From a vector of text and the contents of a tokenizer.json to matrices of ids and a mask."""

    length: int | None  # of each row, where the tokenizer cuts and pads all to one
    name = "tokenize"

    def infer(self, check: Checker, x: TensorType, file: TensorType) -> tuple[TensorType, ...]:
        check.kind(x, "O")
        check.kind(file, "O")
        check.rank(file, 0, "the tokenizer")
        (rows,) = check.rank(x, 1, "the text")
        return (TensorType(INT64, (rows, self.length or sizes.unknown())),) * 2

    def evaluate(self, x: Array, file: Array) -> tuple[Array, Array]:
        try:
            texts = [text.decode() for text in x.tolist()]
        except UnicodeDecodeError as error:
            raise RunError(f"{shown(error.object)} is no UTF-8 text.") from None
        encoded = encoder_of(file.item()).encode_batch(texts)
        ids, mask = [row.ids for row in encoded], [row.attention_mask for row in encoded]
        shape = len(texts), self.length or max(map(len, ids), default=0)
        return np.array(ids, INT64).reshape(shape), np.array(mask, INT64).reshape(shape)


@functools.lru_cache(4)
def encoder_of(file: bytes) -> Any:
    with extra("text", "A tokenizer"):
        from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(file.decode())
    # Before version 1, on which other packages may insist, a tokenizer encodes by itself.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
