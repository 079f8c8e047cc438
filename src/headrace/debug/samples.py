"""Random feeds, for runs whose values do not matter."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.errors import FeedError, format_dims
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, Array, kind_of


def random_feed(tensor: Tensor, shape: Sequence[int]) -> Array:
    """Floats from 0 to 1, bytes up to 255, and otherwise 0 or 1, which are safe as indices."""
    if tensor.dtype == STRING or tensor.type.items:
        raise FeedError(f"'{tensor.name}' is {tensor.type}, which is not drawn. Give it a value.")
    rng = np.random.default_rng(0)
    try:
        if kind_of(tensor.dtype) in "fc":
            return rng.random(shape, np.float32).astype(tensor.dtype)
        return rng.integers(256 if tensor.dtype == np.uint8 else 2, size=shape, dtype=tensor.dtype)
    except ValueError:
        raise FeedError(f"The shape {format_dims(shape)} is too large for an array.") from None
