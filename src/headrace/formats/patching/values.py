"""What a format's writer is given, and what it answers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.ir.dtypes import Array, DType, name_of


class Kept(NamedTuple):
    """What is left of a value in a file: the numbers that a reader will find, and their storage."""

    value: Array
    storage: str


Changes: TypeAlias = Mapping[Any, Array]  # by the keys of the reader's places
Written: TypeAlias = dict[Any, Kept]


def kept_as(value: Array, dtype: DType) -> Kept:
    """The value in a dtype. The caller of the writer judges what that has lost."""
    with np.errstate(all="ignore"):
        return Kept(value.astype(dtype, order="C", copy=False), name_of(dtype))
