"""Tells the task from the labels as the data has them, and brings them into that task's form."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from headrace.data.source import Array
from headrace.errors import DataError, quoted
from headrace.train.transfer.tasks import Classification, MultiLabel, Regression, Task

_MANY_CLASSES = 20  # beyond which whole numbers that seldom repeat are taken for amounts


class Targets(NamedTuple):
    """The labels of some data, as [rows, columns], with a name for each column."""

    values: Array
    columns: tuple[str, ...]
    classes: tuple[str, ...] = ()
    """Where the data lists them, as a folder does."""

    @property
    def are_text(self) -> bool:
        return self.values.dtype.kind not in "biuf"

    def require_filled(self) -> None:
        values = self.values
        empty = np.frompyfunc(_is_empty, 1, 1)(values) if self.are_text else ~np.isfinite(values)
        for row, column in np.argwhere(empty)[:1]:
            raise DataError(
                f"The column '{self.columns[column]}' is empty for example {row + 1}. "
                "Give its label."
            )


class OwnOutput(NamedTuple):
    """What the model's own head predicts."""

    width: int
    classes: tuple[str, ...]  # if its file names them
    is_probability: bool


def task_for(targets: Targets, kind: str | None, balanced: bool, own: OwnOutput | None) -> Task:
    """`kind` is a choice of --task. With `own`, the task is put in the terms of that head."""
    kind = kind or _kind_of(targets, own)
    task: Task
    if kind == "regression":
        task = Regression(targets.columns)
    elif kind == "multi-label":
        lists = _lists(targets) if targets.are_text else None
        task = MultiLabel(targets.columns if lists is None else tuple(sorted(set().union(*lists))))
    elif len(targets.columns) > 1:
        task = Classification(targets.columns, balanced)
    else:
        task = Classification(targets.classes or _classes_in(targets)[0], balanced)
    return task if own is None else _for_own_head(task, own, by_column=not targets.are_text)


def encoded(targets: Targets, task: Task) -> Array:
    values, names = targets.values, task.names
    if isinstance(task, MultiLabel) and targets.are_text:
        lists = _lists(targets)
        _places(sorted(set().union(*lists)), names)
        return np.array([[name in own for name in names] for own in lists], np.float32)
    targets.require_filled()
    if isinstance(task, Classification) and len(targets.columns) == 1:
        found, numbers = _classes_in(targets)
        return _places(found, names)[numbers]
    subject = f"The column {quoted(targets.columns)}"
    if targets.are_text or len(targets.columns) != len(names):
        raise DataError(f"{subject} must have {len(names)} numbers for each example.")
    if set(targets.columns) == set(names):
        values = values[:, _places(names, targets.columns)]
    if not isinstance(task, Regression) and not _are_flags(values):
        raise DataError(f"{subject} must hold only 0 and 1. For numbers, use --task regression.")
    if not isinstance(task, Classification):
        return values.astype(np.float32)
    if (values.sum(1) != 1).any():
        raise DataError(f"{subject} must mark one class in each row. Or use --task multi-label.")
    return np.asarray(values.argmax(1), np.int32)


def _kind_of(targets: Targets, own: OwnOutput | None) -> str:
    values = targets.values
    if targets.are_text:
        return "classification"
    targets.require_filled()
    if values.shape[1] > 1:
        if not _are_flags(values):
            return "regression"
        return "classification" if (values.sum(1) == 1).all() else "multi-label"
    distinct = np.unique(values).astype(float)
    are_amounts = len(distinct) > max(_MANY_CLASSES, len(values) / 2)
    if own:
        are_amounts = own.width == 1 and not own.is_probability and len(distinct) > 2
    return "regression" if are_amounts or (distinct % 1).any() else "classification"


def _for_own_head(task: Task, own: OwnOutput, *, by_column: bool) -> Task:
    """Classes are matched by the model's names, else by number, else in their sorted order."""
    names, is_single = task.names, isinstance(task, Classification)
    width = 2 if is_single and own.width == 1 else own.width
    numbers = tuple(map(str, range(width)))
    is_partial = is_single or not by_column  # whether the data may lack some of the classes
    for known in (own.classes, numbers):
        fits = len(known) == width and set(names) <= set(known)
        if fits and (is_partial or len(names) == width):
            return replace(task, names=known)
    are_numbers = set(names) <= set(numbers)
    if len(names) == width and (by_column or are_numbers or len(own.classes) != width):
        return task
    has = f"the classes {quoted(own.classes)}" if own.classes else f"{own.width} outputs"
    raise DataError(
        f"The model's own head has {has}, but the data has {quoted(names)}. Label the data with "
        f"the model's names or with its numbers from 0 to {width - 1}, or leave out --keep-head."
    )


def _classes_in(targets: Targets) -> tuple[tuple[str, ...], Array]:
    """Their names, in order, and the number of each row's."""
    targets.require_filled()
    if targets.values.dtype.kind == "f" and (targets.values % 1).any():
        raise DataError(
            f"The column '{targets.columns[0]}' must have a name or a whole number in each row. "
            "For other numbers, use --task regression."
        )
    values, numbers = np.unique(targets.values.ravel(), return_inverse=True)
    return tuple(map(text_of, values.tolist())), numbers


def _lists(targets: Targets) -> list[set[str]]:
    cells = (";".join(text_of(x) for x in row if not _is_empty(x)) for row in targets.values)
    return [{name.strip() for name in re.split("[;,|]", cell)} - {""} for cell in cells]


def _places(found: tuple[str, ...] | list[str], names: tuple[str, ...]) -> Array:
    places = {name: place for place, name in enumerate(names)}
    if unknown := [name for name in found if name not in places]:
        raise DataError(f"The class {quoted(unknown)} is held out, but not among those trained on.")
    return np.array([places[name] for name in found], np.int32)


def _are_flags(values: Array) -> bool:
    return bool(np.isin(values, (0, 1)).all())


def _is_empty(cell: object) -> bool:
    return cell in (None, "", b"") or cell != cell


def text_of(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(int(cell) if isinstance(cell, float) else cell)
