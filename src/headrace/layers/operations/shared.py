"""What TensorFlow's functions and Keras 3's operations have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace.errors import UnsupportedError
from headrace.functional import nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import (
    permute_dims,
)
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL
from headrace.layers.activations import BY_NAME
from headrace.ops.operands import is_tensor

Operation: TypeAlias = Callable[..., Any]

# The next three tables go by TensorFlow's name, and hold Keras 3's and the function.
UNARY: dict[str, tuple[str, Operation]] = {
    "abs": ("Absolute Abs", maths.abs),
    "acos": ("Arccos", maths.acos),
    "acosh": ("Arccosh", maths.acosh),
    "asin": ("Arcsin", maths.asin),
    "asinh": ("Arcsinh", maths.asinh),
    "atan": ("Arctan", maths.atan),
    "atanh": ("Arctanh", maths.atanh),
    "ceil": ("Ceil", maths.ceil),
    "cos": ("Cos", maths.cos),
    "cosh": ("Cosh", maths.cosh),
    "erf": ("Erf", maths.erf),
    "exp": ("Exp", maths.exp),
    "expm1": ("Expm1", maths.expm1),
    "floor": ("Floor", maths.floor),
    "is_finite": ("Isfinite", maths.isfinite),
    "is_inf": ("Isinf", maths.isinf),
    "is_nan": ("Isnan", maths.isnan),
    "log": ("Log", maths.log),
    "log1p": ("Log1p", maths.log1p),
    "log_sigmoid": ("LogSigmoid", BY_NAME["log_sigmoid"]),
    "logical_not": ("LogicalNot", lambda x: ~x.astype(BOOL)),
    "negative": ("Negative", maths.negative),
    "reciprocal": ("Reciprocal", maths.reciprocal),
    "round": ("", maths.round),
    "rsqrt": ("Rsqrt", maths.rsqrt),
    "sigmoid": ("Sigmoid", maths.sigmoid),
    "sign": ("Sign", maths.sign),
    "sin": ("Sin", maths.sin),
    "sinh": ("Sinh", maths.sinh),
    "softplus": ("Softplus", nn.softplus),
    "sqrt": ("Sqrt", maths.sqrt),
    "square": ("Square", maths.square),
    "tan": ("Tan", maths.tan),
    "tanh": ("Tanh", maths.tanh),
}

BINARY: dict[str, tuple[str, Operation]] = {
    "add": ("Add", maths.add),
    "equal": ("Equal", maths.equal),
    "floordiv": ("FloorDivide", maths.floor_divide),
    "floormod": ("Mod", maths.remainder),
    "greater": ("Greater", maths.greater),
    "greater_equal": ("GreaterEqual", maths.greater_equal),
    "less": ("Less", maths.less),
    "less_equal": ("LessEqual", maths.less_equal),
    "logical_and": ("LogicalAnd", lambda a, b: a.astype(BOOL) & b.astype(BOOL)),
    "logical_or": ("LogicalOr", lambda a, b: a.astype(BOOL) | b.astype(BOOL)),
    "logical_xor": ("LogicalXor", lambda a, b: a.astype(BOOL) ^ b.astype(BOOL)),
    "maximum": ("Maximum", maths.maximum),
    "minimum": ("Minimum", maths.minimum),
    "multiply": ("Multiply", maths.multiply),
    "not_equal": ("NotEqual", maths.not_equal),
    "pow": ("Power", maths.pow),
    "squared_difference": ("", lambda a, b: maths.square(a - b)),
    "subtract": ("Subtract", maths.subtract),
}

REDUCTIONS: dict[str, tuple[str, Operation]] = {
    "all": ("All", lambda x, *axis, **options: reductions.all(x.astype(BOOL), *axis, **options)),
    "any": ("Any", lambda x, *axis, **options: reductions.any(x.astype(BOOL), *axis, **options)),
    "max": ("Max Amax", reductions.max),
    "mean": ("Mean", reductions.mean),
    "min": ("Min Amin", reductions.min),
    "prod": ("Prod", reductions.prod),
    "std": ("Std", reductions.std),
    "sum": ("Sum", reductions.sum),
    "variance": ("Var", reductions.var),
}


def refuse(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise UnsupportedError(f"{name}={value} is not supported.")


def subscript(x: Tensor, key: object) -> Tensor:
    def item(given: object) -> object:
        if isinstance(given, Mapping):
            return slice(given.get("start"), given.get("stop"), given.get("step"))
        if isinstance(given, list | tuple | np.ndarray) or (is_tensor(given) and given.ndim):
            raise UnsupportedError("indexing by an array is not supported.")
        return given

    return x[tuple(map(item, key if isinstance(key, list | tuple) else [key]))]


def transposed(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return x.T if axes is None else permute_dims(x, axes)
