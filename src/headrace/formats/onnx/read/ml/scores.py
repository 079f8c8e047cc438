"""What the classical models share: rows of features in, and labels and scores out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from headrace.formats.common.registry import chosen, require
from headrace.formats.onnx.read.ops.features import converts_ml
from headrace.formats.onnx.read.ops.operands import Ints, as_type, shape, shaped
from headrace.formats.onnx.read.ops.text import encoded
from headrace.formats.onnx.read.registry import Site
from headrace.functional import nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import concat, ensure_shape, pad
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array


def feature_rows(x: Tensor) -> Tensor:
    """x as a matrix of float32 or float64. A vector is one row."""
    x = x if x.dtype in (FLOAT32, FLOAT64) else x.astype(FLOAT32)
    if x.ndim is None:
        return shaped(x, -1, shape(x)[-1])
    return x[None] if x.ndim == 1 else ensure_shape(x, [None, None])


def class_labels(integers: Ints, strings: Sequence[str]) -> Array:
    require(bool(integers) != bool(strings), "a classifier without exactly one list of labels")
    return np.array(encoded(strings), STRING) if strings else np.array(integers, INT64)


def _softmax_of_nonzero(scores: Tensor) -> Tensor:
    shifted = scores - reductions.max(scores, -1, keepdims=True)
    terms = maths.where(abs(scores) > 1e-7, maths.exp(shifted), 0)
    return terms / reductions.sum(terms, -1, keepdims=True)


def _probit(p: Tensor) -> Tensor:
    """By Winitzki's formula, which is how ONNX Runtime and ONNX's reference define it."""
    x = p.astype(FLOAT64) * 2 - 1
    log = maths.log((1 - x) * (1 + x))
    centre = log / 2 + 2 / (math.pi * 0.147)
    root = maths.sqrt(maths.maximum(maths.sqrt(centre * centre - log / 0.147) - centre, 0))
    return as_type(maths.sign(x) * root * math.sqrt(2), p)


# In the order in which TreeEnsemble numbers them.
POST_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": nn.softmax,
    "LOGISTIC": maths.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transformed(scores: Tensor, post_transform: str) -> Tensor:
    return chosen(POST_TRANSFORMS, post_transform, "post_transform")(scores)


@converts_ml("ZipMap")
def zip_map(
    scores: Tensor,
    *,
    site: Site,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
) -> Tensor:
    """The matrix of scores itself, whose keys become the graph's classes."""
    names = [*classlabels_strings, *map(str, classlabels_int64s)]
    scores = ensure_shape(feature_rows(scores), [None, len(names)])
    site.graph.classes = site.graph.classes or names
    return scores


@converts_ml("FeatureVectorizer")
def feature_vector(*parts: Tensor, inputdimensions: Ints) -> Tensor:
    """Each part is cut, or filled with zeros, to its stated width."""
    columns = []
    for x, width in zip(parts, inputdimensions, strict=True):
        rows = x[None] if x.ndim == 1 else shaped(x, shape(x)[0], reductions.prod(shape(x)[1:]))
        columns.append(pad(rows.astype(FLOAT32), [(0, 0), (0, width)])[:, :width])
    return concat(columns, axis=1)
