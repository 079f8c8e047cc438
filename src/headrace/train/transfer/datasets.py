"""Labelled examples: to train on, to judge candidates by, and to report on."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.data.class_names import LABEL
from headrace.data.folders import images
from headrace.data.opening import as_source
from headrace.data.pictures import image_suffixes
from headrace.data.source import Array, Column, Form, Source, listed, matching, name_of
from headrace.data.splitting import ChosenShare, Share, stratified
from headrace.errors import DataError, quoted
from headrace.functional.tensor import Tensor
from headrace.train.transfer.targets import Targets, text_of
from headrace.train.transfer.tasks import Classification, Task

_BLOCK_ROWS = 4096
_JUDGED = 0.2  # of the training data


class Examples(NamedTuple):
    """Data as it was read: image files, or else an array for each input."""

    targets: Targets
    files: list[Path] | None = None
    arrays: dict[str, Array] | None = None


class LabelledSplit(NamedTuple):
    """Training and held-out data. The column LABEL of each source is in the task's form."""

    training: Source
    held_out: Source
    task: Task

    def __str__(self) -> str:
        rows = f"examples: {self.training.rows} to train on, {self.held_out.rows} held out"
        weights = self.task.weights(labels_of(self.training))
        if (ratio := weights.max() / weights.min()) >= 1.5:
            rows += f"\nunbalanced by {ratio:.3g} to 1: each class is given the same total weight"
        return f"{self.task}\n{rows}"

    def judged(self, seed: int) -> NDArray[np.bool_]:
        """The training rows that are set aside to choose among candidates."""
        strata = self.task.strata(labels_of(self.training))
        if not (chosen := stratified(strata, _JUDGED, seed, least=1)).any():
            raise DataError("There are too few examples to judge the epochs by some. Add more.")
        return chosen


def split(
    source: Source, task: Task, held_out: Source | float, seed: int, *, new_head: bool
) -> LabelledSplit:
    """`held_out` is other data, or the fraction to take from this."""
    if not isinstance(held_out, Source):
        chosen = stratified(task.strata(labels_of(source)), held_out, seed)
        if not chosen.any():
            raise Share(held_out, seed, True).nothing_left(len(chosen))
        source, held_out = rows_of(source, ~chosen), rows_of(source, chosen)
    if isinstance(task, Classification):
        counts = np.bincount(labels_of(source), minlength=len(task.names))
        if new_head and (empty := [task.names[n] for n in np.flatnonzero(counts == 0)]):
            raise DataError(f"The class {quoted(empty)} has no examples. Add some, or remove it.")
        if np.count_nonzero(counts) < 2:
            raise DataError("A classifier needs examples of two classes or more to train on.")
    return LabelledSplit(source, held_out, task)


def rows_of(source: Source, chosen: NDArray[np.bool_]) -> Source:
    return source.share(ChosenShare(0.5, 0, True, chosen))


def labels_of(source: Source) -> Array:
    return np.asarray(source.whole(LABEL))


def padding_mask(arrays: Mapping[str, Array]) -> str | None:
    """The input that is 1 at a text's tokens and 0 at its padding, as an attention mask is."""
    masks = (name for name, x in arrays.items() if "mask" in name.lower() and x.ndim == 2)
    found = (name for name in masks if np.isin(arrays[name], (0, 1)).all())
    return next((name for name in found if arrays[name].any(1).all()), None)


def folder_examples(path: Path) -> Examples:
    if LABEL not in (folder := images(path)).columns:
        raise DataError(f"'{path}' has no labels. Put each image in a subfolder for its class.")
    names = np.array(folder.classes, object)[labels_of(folder), None]
    files = [Path(os.fsdecode(x)) for x in np.asarray(folder.whole("path"))]
    return Examples(Targets(names, (LABEL,), folder.classes), files)


def row_examples(
    data: Any, inputs: Mapping[str, Tensor], labels: Sequence[str], folder: Path
) -> Examples:
    """Arrays or a table, with a column for each input, or one of image files in `folder`."""
    source = as_source(data)
    present = [name_of(column) for column in source.columns_spelt_as([*inputs, *labels])]
    found = [_label_column(present, label) for label in labels]
    others = [column for column in present if column not in found]
    forms: dict[Column, Form] = dict.fromkeys(found, Form())
    takes_text = any(x.dtype.kind not in "biuf" for x in inputs.values())
    if not takes_text and (paths := next((x for x in others if _are_files(source, x)), None)):
        arrays = _whole(source, forms | {paths: Form()})
        return Examples(_targets(arrays, found), [folder / text_of(x) for x in arrays[paths]])
    columns = _columns_for(inputs, others)
    forms |= {c: Form(inputs[name].dtype) for name, own in columns.items() for c in own}
    arrays = _whole(source, forms)
    rows = {name: _side_by_side([arrays[c] for c in own]) for name, own in columns.items()}
    return Examples(_targets(arrays, found), arrays=rows)


def _label_column(present: list[str], label: str) -> str:
    if len(found := matching(present, label)) != 1:
        raise DataError(
            f"The data has no column '{label}'. It has {listed(present)}. "
            "Name that of the labels with --label."
        )
    return found[0]


def _are_files(source: Source, column: str) -> bool:
    first = next(source.sample(column).flat, None)
    return (
        isinstance(first, str | bytes) and Path(text_of(first)).suffix.lower() in image_suffixes()
    )


def _targets(arrays: Mapping[Column, Array], columns: list[str]) -> Targets:
    """The parts of one wide column are named by their numbers."""
    parts = {name: arrays[name].reshape(len(arrays[name]), -1) for name in columns}
    names = [
        name if x.shape[1] == 1 else f"{name} {n}" if len(parts) > 1 else str(n)
        for name, x in parts.items()
        for n in range(x.shape[1])
    ]
    return Targets(np.concatenate(list(parts.values()), 1), tuple(names))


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
