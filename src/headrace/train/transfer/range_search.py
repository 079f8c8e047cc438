"""Measures which range of pixels serves a backbone best, where its file does not tell."""

from __future__ import annotations

import math

import numpy as np

from headrace.data.scalings import SCALINGS
from headrace.data.source import Array, Source
from headrace.data.splitting import first_of_each
from headrace.train.transfer.datasets import labels_of, rows_of
from headrace.train.transfer.heads import Head, standardized
from headrace.train.transfer.network import Features, Network
from headrace.train.transfer.tasks import Score, Task

_ROWS, _LEAST_OF_EACH, _FOLDS = 100, 4, 5


def range_scores(
    network: Network, images: Source, task: Task, channels: int, own: Head | None
) -> dict[str, Score]:
    """For each usual range, best first, on a sample of the images.

    The model's `own` head is scored as it is. Without one, new heads are cross-validated.
    """
    strata, seed = task.strata(labels_of(images)), network.options.seed
    each = max(_ROWS // len(np.unique(strata)), _LEAST_OF_EACH)
    sample = rows_of(images, first_of_each(strata, np.full(strata.max() + 1, each), seed))
    scores = {}
    for name, scaling in ((name, x) for name, x in SCALINGS.items() if x.fits(channels)):
        known = network.features_in_range(sample, scaling)
        if np.isfinite(known.values).all():
            found = own.scores_of(known.values) if own else _cross_validated(known, task, seed)
            scores[name] = task.score(found, known.labels)
        else:
            scores[name] = Score(math.inf)
    return dict(sorted(scores.items(), key=lambda x: (-(x[1].accuracy or 0), x[1].loss)))


def _cross_validated(known: Features, task: Task, seed: int) -> Array:
    """The scores of each row, from a head that was solved without it."""
    (centre, factor), labels = standardized(known.values), known.labels
    x, rows = (known.values - centre) * factor, len(labels)
    order = np.lexsort([np.random.default_rng(seed).permutation(rows), task.strata(labels)])
    scores = np.zeros((rows, len(task.names)))
    for fold in range(min(_FOLDS, rows) if rows > 1 else 0):
        left_out = np.isin(np.arange(rows), order[fold::_FOLDS])
        kernel, bias = task.solved(x[~left_out], labels[~left_out], rows - left_out.sum())
        scores[left_out] = x[left_out] @ kernel + bias
    return scores
