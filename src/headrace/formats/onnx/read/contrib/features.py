"""The contrib ops that scikit-learn's exports hold."""

from __future__ import annotations

import re

from headrace.formats.common.registry import chosen, require
from headrace.formats.onnx.read.contrib.domain import converts_contrib, refuse_given
from headrace.formats.onnx.read.ops.operands import as_type, shape
from headrace.formats.onnx.read.ops.text import encoded
from headrace.functional import strings
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import concat, reshape
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64

_BOUNDARY = b"\xff"  # which UTF-8 never holds


@converts_contrib("CDist")
def distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    """In float64, since a squared distance is the small difference of large products."""
    is_rooted = chosen({"euclidean": True, "sqeuclidean": False}, metric, "metric")
    x, y = a.astype(FLOAT64), b.astype(FLOAT64)
    squares = reductions.sum(x * x, 1, keepdims=True) + reductions.sum(y * y, 1) - 2 * (x @ y.mT)
    squares = maths.maximum(squares, 0)
    return as_type(maths.sqrt(squares) if is_rooted else squares, a)


@converts_contrib("Tokenizer")
def tokens(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: tuple[str, ...] | None = None,
    tokenexp: str = "",
) -> Tensor:
    """The matches of a pattern in each string, along a new last axis."""
    refuse_given({"mark": mark, "separators": separators})
    require(mincharnum == 1, f"mincharnum = {mincharnum}")
    # ONNX Runtime takes the longest match, and these could make that another than the first.
    require(not re.search(r"\||[*+?}]\?", tokenexp), f"a choice or a lazy repeat in '{tokenexp}'")
    token = "(?s:.)" if tokenexp == "." else tokenexp  # a lone dot takes line breaks too
    marked = strings.regex_replace(reshape(x, [-1]), f"({token})|(?s:.)", rb"\1" + _BOUNDARY)
    found = strings.split_at_any(marked, _BOUNDARY).to_dense(*encoded([pad_value]))
    return reshape(found, concat([shape(x), shape(found)[1:]]))
