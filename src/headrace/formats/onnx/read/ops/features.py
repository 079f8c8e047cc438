"""The feature transforms of `ai.onnx.ml`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.common.registry import chosen
from headrace.formats.onnx.read.ops.operands import Ints
from headrace.formats.onnx.read.ops.text import encoded
from headrace.formats.onnx.read.registry import converts
from headrace.functional import nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.bits import bitcast
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import reshape
from headrace.functional.effects import checked
from headrace.functional.tables import Table
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, kind_of
from headrace.ops.operands import rank_of

converts_ml = functools.partial(converts, domain="ai.onnx.ml")


@converts_ml("ArrayFeatureExtractor")
def columns(x: Tensor, indices: Tensor) -> Tensor:
    return take(
        x[None] if rank_of(x, "taking features") == 1 else x, reshape(indices, [-1]), axis=-1
    )


@converts_ml("Binarizer")
def binarised(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return ((x if kind_of(x.dtype) == "f" else x.astype(FLOAT64)) > threshold).astype(x.dtype)


@converts_ml("Scaler")
def scaled(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    wide = x if x.dtype == FLOAT64 else x.astype(FLOAT32)
    return ((wide - offset) * scale).astype(FLOAT32)


@converts_ml("Normalizer")
def normalised(x: Tensor, *, norm: str = "MAX") -> Tensor:
    x = x.astype(FLOAT32)
    norms = {
        "MAX": lambda: reductions.max(x, -1, keepdims=True),
        "L1": lambda: reductions.sum(abs(x), -1, keepdims=True),
        "L2": lambda: maths.sqrt(reductions.sum(x * x, -1, keepdims=True)),
    }
    length = chosen(norms, norm, "norm")()
    return x / maths.where(maths.equal(length, 0), 1, length)


@converts_ml("Imputer")
def imputed(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    if kind_of(x.dtype) != "f":
        return maths.where(maths.equal(x, replaced_value_int64), imputed_value_int64s, x)
    nan = math.isnan(replaced_value_float)
    missing = maths.isnan(x) if nan else maths.equal(x, replaced_value_float)
    return maths.where(missing, imputed_value_floats, x)


def _as_key(x: Tensor) -> Tensor:
    """Tables take integers and strings, so a float is known by its bits, and all NaNs are one."""
    if kind_of(x.dtype) != "f":
        return x if x.dtype == STRING else x.astype(INT64)
    return bitcast(maths.where(maths.isnan(x), math.nan, x.astype(FLOAT64) + 0), INT64)


def _mapped(x: Tensor, keys: Array, values: Array, default: object) -> Tensor:
    """Of equal keys the last counts."""
    table = Table(_as_key(x.graph.constant(keys[::-1])), x.graph.constant(values[::-1]))
    return table.lookup(_as_key(x), x.graph.constant(np.array(default, values.dtype).reshape(())))


def _listed(options: dict[str, Any], stem: str) -> Array:
    """The one attribute among `stem_tensor`, `stem_strings` and so on."""
    for kind, dtype in (("tensor", None), ("int64s", INT64), ("floats", FLOAT32)):
        if f"{stem}_{kind}" in options:
            return np.array(options[f"{stem}_{kind}"], dtype)
    if f"{stem}_strings" not in options:
        raise UnsupportedError(f"it has no {stem}.")
    return np.array(encoded(options[f"{stem}_strings"]), STRING)


def _default(options: dict[str, Any], values: Array) -> object:
    if "default_tensor" in options:
        return options["default_tensor"]
    if values.dtype == STRING:
        return encoded([options.get("default_string", "_Unused")])
    return (
        options.get("default_float", -0.0)
        if values.dtype.kind == "f"
        else options.get("default_int64", -1)
    )


@converts_ml("LabelEncoder", since=2)
def labels(x: Tensor, **options: Any) -> Tensor:
    values = _listed(options, "values")
    return _mapped(x, _listed(options, "keys"), values, _default(options, values))


@converts_ml("CategoryMapper")
def categories(
    x: Tensor, *, cats_int64s: Ints, cats_strings: Sequence[str], **defaults: Any
) -> Tensor:
    sides = np.array(encoded(cats_strings), STRING), np.array(cats_int64s, INT64)
    keys, values = sides if x.dtype == STRING else sides[::-1]
    return _mapped(x, keys, values, _default(defaults, values))


@converts_ml("OneHotEncoder")
def one_hot(x: Tensor, *, zeros: int = 1, **options: Any) -> Tensor:
    known = _listed(options, "cats")
    places = _mapped(x if x.dtype == STRING else x.astype(INT64), known, np.arange(len(known)), -1)
    if not zeros:
        places = checked(places, places >= 0, "each value must be one of the categories:", x)
    return nn.one_hot(places, len(known))
