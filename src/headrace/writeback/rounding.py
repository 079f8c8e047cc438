"""Judges and reports what weights lose in a file that stores them in fewer bits."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from headrace.errors import FormatError
from headrace.formats.patching.values import Kept
from headrace.ir.dtypes import FLOAT64, Array, kind_of
from headrace.writeback.changes import Change
from headrace.writeback.pairing import is_same


def loss_report(weights: Iterable[tuple[Change, Kept]]) -> str | None:
    """A clause on the rounding, if there was any. More than rounding is an error."""
    shares: dict[str, float] = {}
    storages, lost, moved = set(), 0.0, 0.0
    for (name, old, new), (value, storage) in weights:
        if is_same(value := value.astype(new.dtype, copy=False), new):
            continue
        finite = np.isfinite(new)
        beyond = finite != np.isfinite(value) if kind_of(new.dtype) in "fc" else value != new
        if beyond.any():
            raise FormatError(
                f"'{name}' holds {new[beyond].flat[0]!s}, which the {storage} of the source "
                "cannot. Export the graph as ONNX instead."
            )
        if error := _squares(value[finite] - new[finite]):
            shares[name] = (error / _squares(new[finite])) ** 0.5 if new[finite].any() else 1.0
            storages.add(storage)
            lost, moved = lost + error, moved + _squares(np.nan_to_num(new - old))
    if not shares:
        return None
    worst = max(shares, key=shares.__getitem__)
    count = "1 weight is" if len(shares) == 1 else f"{len(shares)} weights are"
    return (
        f"{count} rounded to {', '.join(sorted(storages))}, as in the source. The error is "
        f"{_percent((lost / moved) ** 0.5 if moved else 1)} of the change to them, and at most "
        f"{_percent(shares[worst])} of a weight ('{worst}'), in root mean squares."
    )


def _squares(x: Array) -> float:
    return float(np.square(np.abs(x), dtype=FLOAT64).sum())


def _percent(share: float) -> str:
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"
