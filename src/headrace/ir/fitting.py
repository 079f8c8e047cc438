"""The checks of a feed against its declared type, and the words of their errors.

A compiled package holds a copy of this file, so it needs only NumPy, `errors` and `dtypes`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from headrace.errors import FeedError, format_dims
from headrace.ir.dtypes import Array, DType, convert, kind_of, name_of


class Declared(Protocol):
    """What is fed: a tensor of a graph, or an input of a package."""

    @property
    def name(self) -> str: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int | None, ...] | None: ...

    @property
    def type(self) -> object: ...


def converted(x: Declared, value: object) -> Array:
    """`value` in the declared dtype. It is copied only if it has another."""
    try:
        return convert(_unmasked(value, x.dtype), x.dtype, whole_floats=True)
    except ValueError as error:
        raise wrong_values(x, value, error) from None


def _unmasked(value: Any, dtype: DType) -> object:
    """NumPy would drop the mask of a masked array, and feed what lies under it."""
    if not (isinstance(value, np.ndarray) and hasattr(value, "filled")):
        return value
    if not (mask := np.ma.getmaskarray(value)).any():
        return value
    if kind_of(dtype) not in "fc":
        raise ValueError("a cell is masked, and only a float can be fed as NaN. Use its .filled")
    return np.where(mask, np.nan, np.asarray(value))


def as_keras_takes(x: Declared, array: Any) -> Any:
    """An input of a layer model may have a last axis of size 1 too many or too few."""
    if expected := x.shape:
        if array.ndim == len(expected) + 1 and array.shape[-1] == 1:
            changed = array[..., 0]
        elif array.ndim == len(expected) - 1 > 0 and expected[-1] == 1:
            changed = array[..., None]
        else:
            return array
        if all(size in (None, n) for size, n in zip(expected, changed.shape, strict=True)):
            return changed
    return array


def require_shape(x: Declared, shape: Sequence[int | None]) -> None:
    expected = x.shape
    if expected is None or expected == shape:
        return
    pairs = zip(expected, shape, strict=False)
    if len(expected) != len(shape) or any(
        None not in pair and pair[0] != pair[1] for pair in pairs
    ):
        is_one_row = len(expected) == len(shape) + 1 and all(
            None in pair or pair[0] == pair[1] for pair in zip(expected[1:], shape, strict=True)
        )
        raise wrong_shape(x, shape, " Add a batch axis, as in x[None]." if is_one_row else "")


def wrong_values(x: Declared, value: object, problem: ValueError) -> FeedError:
    came = name_of(value.dtype) if isinstance(value, np.ndarray) else type(value).__name__
    return FeedError(f"The feed for '{x.name}' must be {x.type}, but got {came}: {problem}.")


def wrong_shape(x: Declared, shape: Iterable[object], hint: str = "") -> FeedError:
    return FeedError(
        f"The feed for '{x.name}' must be {x.type}, but has the shape {format_dims(shape)}.{hint}"
    )


def sizes_differ(size: object, first: Declared, a: object, other: Declared, b: object) -> FeedError:
    return FeedError(
        f"The size '{size}' is {a} in the feed for '{first.name}', "
        f"but {b} in that for '{other.name}'."
    )


def not_a_dict(feeds: object, inputs: Iterable[str]) -> FeedError:
    example = ", ".join(f"'{name}': ..." for name in inputs)
    return FeedError(f"Feeds are a dict, such as {{{example}}}, not {type(feeds).__name__}.")


def fed_twice(x: Declared) -> FeedError:
    return FeedError(f"'{x.name}' is fed twice.")


def not_given(missing: Iterable[tuple[Declared, str]]) -> FeedError:
    """Takes each input with the name of a fetch that needs it."""
    listed = "; ".join(f"'{x.name}' ({x.type}), for '{fetch}'" for x, fetch in missing)
    return FeedError(f"The run needs feeds that were not given: {listed}.")
