"""Labelled examples to train on, and others to report on."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.data.folders import ImageFolder
from headrace.data.opening import as_source
from headrace.data.source import Array, Column, Form, Source, listed, matching, name_of
from headrace.data.splitting import Share
from headrace.errors import DataError, quoted
from headrace.functional.tensor import Tensor

LABEL = "label"
_BLOCK_ROWS = 4096


class LabelledSplit(NamedTuple):
    """Training and held-out data. The column LABEL of each source numbers the classes."""

    training: Source
    held_out: Source
    classes: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"classes: {quoted(self.classes, most=20)}\n"
            f"examples: {self.training.rows} to train on, {self.held_out.rows} held out"
        )


def examples_of(
    source: Source, classes: tuple[str, ...], held_out: Source | float, seed: int
) -> LabelledSplit:
    """`held_out` is other data, or the fraction to take from this."""
    if not isinstance(held_out, Source):
        labels = labels_of(source)
        source, held_out = (
            source.share(_StratifiedShare(held_out, seed, side, labels)) for side in (False, True)
        )
    counts = np.bincount(labels_of(source), minlength=len(classes))
    if empty := [name for name, count in zip(classes, counts, strict=True) if not count]:
        raise DataError(f"The class {quoted(empty)} has no examples. Add some, or remove it.")
    if len(classes) < 2:
        raise DataError("A classifier needs examples of two classes or more to train on.")
    return LabelledSplit(source, held_out, classes)


@dataclass(frozen=True)
class _StratifiedShare(Share):
    """Holds out the fraction of each class, to within a row, but never its last example."""

    labels: Array

    def mask(self, first: int, count: int) -> NDArray[np.bool_]:
        sizes = np.bincount(self.labels)
        wanted = np.diff(np.round(np.cumsum(sizes) * self.fraction), prepend=0).astype(int)
        shuffled = np.random.default_rng(self.seed).permutation(len(self.labels))
        taken = np.zeros(len(self.labels), bool)
        for label, number in enumerate(np.minimum(wanted, sizes - 1)):
            taken[shuffled[self.labels[shuffled] == label][:number]] = True
        return (taken if self.held_out else ~taken)[first : first + count]


def labels_of(source: Source) -> Array:
    return np.asarray(source.whole(LABEL))


def require_labelled(folder: ImageFolder, path: object) -> ImageFolder:
    if LABEL not in folder.columns:
        raise DataError(f"'{path}' has no labels. Put each image in a subfolder for its class.")
    return folder


def labelled_rows(
    data: Any, inputs: Mapping[str, Tensor], label: str, classes: tuple[str, ...] | None = None
) -> tuple[Source, tuple[str, ...]]:
    """Arrays or a table in memory, with a column for each input, and the names of its classes."""
    source = as_source(data)
    present = [name_of(column) for column in source.columns_spelt_as([*inputs, label])]
    if len(found := matching(present, label)) != 1:
        raise DataError(
            f"The data has no column '{label}'. It has {listed(present)}. "
            "Name that of the classes with --label."
        )
    others = [column for column in present if column != found[0]]
    columns = _columns_for(inputs, others)
    forms: dict[Column, Form] = {found[0]: Form()}
    forms |= {c: Form(inputs[name].dtype) for name, own in columns.items() for c in own}
    arrays = _whole(source, forms)
    rows = {name: _side_by_side([arrays[c] for c in own]) for name, own in columns.items()}
    numbers, classes = _numbered(arrays[found[0]], label, classes)
    return as_source(rows | {LABEL: numbers}), classes


def _columns_for(inputs: Mapping[str, Tensor], present: list[str]) -> dict[str, list[str]]:
    """Each input has the column of its name. A single input may instead take all columns."""
    if all(name in present for name in inputs):
        return {name: [name] for name in inputs}
    (name, x), *more = inputs.items()
    if not more and (len(present) == 1 or (x.shape or ())[1:] == (len(present),)):
        return {name: present}
    wanted = ", ".join(f"'{name}' ({x.type})" for name, x in inputs.items())
    raise DataError(
        f"The model takes {wanted}, but beside its labels the data has {listed(present)}."
    )


def _whole(source: Source, forms: Mapping[Column, Form]) -> dict[Column, Array]:
    with contextlib.closing(source.batches(forms, _BLOCK_ROWS)) as batches:
        blocks = list(batches)
    if not blocks:
        raise DataError("The data has no rows.")
    return {column: np.concatenate([block[column] for block in blocks]) for column in forms}


def _side_by_side(columns: list[Array]) -> Array:
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def _numbered(
    labels: Array, column: str, classes: tuple[str, ...] | None
) -> tuple[Array, tuple[str, ...]]:
    for row, value in enumerate(labels.tolist(), 1):
        if value in (None, "", b"") or value != value:
            raise DataError(f"The column '{column}' is empty for example {row}. Give its class.")
    if labels.size != len(labels) or (labels.dtype.kind == "f" and (labels % 1 != 0).any()):
        raise DataError(f"The column '{column}' must have one name or whole number in each row.")
    values, numbers = np.unique(labels.ravel(), return_inverse=True)
    names = [_name(value) for value in values.tolist()]
    classes = classes or tuple(names)
    if unknown := [name for name in names if name not in classes]:
        raise DataError(f"The class {quoted(unknown)} is held out, but not among those trained on.")
    return np.array([classes.index(name) for name in names], np.int32)[numbers], classes


def _name(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return str(int(label) if isinstance(label, float) else label)
