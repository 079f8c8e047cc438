"""From whatever is given as `data` to a source."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace.data.arrays import Arrays
from headrace.data.folders import images
from headrace.data.source import Source
from headrace.data.splitting import Share
from headrace.data.streams import Stream
from headrace.errors import DataError


def as_source(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, Mapping):
        return Arrays(data)
    if isinstance(data, str | os.PathLike):
        return images(data)
    if isinstance(data, Iterable) and not isinstance(data, np.ndarray | bytes):
        return Stream(data)
    raise DataError(
        "Data is a dict of arrays such as {'x': x, 'label': y}, an iterable of such dicts, "
        f"or a path, not a {type(data).__name__}."
    )


def split(data: Any, fraction: float, *, seed: int = 0) -> tuple[Source, Source]:
    """The rows to train on, and the `fraction` of them that is held out. Nothing is copied.

    The same seed picks the same rows of the same data, whatever its format.
    """
    source = as_source(data)
    return source.share(Share(fraction, seed, False)), source.share(Share(fraction, seed, True))
