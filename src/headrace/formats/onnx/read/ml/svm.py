"""Support vector machines, with the conventions of LIBSVM."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from headrace.formats.common.registry import chosen, require
from headrace.formats.onnx.read.ml.scores import class_labels, feature_rows, transformed
from headrace.formats.onnx.read.ops.features import converts_ml
from headrace.formats.onnx.read.ops.operands import Ints, shape
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import full
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat
from headrace.functional.control import while_loop
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, Array

Floats = Sequence[float]

_LEAST_PROBABILITY = 1e-7
_MAX_SWEEPS = 100


def _gram(x: Tensor, vectors: Array, kernel_type: str, kernel_params: Floats) -> Tensor:
    """The kernel between each row and each support vector.

    It is in float64, since a squared distance is the small difference of large products.
    """
    gamma, offset, degree = kernel_params or (0.0, 0.0, 0.0)
    x = feature_rows(x).astype(FLOAT64)
    products = x @ vectors.T

    def radial() -> Tensor:
        squares = reductions.sum(x * x, 1, keepdims=True) + (vectors * vectors).sum(1)
        return maths.exp((squares - 2 * products) * -gamma)

    kernels: dict[str, Callable[[], Tensor]] = {
        "LINEAR": lambda: products,
        "POLY": lambda: (products * gamma + offset) ** degree,
        "RBF": radial,
        "SIGMOID": lambda: maths.tanh(products * gamma + offset),
    }
    return chosen(kernels, kernel_type, "kernel_type")()


@converts_ml("SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Floats = (),
) -> Tensor:
    """Without support vectors, the coefficients are those of the features."""
    require(post_transform == "NONE", f"the post_transform '{post_transform}'")
    if n_supports:
        x = _gram(x, np.reshape(support_vectors, (n_supports, -1)), kernel_type, kernel_params)
    y = feature_rows(x).astype(FLOAT64) @ np.reshape(coefficients, (-1, 1)) + rho[0]
    return (maths.where(y > 0, 1.0, -1.0) if one_class else y).astype(FLOAT32)


@converts_ml("SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> list[Tensor]:
    """Each pair of classes has a decision, and the label is the class that wins most of them."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    count, total = len(labels), sum(vectors_per_class)
    require(total and len(vectors_per_class) == count > 1, "an SVM without vectors for each class")
    require(len(rho) == count * (count - 1) // 2, f"{len(rho)} offsets for {count} classes")
    gram = _gram(x, np.reshape(support_vectors, (total, -1)), kernel_type, kernel_params)
    weights, ends = np.reshape(coefficients, (count - 1, total)).T, np.cumsum(vectors_per_class)
    blocks = [slice(int(end - n), int(end)) for end, n in zip(ends, vectors_per_class, strict=True)]
    # What the vectors of each class add to its decisions against each of the others.
    shares = concat([gram[:, block] @ weights[block] for block in blocks], axis=1)
    first, second = np.triu_indices(count, 1)
    sides = first * (count - 1) + second - 1, second * (count - 1) + first
    decisions = take(shares, sides[0], axis=1) + take(shares, sides[1], axis=1) + np.array(rho)
    votes = reductions.sum(_by_class((decisions > 0).astype(INT64), count), 2)
    if prob_a or prob_b:
        wins = maths.sigmoid(-(decisions * np.array(prob_a) + np.array(prob_b)))
        wins = maths.clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        decisions = _coupled(_by_class(wins, count), count)
    elif count == 2:
        require(post_transform == "NONE", f"{post_transform} of one decision for two classes")
        decisions = concat([-decisions, decisions], axis=1)
    scores = transformed(decisions.astype(FLOAT32), post_transform)
    return [take(labels, reductions.argmax(votes, 1)), scores]


def _by_class(wins: Tensor, count: int) -> Tensor:
    """[rows, i, j]: how far i beats j, given that for the pairs in which i < j."""
    first, second = np.triu_indices(count, 1)
    places, pairs = np.full((count, count), 2 * len(first)), np.arange(len(first))
    places[first, second], places[second, first] = pairs, pairs + len(first)
    never = full((shape(wins)[0], 1), 0, dtype=wins.dtype)
    return take(concat([wins, 1 - wins, never], axis=1), places, axis=1)


def _coupled(wins: Tensor, count: int) -> Tensor:
    """The classes' probabilities, by the second method of Wu, Lin and Weng (2004).

    It minimises p'Qp one coordinate at a time. Each row stops where LIBSVM stops, since that
    tolerance is wide enough to show in the result.
    """
    graph, eye = wins.graph, np.eye(count)
    diagonal = reductions.sum(wins * wins, 1)
    q = diagonal[:, None] * eye - wins * wins.mT

    def residuals(p: Tensor) -> Tensor:
        slopes = reductions.sum(q * p[:, None], 2)
        return reductions.sum(p * slopes, 1, keepdims=True) - slopes

    def unsettled(p: Tensor) -> Tensor:
        return reductions.max(abs(residuals(p)), 1, keepdims=True) >= 0.005 / count

    def improve(i: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        step = (take(residuals(p), i, axis=1) / take(diagonal, i, axis=1))[:, None]
        return i + 1, (p + step * take(eye, i)) / (1 + step)

    def sweep(done: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        _, better = while_loop(lambda i, _: i < count, improve, (graph.constant(0), p))
        return done + 1, maths.where(unsettled(p), better, p)

    def goes_on(done: Tensor, p: Tensor) -> Tensor:
        return (done < _MAX_SWEEPS) & reductions.any(unsettled(p))

    even = diagonal * 0 + 1 / count  # a NaN stays one
    probabilities: Tensor = while_loop(goes_on, sweep, (graph.constant(0), even))[1]
    return probabilities
