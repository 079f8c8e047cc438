"""Mappers that scale. They work in float64, and narrow last."""

from __future__ import annotations

from numpy.typing import DTypeLike

from headrace.errors import GraphError
from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import identity, reshape
from headrace.functional.tables import Table
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, REALS
from headrace.ir.metadata import Mapper
from headrace.ops.operands import is_tensor
from headrace.prep.functions.statistics import MOMENTS, NUMERIC, for_values
from headrace.prep.functions.structures import (
    F,
    Feature,
    as_matrix,
    as_type,
    flat,
    float_dtype,
    mapped,
    scope,
    values_of,
)
from headrace.prep.functions.vocabularies import register
from headrace.prep.summaries.keyed import RangePerKey
from headrace.prep.summaries.moments import Range
from headrace.prep.summaries.tukey import Tukey

# Long tails decide the L-moments, so their sketch is finer than that of buckets.
_TUKEY = Tukey(epsilon=1e-4)
# One infinity, as from the logarithm of 0, would leave no room for all the other values.
_FINITE_RANGE = Range(finite=True), RangePerKey(finite=True)


def scale_to_z_score(
    x: F, elementwise: bool = False, name: str | None = None, output_dtype: DTypeLike | None = None
) -> F:
    """Standardises x with the mean and standard deviation of the whole dataset.

    Args:
        x: A dense, ragged or sparse feature of numbers.
        elementwise: Whether each position within a row gets its own statistics.
        name: A name for the result's node.
        output_dtype: The float dtype of the result. It defaults to x's, or float32 for integers.

    Returns:
        `(x - mean) / std`, or `x - mean` if the variance is 0. A missing value gives NaN.

    Example:
        >>> def features(row):
        ...     return {"z": hr.prep.scale_to_z_score(row["age"])}
        >>> hr.prep.analyze(features, {"age": [20, 40]}).run({"age": [20, 50]}, "z").tolist()
        [-1.0, 2.0]
    """
    return _z_score(x, None, elementwise, None, name, output_dtype)


def scale_to_z_score_per_key(
    x: F,
    key: Feature,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
    output_dtype: DTypeLike | None = None,
) -> F:
    """Standardises x separately for each key. For an unseen key, x is left unscaled."""
    return _z_score(x, key, elementwise, key_vocabulary_filename, name, output_dtype)


def scale_by_min_max(
    x: F,
    output_min: float = 0.0,
    output_max: float = 1.0,
    elementwise: bool = False,
    name: str | None = None,
) -> F:
    """Scales x linearly, so that its range over the whole dataset becomes the output range.

    The range is that of the finite values. If the column is constant, `sigmoid(x)` is scaled.

    Args:
        x: A dense, ragged or sparse feature of numbers.
        output_min: The result for the minimum of x.
        output_max: The result for the maximum of x.
        elementwise: Whether each position within a row gets its own statistics.
        name: A name for the result's node.

    Returns:
        The scaled values as float32. Later values outside the range are not clipped.

    Example:
        >>> def features(row):
        ...     return {"y": hr.prep.scale_by_min_max(row["age"], -1, 1)}
        >>> hr.prep.analyze(features, {"age": [20, 40]}).run({"age": [20, 35]}, "y").tolist()
        [-1.0, 0.5]
    """
    return _min_max(x, None, output_min, output_max, elementwise, None, name)


def scale_by_min_max_per_key(
    x: F,
    key: Feature,
    output_min: float = 0.0,
    output_max: float = 1.0,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
) -> F:
    """Applies `scale_by_min_max` separately for each key. An unseen key scales `sigmoid(x)`."""
    return _min_max(x, key, output_min, output_max, elementwise, key_vocabulary_filename, name)


def scale_to_0_1(x: F, elementwise: bool = False, name: str | None = None) -> F:
    """Scales x linearly, so that its range over the whole dataset becomes 0 to 1.

    Args:
        x: A dense, ragged or sparse feature of numbers.
        elementwise: Whether each position within a row gets its own statistics.
        name: A name for the result's node.

    Returns:
        The scaled values as float32, as from `scale_by_min_max`.

    Example:
        >>> def features(row):
        ...     return {"y": hr.prep.scale_to_0_1(row["age"])}
        >>> hr.prep.analyze(features, {"age": [20, 40]}).run({"age": [25, 60]}, "y").tolist()
        [0.25, 2.0]
    """
    return _min_max(x, None, 0, 1, elementwise, None, name)


def scale_to_0_1_per_key(
    x: F,
    key: Feature,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
) -> F:
    """Applies `scale_to_0_1` separately for each key."""
    return _min_max(x, key, 0, 1, elementwise, key_vocabulary_filename, name)


def scale_to_gaussian(
    x: F, elementwise: bool = False, name: str | None = None, output_dtype: DTypeLike | None = None
) -> F:
    """Makes a long-tailed feature approximately normal. Without long tails, it is the z-score."""
    dtype = float_dtype(values_of(x, REALS), output_dtype)
    with scope(x, "gaussian", name) as named:
        _, (mean, variance) = for_values(MOMENTS, x, None, elementwise)
        location, scale, left, right = _tukey_parameters(x, elementwise)
        left, right = identity(left, name="left"), identity(right, name="right")
        is_long = (left > 0) | (right > 0)
        center = maths.where(is_long, location, mean)
        u, mapper = _standardised(x, center, maths.where(is_long, scale, maths.sqrt(variance)))
        # u = z * exp(h * z² / 2), and so h * z² = W(h * u²).
        w = _lambert_w(maths.where(u < 0, left, right) * u * u)
        z = maths.where(maths.isinf(u), u, u * maths.exp(w * -0.5))
        return mapped(x, named(as_type(z, dtype)), mapper._replace(left=left, right=right))


def _z_score(
    x: F,
    key: Feature | None,
    elementwise: bool,
    keys_name: str | None,
    name: str | None,
    output_dtype: DTypeLike | None,
) -> F:
    dtype = float_dtype(values_of(x, NUMERIC), output_dtype)
    with scope(x, "z_score", name) as named:
        keys, (mean, variance) = for_values(MOMENTS, x, key, elementwise)
        if keys is not None and keys_name is not None:
            register(keys, keys_name)
        z, mapper = _standardised(x, mean, maths.sqrt(variance))
        return mapped(x, named(as_type(z, dtype)), mapper)


def _min_max(
    x: F,
    key: Feature | None,
    low: float,
    high: float,
    elementwise: bool,
    keys_name: str | None,
    name: str | None,
) -> F:
    graph = values_of(x, REALS).graph
    if not low < high:
        raise GraphError(f"output_min must be less than output_max, but they are {low} and {high}.")
    with scope(x, "min_max", name) as named:
        keys, extremes = for_values(_FINITE_RANGE, x, key, elementwise)
        if keys is not None and keys_name is not None:
            register(keys, keys_name)
        least, greatest = (as_type(extreme, FLOAT64) for extreme in extremes)
        varies = identity(least < greatest, name="varies")
        linear, mapper = _standardised(x, least, greatest - least)
        share = maths.where(varies, linear, maths.sigmoid(as_type(values_of(x), FLOAT64)))
        width = graph.constant(high - low, FLOAT64, name="width")
        start = graph.constant(low, FLOAT64, name="low")
        mapper = mapper._replace(low=start, width=width, varies=varies)
        return mapped(x, named((share * width + start).astype(FLOAT32)), mapper)


def _standardised(x: Feature, center: Tensor, spread: Tensor) -> tuple[Tensor, Mapper[Tensor]]:
    source, center = identity(values_of(x), name="input"), identity(center, name="center")
    divisor = maths.where(spread > 0, spread, 1, name="spread")
    mapper = Mapper(source, center=center, spread=divisor)
    return (as_type(source, FLOAT64) - center) / divisor, mapper


def _tukey_parameters(x: Feature, elementwise: bool) -> list[Tensor]:
    values = values_of(x)
    if not elementwise:
        return [parameter[0] for parameter in _TUKEY(flat(values))]
    if is_tensor(x):
        row = creation.shape(values, dtype=INT64)[1:]
        return [reshape(parameter, row) for parameter in _TUKEY(values)]
    columns = as_matrix(x).indices[:, 1]
    known, *parameters = _TUKEY(values, key=columns)
    return [Table(known, parameter[:, 0]).lookup(columns, 0) for parameter in parameters]


def _lambert_w(t: Tensor) -> Tensor:
    """For t >= 0: Winitzki's estimate, which is within 2%, and then Newton's steps."""
    log = maths.log1p(t)
    w = log * (1 - maths.log1p(log) / (log + 2))
    for _ in range(4):
        w = w - (w - t * maths.exp(-w)) / (w + 1)
    return w
