"""Linear classifiers and regressors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.formats.common.registry import require
from headrace.formats.onnx.read.ml.scores import class_labels, feature_rows, transformed
from headrace.formats.onnx.read.ops.features import converts_ml
from headrace.formats.onnx.read.ops.operands import Ints
from headrace.formats.onnx.read.registry import Site
from headrace.functional.array import reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, Array


def _affine(
    site: Site, x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], targets: int
) -> Tensor:
    def weight(name: str, value: Array) -> Tensor:
        place = site.scope.library.places.get(id(site.attributes[name]))
        return x.graph.ir.placed(x.graph.constant(value.T), place, lambda held: held.T.ravel())

    require(len(intercepts) in (0, targets), f"{len(intercepts)} intercepts for {targets} scores")
    rows = feature_rows(x).astype(FLOAT32)
    y = rows @ weight("coefficients", np.array(coefficients, FLOAT32).reshape(targets, -1))
    return y + weight("intercepts", np.array(intercepts, FLOAT32)) if intercepts else y


@converts_ml("LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    site: Site,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    return transformed(_affine(site, x, coefficients, intercepts, targets), post_transform)


# `multi_class` tells how the model was trained. What follows from it is in `post_transform`.
@converts_ml("LinearClassifier", ignoring=["multi_class"])
def linear_classifier(
    x: Tensor,
    *,
    site: Site,
    coefficients: Sequence[float],
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
) -> list[Tensor]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    count = len(intercepts) or len(labels)
    scores = _affine(site, x, coefficients, intercepts, count)
    if count == 1 and len(labels) == 2:
        require(post_transform == "NONE", f"{post_transform} of one score for two classes")
        winner = (scores[:, 0] > 0).astype(INT64)
        return [take(labels, winner), concat([1 - scores, scores], axis=1)]
    require(count == len(labels) > 1, f"{count} scores for {len(labels)} classes")
    return [take(labels, reductions.argmax(scores, 1)), transformed(scores, post_transform)]
