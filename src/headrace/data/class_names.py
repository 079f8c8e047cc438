"""Labels that are the names of a model's classes, as their numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

import numpy as np

from headrace.data.folders import ImageFolder
from headrace.data.source import Array, Batches, Column, Epoch, Form, Forms, Source, SourceWrapper
from headrace.errors import DataError, quoted

LABEL = "label"
_TELLING_ROWS = 4096


def with_numbered_labels(source: Source, classes: Sequence[str]) -> Source:
    if isinstance(source, ImageFolder):
        return source.numbered_by(classes)
    if isinstance(source, _Numbered) or LABEL not in set(source.columns_spelt_as([LABEL])):
        return source
    sample = source.sample(LABEL)
    if isinstance(next(sample.flat, None), str | bytes):
        return _Numbered(source, classes)
    if not source.labels_are_places and sample.shape[1:] in ((), (1,)):
        _require_one_reading(source, sample, classes)
    return source


def _require_one_reading(source: Source, sample: Array, classes: Sequence[str]) -> None:
    """Classes may be named by numbers, as 1, 2 and 5 are, which then differ from their places."""
    places = {int(name): place for place, name in enumerate(classes) if name.isdecimal()}
    if len(places) < len(classes) or all(name == place for name, place in places.items()):
        return
    if source.is_table:
        with contextlib.closing(source.batches({LABEL: Form()}, _TELLING_ROWS)) as batches:
            sample = next(batches)[LABEL]
    if np.isin(sample, list(places)).all():
        raise DataError(
            f"The numbers in the column '{LABEL}' may be the names of the model's classes, "
            f"{quoted(classes)}, or their places from 0. Give the names as text, as in "
            f"hr.data.table(..., types={{'{LABEL}': 'string'}}), or set g.classes = () for places."
        )


def _is_label(column: Column) -> bool:
    """A column's key may be a tensor, for which `==` compares elements."""
    return isinstance(column, str) and column == LABEL


class _Numbered(SourceWrapper):
    """A source whose class names are replaced by their indices."""

    def __init__(self, source: Source, classes: Sequence[str]) -> None:
        self._source, self._classes = source, classes
        self._numbers = {key: n for n, name in enumerate(classes) for key in (name, name.encode())}

    @property
    def columns(self) -> tuple[Column, ...]:
        return self._source.columns

    def whole(self, column: Column) -> Array | None:
        values = self._source.whole(column)
        return self._numbered(values) if _is_label(column) and values is not None else values

    def columns_spelt_as(self, names: Iterable[str]) -> tuple[Column, ...]:
        return self._source.columns_spelt_as([*names, LABEL])

    def require_columns(self, wanted: Iterable[Column]) -> None:
        self._source.require_columns(wanted)

    def _around(self, source: Source) -> Source:
        return _Numbered(source, self._classes)

    def _batches(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches:
        as_text = {column: Form() if _is_label(column) else form for column, form in forms.items()}
        with contextlib.closing(self._source.batches(as_text, size, epoch)) as batches:
            for batch in batches:
                yield batch | {LABEL: self._numbered(batch[LABEL])} if LABEL in batch else batch

    def _numbered(self, names: Array) -> Array:
        try:
            numbers = [self._numbers[name] for name in names.ravel().tolist()]
        except KeyError as error:
            raise DataError(
                f"The column '{LABEL}' has {error}, which is none of the model's classes, "
                f"{quoted(self._classes)}."
            ) from None
        return np.array(numbers, np.int32).reshape(names.shape)
