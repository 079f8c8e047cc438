"""Ops on strings."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from headrace.formats.common.registry import chosen, require
from headrace.formats.onnx.read.ops.operands import Ints, shape, shaped
from headrace.formats.onnx.read.registry import converts
from headrace.functional import strings
from headrace.functional.array import maths
from headrace.functional.array.creation import arange, full, ones_like
from headrace.functional.array.indexing import scatter_nd
from headrace.functional.array.manipulation import broadcast_to, concat, pad, reshape, stack
from headrace.functional.array.searching import boolean_mask
from headrace.functional.tables import Table
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, STRING


def encoded(texts: Sequence[str]) -> list[bytes]:
    """Text attributes as the file has them, even where they are not UTF-8."""
    return [text.encode(errors="surrogateescape") for text in texts]


@converts("StringConcat")
def joined(a: Tensor, b: Tensor) -> Tensor:
    return strings.join([a, b])


@converts("RegexFullMatch")
def matches(x: Tensor, *, pattern: str) -> Tensor:
    return strings.regex_match(x, pattern)


@converts("StringSplit")
def split(x: Tensor, *, delimiter: str = "", maxsplit: int | None = None) -> list[Tensor]:
    rows = strings.split(reshape(x, [-1]), delimiter, maxsplit=maxsplit)
    if not delimiter:  # a limited split ends with an empty rest, as TensorFlow's does
        rows = rows.filter(maths.not_equal(rows.values, b""))
    tokens = rows.to_dense()
    sizes = concat([shape(x), shape(tokens)[1:]])
    return [reshape(tokens, sizes), reshape(rows.row_lengths().astype(INT64), shape(x))]


def _places(keys: Tensor, x: Tensor) -> Tensor:
    """Where each element stands among the keys, or -1."""
    return Table.of_positions(keys).lookup(x, -1)


@converts("StringNormalizer")
def normalised(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "en_US",
    stopwords: Sequence[str] = (),
) -> Tensor:
    """If every word is dropped, one empty string is left."""
    changes = {"NONE": None, "LOWER": strings.lower, "UPPER": strings.upper}
    change, words = chosen(changes, case_change_action, "case_change_action"), reshape(x, [-1])
    unicode = locale not in ("C", "POSIX")
    if stopwords:
        pair = x.graph.constant(encoded(stopwords), STRING), words
        seen = pair if is_case_sensitive else [strings.lower(z, unicode=unicode) for z in pair]
        words = boolean_mask(words, _places(*seen) < 0)
        words = pad(words, stack([0, maths.maximum(1 - shape(words)[0], 0)])[None])
    words = change(words, unicode=unicode) if change else words
    return reshape(words, concat([shape(x)[:-1], shape(words)]))


@converts("TfIdfVectorizer")
def ngram_counts(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    """An n-gram is looked up as the number whose digits are its tokens' places in the pool."""
    require(mode in ("TF", "IDF", "TFIDF"), f"the mode '{mode}'")
    pool = np.array(encoded(pool_strings), STRING) if pool_strings else np.array(pool_int64s, INT64)
    vocabulary, digits = np.unique(pool, return_inverse=True)
    base, graph, width = len(vocabulary) + 1, x.graph, max(ngram_indexes) + 1
    require(base ** min(max_gram_length, len(ngram_counts)) < 2**63, "a pool of this size")
    rows = shaped(x if pool_strings else x.astype(INT64), -1, shape(x)[-1])
    tokens = _places(graph.constant(vocabulary), rows) + 1
    counts, first = full((shape(rows)[0], width + 1), 0, dtype=FLOAT32), 0
    for length, grams in enumerate(np.split(digits + 1, ngram_counts[1:]), 1):
        keys = grams.reshape(-1, length) @ base ** np.arange(length)
        columns = np.array(ngram_indexes[first : (first := first + len(keys))], INT64)
        if len(keys) and min_gram_length <= length <= max_gram_length:
            table = Table(graph.constant(keys), graph.constant(columns))
            for gap in range(1, max_skip_count + 2 if length > 1 else 2):
                counts = _counted(counts, table.lookup(_grams(tokens, length, gap, base), width))
    found = counts[:, :width] if mode != "IDF" else maths.minimum(counts[:, :width], 1)
    if weights and mode != "TF":
        found = found * np.array(weights, FLOAT32)
    return reshape(found, concat([shape(x)[:-1], [width]]))


def _grams(tokens: Tensor, length: int, gap: int, base: int) -> Tensor:
    count = maths.maximum(shape(tokens)[1] - (length - 1) * gap, 0)
    parts: list[Tensor] = [tokens[:, i * gap : i * gap + count] * base**i for i in range(length)]
    return functools.reduce(maths.add, parts)


def _counted(counts: Tensor, columns: Tensor) -> Tensor:
    rows = broadcast_to(arange(shape(columns)[0])[:, None], shape(columns))
    ones = ones_like(columns, dtype=counts.dtype)
    return scatter_nd(counts, stack([rows, columns], axis=-1), ones, mode="add")
