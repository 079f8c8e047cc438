"""Splits that follow a column: in proportion to its classes, by its groups, or at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from headrace.data import times
from headrace.data.slices import coded
from headrace.data.source import Array, Form, Kept, Source
from headrace.data.splitting import ChosenShare, Share, permutation, stratified
from headrace.errors import DataError

Rule: TypeAlias = Callable[[Array, Kept, Share], Array]
"""From a column's cells to whether each row is held out."""

_BATCH_ROWS = 1 << 16


def split_by(source: Source, rule: Rule, name: str, share: Share) -> tuple[Source, Source]:
    """This reads the column once, and keeps a byte for each row."""
    source = source.repeatable()
    source.require_passes(3)
    column = source.kept(name)
    with contextlib.closing(source.batches({column: Form()}, _BATCH_ROWS)) as batches:
        cells = np.concatenate([np.atleast_1d(np.asarray(batch[column])) for batch in batches])
    chosen = rule(cells, column, share)
    if chosen.all() or not chosen.any():
        raise DataError(
            f"A split of {len(cells)} rows by the column '{name}' leaves one side empty. "
            "Give more rows, another fraction or another column."
        )
    training, held_out = (ChosenShare(share.fraction, share.seed, x, chosen) for x in (False, True))
    return source.share(training), source.share(held_out)


def in_proportion(cells: Array, column: Kept, share: Share) -> Array:
    return stratified(coded(cells, column)[1], share.fraction, share.seed)


def whole_groups(cells: Array, column: Kept, share: Share) -> Array:
    """Groups in a random order, as many as bring the rows nearest to the fraction."""
    keys, codes = coded(cells, column)
    return _last(permutation(len(keys), share.seed)[codes], share.fraction)


def latest(cells: Array, column: Kept, share: Share) -> Array:
    """The rows after the time that comes nearest to the fraction."""
    keys, codes = coded(cells, column)
    if keys[-1] is None:
        raise DataError(
            f"The column '{column.name}' has no time in row {codes.argmax()}, so that row is "
            "neither early nor late. Fill it in, or leave the row out."
        )
    if isinstance(keys[-1], str):
        codes = np.unique(_seconds(list(map(str, keys)), column), return_inverse=True)[1][codes]
    return _last(codes, share.fraction)


def _last(codes: Array, fraction: float) -> Array:
    """The rows from some code on. Each side gets a code, if there are two."""
    later = len(codes) - np.cumsum(np.bincount(codes))[:-1]
    cut = np.abs(later - fraction * len(codes)).argmin() if len(later) else 0
    return np.asarray(codes > cut)


def _seconds(texts: list[str], column: Kept) -> list[Any]:
    order = times.order_shown(text.strip() for text in texts)
    try:
        return [times.time_of(text.strip(), order).timestamp() for text in texts]
    except times.UnreadableTime as error:
        format = next(iter(error.formats), "%d/%m/%Y")
        raise DataError(
            f"In the column '{column.name}', {error}. Correct it, or give the format, as in "
            f"hr.data.table(..., types={{{column.name!r}: {format!r}}})."
        ) from None
