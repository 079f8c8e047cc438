"""L-BFGS, for the convex problem of training a head alone."""

from __future__ import annotations

import collections
from collections.abc import Callable

import numpy as np

from headrace.ir.dtypes import Array

_MOST_STEPS = 500
_TOLERANCE = 1e-3  # of the gradient's norm, in which each weight counts by its deviation

Terms = Callable[[Array], tuple[float, Array]]
"""From the logits to their summed loss, and its gradient by them."""


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def softmax_terms(truth: Array, counts: Array) -> Terms:
    """The cross-entropy with one-hot labels. `counts` is a column of the rows' weights."""

    def terms(logits: Array) -> tuple[float, Array]:
        logs = log_softmax(logits)
        return -float(np.vdot(counts, logs[truth])), (np.exp(logs) - truth) * counts

    return terms


def most_probable(
    basis: Array, terms: Terms, width: int, first_guess: Callable[[Array], Array]
) -> Array:
    """The weights that minimise the loss of `basis @ weights` plus half their squared norm.

    `first_guess` multiplies by an estimate of the inverse Hessian.
    """

    def measured(weights: Array) -> tuple[float, Array]:
        loss, errors = terms((basis @ weights.astype(basis.dtype)).astype(np.float64))
        gradient = (errors.astype(basis.dtype).T @ basis).T
        return loss + np.vdot(weights, weights) / 2, gradient + weights

    weights = np.zeros((basis.shape[1], width))
    (loss, gradient), memory = measured(weights), _History(first_guess)
    for _ in range(_MOST_STEPS):
        step = -memory.direction(gradient)
        if (slope := float(np.vdot(step, gradient))) > -(_TOLERANCE**2):
            break
        for _ in range(20):
            lower, following = measured(weights + step)
            if lower <= loss + 1e-4 * slope:
                break
            step, slope = step / 2, slope / 2
        else:
            break  # float32 can tell no better weights from these
        memory.add(step, following - gradient)
        weights, loss, gradient = weights + step, lower, following
    return weights


class _History:
    """The last steps and changes of the gradient, which stand for the inverse Hessian."""

    def __init__(self, first_guess: Callable[[Array], Array]) -> None:
        self._first_guess = first_guess
        self._pairs: collections.deque[tuple[Array, Array, float]] = collections.deque(maxlen=20)

    def add(self, step: Array, change: Array) -> None:
        if (curvature := float(np.vdot(step, change))) > 0:
            self._pairs.append((step, change, curvature))

    def direction(self, gradient: Array) -> Array:
        shares = []
        for step, change, curvature in reversed(self._pairs):
            shares.append(np.vdot(step, gradient) / curvature)
            gradient = gradient - shares[-1] * change
        if not self._pairs:
            return self._first_guess(gradient)
        # The guess is scaled to the last step. Both go through it at once, which reads it once.
        _, change, curvature = self._pairs[-1]
        result, guessed = np.hsplit(self._first_guess(np.hstack([gradient, change])), 2)
        result = result * (curvature / np.vdot(change, guessed))
        for (step, change, curvature), share in zip(self._pairs, reversed(shares), strict=True):
            result += (share - np.vdot(change, result) / curvature) * step
        return np.asarray(result)
