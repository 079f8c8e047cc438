"""Ops that cut strings into rows of tokens, and put tokens together."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.ir import sizes
from headrace.ir.dtypes import INT64, STRING, Array
from headrace.ir.op import Checker, Op
from headrace.ir.packed import offsets_of, strings_array
from headrace.ir.types import TensorType
from headrace.ops.indexing.row_splits import require_splits, row_count
from headrace.ops.text.editing import broadcast_strings
from headrace.ops.text.family import require_settings, shaped

Order: TypeAlias = Literal["width", "start"]


def _rows_type(rows: sizes.Dim) -> tuple[TensorType, TensorType]:
    return TensorType(STRING, (sizes.unknown(),)), TensorType(INT64, (rows + 1,))


def _from_rows(rows: list[list[bytes]]) -> tuple[Array, Array]:
    return strings_array(itertools.chain.from_iterable(rows)), offsets_of(map(len, rows))


def _rows(tokens: Array, splits: Array) -> list[list[bytes]]:
    require_splits(splits, len(tokens))
    items = tokens.tolist()
    return [items[a:b] for a, b in itertools.pairwise(splits.tolist())]


class Tokeniser(Op):
    """A tokeniser: from a vector and a separator to tokens and their row splits."""

    def cutter(self, separator: bytes) -> Callable[[bytes], list[bytes]]:
        raise NotImplementedError

    def infer(self, check: Checker, x: TensorType, separator: TensorType) -> tuple[TensorType, ...]:
        check.kind(x, "O")
        require_settings(check, separator)
        return _rows_type(*check.rank(x, 1))

    def evaluate(self, x: Array, separator: Array) -> tuple[Array, Array]:
        return _from_rows(list(map(self.cutter(separator.item()), x.tolist())))


@immutable
class SplitAt(Tokeniser):
    """A split at a separator, at most `limit` times. An empty one is any run of white space."""

    limit: int | None
    name = "split_at"

    def cutter(self, separator: bytes) -> Callable[[bytes], list[bytes]]:
        limit = -1 if self.limit is None else self.limit
        if not limit:
            return lambda s: [s]
        if separator or limit < 0:
            return lambda s: s.split(separator or None, limit)

        def words_and_rest(text: bytes) -> list[bytes]:
            words = text.split(None, limit)
            return [*words, b""] if len(words) == limit else words

        return words_and_rest


@immutable
class SplitAtAny(Tokeniser):
    """A split at each byte of the separator or, if it has none, between all bytes."""

    skip_empty: bool
    name = "split_at_any"

    def cutter(self, separator: bytes) -> Callable[[bytes], list[bytes]]:
        if not separator:
            return lambda s: [s[i : i + 1] for i in range(len(s))]
        first = separator[:1]
        unified = bytes.maketrans(separator, first * len(separator))

        def cut(text: bytes) -> list[bytes]:
            tokens = text.translate(unified).split(first) if text else []
            return [token for token in tokens if token or not self.skip_empty]

        return cut


@immutable
class Join(Op):
    """An elementwise join of strings: takes a separator, and tensors that broadcast."""

    name = "join"
    batch_axes = None

    def infer(self, check: Checker, separator: TensorType, *parts: TensorType) -> TensorType:
        require_settings(check, separator)
        check.same_dtype(separator, *parts)
        return broadcast_strings(check, *parts)

    def evaluate(self, separator: Array, *parts: Array) -> Array:
        arrays = np.broadcast_arrays(*parts)
        rows = zip(*(x.ravel().tolist() for x in arrays), strict=True)
        return shaped(map(separator.item().join, rows), arrays[0].shape)


@immutable
class JoinRows(Op):
    """A join of each ragged row into one string: (tokens, row splits, separator)."""

    name = "join_rows"
    checks_values = True

    def infer(
        self, check: Checker, tokens: TensorType, splits: TensorType, separator: TensorType
    ) -> TensorType:
        check.kind(tokens, "O")
        check.rank(tokens, 1, "the tokens")
        require_settings(check, separator)
        return TensorType(STRING, (row_count(check, splits),))

    def evaluate(self, tokens: Array, splits: Array, separator: Array) -> Array:
        return strings_array(map(separator.item().join, _rows(tokens, splits)))


@immutable
class NGrams(Op):
    """The n-grams of ragged rows: (tokens, row splits, separator, left pad, right pad).

    Each side of a row is padded with up to `padding` tokens, or with as many as fit if that is
    negative. With `keep_short`, a row that has tokens but no n-gram gives itself as one.
    """

    widths: tuple[int, ...]
    order: Order
    padding: int
    keep_short: bool
    name = "ngrams"
    checks_values = True

    def infer(
        self, check: Checker, tokens: TensorType, splits: TensorType, *settings: TensorType
    ) -> tuple[TensorType, ...]:
        check.kind(tokens, "O")
        check.rank(tokens, 1, "the tokens")
        require_settings(check, *settings)
        if min(self.widths, default=1) < 1:
            check.fail(f"the widths of n-grams must be positive, not {list(self.widths)}.")
        return _rows_type(row_count(check, splits))

    def evaluate(self, tokens: Array, splits: Array, *settings: Array) -> tuple[Array, Array]:
        separator, left, right = (setting.item() for setting in settings)
        rows = [self._windows(row, left, right) for row in _rows(tokens, splits)]
        return _from_rows([list(map(separator.join, row)) for row in rows])

    def pads(self, width: int) -> int:
        """How many tokens are put on each side of a row, for the n-grams of one width."""
        return width - 1 if self.padding < 0 else min(self.padding, width - 1)

    def _windows(self, row: list[bytes], left: bytes, right: bytes) -> list[list[bytes]]:
        windows = []
        for width in self.widths:
            padded = [left] * self.pads(width) + row + [right] * self.pads(width)
            windows += [(i, padded[i : i + width]) for i in range(len(padded) - width + 1)]
        if self.order == "start":
            windows.sort(key=lambda window: window[0])
        if self.keep_short and row and not windows:
            return [[left] * self.padding + row + [right] * self.padding]
        return [window for _, window in windows]
