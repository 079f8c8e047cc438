"""Whether two values agree, up to rounding."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.ir.dtypes import INEXACT, Array, kind_of, name_of
from headrace.ir.types import format_dims
from headrace.runtime.listeners import describe


class Gap(NamedTuple):
    """The difference between two values."""

    problem: str | None = None
    """How they part, if they do."""
    largest: float = 0.0
    """The largest difference of two finite floats."""
    relative: float = 0.0
    """The same, as a share of the largest magnitude in the expected value."""


def gap(found: Any, expected: Any, tolerance: float | None = None) -> Gap:
    """Floats may differ by `tolerance` of the expected one, plus a tenth of that of the largest.

    By default it is 1e-3, or 1e-2 if either has 16 bits. Other values must be equal.
    """
    if isinstance(found, list) and isinstance(expected, list):
        return _gap_of_lists(found, expected, tolerance)
    if found is None and expected is None:
        return Gap()
    if any(x is None or isinstance(x, list) for x in (found, expected)):
        return Gap(f"{describe(found)} against {describe(expected)}")
    a, b = _comparable(found), _comparable(expected)
    if a.shape != b.shape or (a.dtype == object) != (b.dtype == object):
        return Gap(" against ".join(name_of(x.dtype) + format_dims(x.shape) for x in (a, b)))
    if not any(kind_of(x.dtype) in INEXACT for x in (a, b)):
        return Gap(_problem(a, b, np.asarray(a != b)))
    if tolerance is None:
        coarse = any(kind_of(x.dtype) == "f" and x.itemsize == 2 for x in (a, b))
        tolerance = 1e-2 if coarse else 1e-3
    wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    a, b = a.astype(wide), b.astype(wide)
    with np.errstate(all="ignore"):
        scale = float(np.abs(b[np.isfinite(b)]).max(initial=0))
        apart = ~np.isclose(a, b, tolerance, tolerance / 10 * scale, equal_nan=True)
        distances = np.asarray(np.abs(a - b))
    largest = float(distances[np.isfinite(distances)].max(initial=0))
    excess = np.where(apart, np.nan_to_num(distances, nan=np.inf), 0)
    return Gap(_problem(a, b, excess), largest, largest / scale if scale else 0.0)


def _gap_of_lists(found: list[Any], expected: list[Any], tolerance: float | None) -> Gap:
    if len(found) != len(expected):
        return Gap(f"a list of {len(found)} against a list of {len(expected)}")
    # An unwritten element may be zeros elsewhere.
    pairs = enumerate(zip(found, expected, strict=True))
    gaps = {i: gap(a, b, tolerance) for i, (a, b) in pairs if a is not None and b is not None}
    return Gap(
        next((f"in element {i}, {x.problem}" for i, x in gaps.items() if x.problem), None),
        max((x.largest for x in gaps.values()), default=0.0),
        max((x.relative for x in gaps.values()), default=0.0),
    )


def _comparable(value: Any) -> Array:
    """NumPy's files hold strings at a fixed width."""
    array = np.asarray(value)
    if array.dtype.kind == "U":
        array = np.asarray(np.strings.encode(array))
    return array.astype(object) if array.dtype.kind == "S" else array


def _problem(a: Array, b: Array, excess: Array) -> str | None:
    if not excess.any():
        return None
    index = tuple(map(int, np.unravel_index(excess.argmax(), a.shape)))
    form = "{:.7g}" if a.dtype.kind in INEXACT else "{!r}"
    pair = " against ".join(form.format(x.item(index)) for x in (a, b))
    if a.size == 1:
        return pair
    count = f"{np.count_nonzero(excess):,} of {a.size:,} values differ"
    return f"{count}, such as {pair} at {format_dims(index)}"
