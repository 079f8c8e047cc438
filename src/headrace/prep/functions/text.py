"""Mappers over rows of tokens. A Sparse gives a Sparse, and a Ragged or a matrix a Ragged."""

from __future__ import annotations

from typing import Any

from headrace.functional import strings
from headrace.functional.array import creation, maths
from headrace.functional.array.searching import sort, unique
from headrace.functional.ragged import Ragged, Sparse, length_of, picked
from headrace.functional.tables import Table
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, INTEGERS
from headrace.ops.operands import as_tensor, is_tensor
from headrace.prep.functions.structures import (
    Feature,
    as_rows,
    as_type,
    require_count,
    scope,
    values_of,
)
from headrace.prep.summaries.keyed import Counts
from headrace.prep.summaries.moments import Sum


def word_count(tokens: Feature, name: str | None = None) -> Tensor:
    """Counts the tokens in each row, as int64."""
    with scope(tokens, "word_count", name) as named:
        return named(as_type(as_rows(tokens).row_lengths(), INT64))


def ngrams(
    tokens: Feature, ngram_range: tuple[int, int], separator: str, name: str | None = None
) -> Any:
    """Returns the n-grams of each row of tokens, joined by `separator`.

    `ngram_range` gives the smallest and the largest n. The n-grams are ordered by their start, and
    then by their length.
    """
    with scope(values_of(tokens, "O"), "ngrams", name) as named:
        runs = _ngrams(as_rows(tokens), ngram_range, separator)
        return _like(tokens, runs._replace(values=named(runs.values)))


def bag_of_words(
    tokens: Feature, ngram_range: tuple[int, int], separator: str, name: str | None = None
) -> Any:
    """Returns the distinct n-grams of each row of tokens, in the order of first occurrence."""
    with scope(values_of(tokens, "O"), "bag_of_words", name) as named:
        runs = _ngrams(as_rows(tokens), ngram_range, separator)
        words, ids, _ = unique(runs.values)
        width = length_of(words)
        cells, _, _ = unique(runs.row_ids() * width + ids)
        return _like(tokens, _cut(named(picked(words, cells % width)), cells // width, runs))


def tfidf(
    x: Feature, vocab_size: int | Tensor, smooth: bool = True, name: str | None = None
) -> tuple[Any, Any]:
    """Computes TF-IDF weights for rows of token ids.

    A weight is the id's share of its row, times `1 + ln(rows / rows that contain the id)`.

    Args:
        x: Rows of integer ids, as a ragged or sparse feature or a matrix.
        vocab_size: The number of ids. Each id is taken modulo this number.
        smooth: Whether to add 1 to both counts of rows.
        name: A name for the result's node.

    Returns:
        The distinct ids of each row in ascending order, and their float32 weights. Both are
        `Sparse` if x is, and otherwise `Ragged`.

    Example:
        >>> def features(row):
        ...     ids, weights = hr.prep.tfidf(row["ids"], 3)
        ...     return {"ids": ids, "weights": weights}
        >>> data = {"ids": [[0, 2], [0]]}
        >>> hr.prep.analyze(features, data).run(data, "weights/values", backend="numpy").round(2)
        array([0.5, 0.7, 1. ], dtype=float32)
    """
    graph = values_of(x, INTEGERS).graph
    size = vocab_size if is_tensor(vocab_size) else require_count(vocab_size, "vocab_size")
    with scope(x, "tfidf", name) as named:
        rows, width = as_rows(x), as_type(as_tensor(graph, size, INT64), INT64)
        cells, _, counts = unique(sort(rows.row_ids() * width + rows.values.astype(INT64) % width))
        owners, ids, lengths = cells // width, cells % width, rows.row_lengths()
        documents = Sum()(creation.ones_like(lengths, dtype=FLOAT64)) + float(smooth)
        holding = Table(*Counts()(ids)).lookup(ids, 0).astype(FLOAT64) + float(smooth)
        shares = counts.astype(FLOAT64) / picked(lengths, owners).astype(FLOAT64)
        weights = named((shares * (maths.log(documents / holding) + 1)).astype(FLOAT32))
        distinct = _like(x, _cut(ids, owners, rows))
        return distinct, distinct._replace(values=weights)


def _like(given: Feature, rows: Ragged) -> Ragged | Sparse:
    return rows.to_sparse() if isinstance(given, Sparse) else rows


def _cut(values: Tensor, owners: Tensor, rows: Ragged) -> Ragged:
    return Ragged.from_row_ids(values, owners, length_of(rows.row_splits) - 1)


def _ngrams(rows: Ragged, ngram_range: tuple[int, int], separator: str) -> Ragged:
    least, most = ngram_range
    require_count(most, "The end of ngram_range", require_count(least, "Its start"))
    return strings.ngrams(rows, range(least, most + 1), separator=separator, order="start")
