"""A run's results, in a few lines or in a file."""

from __future__ import annotations

import datetime
import decimal
import io
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headrace.analysis.constants import quantization_of
from headrace.errors import FormatError, UnsupportedError
from headrace.functional.builder import Builder
from headrace.ir.dtypes import STRING, Array, kind_of
from headrace.ir.names import quoted
from headrace.ir.types import format_dims
from headrace.ops.quantization import Dequantize
from headrace.runtime.listeners import describe

_TOP_CLASSES = 5
_MOST_ROWS = 10
_MOST_VALUES = 16  # a result of up to so many is printed whole


def read_labels(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").rstrip().splitlines()]
    except OSError as error:
        raise FormatError(f"Cannot read '{path}': {error.strerror}.") from None
    except UnicodeDecodeError:
        raise FormatError(f"'{path}' is not UTF-8 text.") from None


def as_reals(graph: Builder, values: Mapping[str, Any]) -> dict[str, Any]:
    """The results, with the real numbers that the quantised ones stand for in their place."""
    shown = {}
    for name, value in values.items():
        x = graph.outputs.get(name, graph.ir.lookup(name))
        if x is not None and (stated := quantization_of(x)):
            name, value = f"{name} (from {x.dtype})", Dequantize().evaluate(value, *stated)
        shown[name] = value
    return shown


def brief(values: Mapping[str, Any], labels: Sequence[str], *, required: bool) -> list[str]:
    """A line for each result, and under scores their top classes. `required` labels must fit."""
    lines, widths = [], set()
    for name, value in values.items():
        rows = _score_rows(value)
        widths.add(rows.shape[1])
        named = labels if labels and rows.shape[1] == len(labels) else None
        lines.append(f"{name}: {_described(value, 4 if named else _MOST_VALUES)}")
        if len(rows) == 1 and (named or rows.size > _MOST_VALUES):
            best = np.argsort(-rows[0], kind="stable")[:_TOP_CLASSES]
            lines += [f"  {_class_line(rows[0], index, named)}" for index in best]
        elif named:
            for i, row in enumerate(rows[:_MOST_ROWS]):
                lines.append(f"  row {i}: {_class_line(row, row.argmax(), named)}")
    if required and len(labels) not in widths - {0}:
        counts = " or ".join(map(str, sorted(widths - {0}))) or "no"
        raise FormatError(f"There are {len(labels)} labels, but the results have {counts} scores.")
    return lines


def _described(value: Any, most: int) -> str:
    """Text is shown as text, and of much text the start."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "OMm":
        return describe(value, whole_up_to=most)
    items = (_as_text(x) for x in value.ravel()[:most])
    shown = (repr(x) if isinstance(x, str) else str(x) for x in items)
    is_text = all(isinstance(x, str | bytes | None) for x in value.ravel()[:most])
    type = "string" if is_text else value.dtype.name
    return f"{type}{format_dims(value.shape)} [{' '.join(shown)}{' ...' * (value.size > most)}]"


def _as_text(item: Any) -> Any:
    return item.decode(errors="backslashreplace") if isinstance(item, bytes) else item


def _score_rows(value: Any) -> Array:
    """A vector of scores, or a batch of them, as a matrix. For anything else it is empty."""
    is_scores = isinstance(value, np.ndarray) and kind_of(value.dtype) == "f" and value.ndim
    if is_scores and (value.ndim == 2 or value.size == value.shape[-1] > 0):
        return np.asarray(value if value.ndim == 2 else value.reshape(1, -1), np.float64)
    return np.empty((0, 0))


def _class_line(scores: Array, index: np.intp, labels: Sequence[str] | None) -> str:
    label = f" {labels[int(index)]}" if labels else ""
    return f"{scores[index]:10.4g}  [{index}]{label}"


def require_savable(path: Path, names: Sequence[str]) -> None:
    """What can be told before the run."""
    if path.suffix.lower() not in _ENCODERS:
        raise FormatError(f"Cannot save as '{path}': its name must end in .npz, .npy or .json.")
    if path.suffix.lower() == ".npy" and len(set(names)) != 1:
        raise FormatError(
            f"A .npy file holds one array, but the results are {quoted(names)}. "
            "Save as .npz, or choose one with --fetch."
        )


def save(path: Path, values: Mapping[str, Any]) -> None:
    encoded = _ENCODERS[path.suffix.lower()](values)
    try:
        path.write_bytes(encoded)
    except OSError as error:
        raise FormatError(f"Cannot write '{path}': {error.strerror}.") from None


def _as_npy(values: Mapping[str, Any]) -> bytes:
    ((name, value),) = values.items()
    if not isinstance(value, np.ndarray):
        raise UnsupportedError(f"'{name}' is {describe(value)}, and no array. Save it as .json.")
    # NumPy's format has neither objects, short of pickling them, nor bfloat16.
    dtype = np.float32 if value.dtype.kind == "V" else value.dtype
    if value.dtype == STRING:
        if not all(isinstance(x, str | bytes) for x in value.flat):
            raise UnsupportedError(f"NumPy's format cannot hold all of '{name}'. Save as .parquet.")
        dtype = np.dtype("U" if any(isinstance(x, str) for x in value.flat) else "S")
    file = io.BytesIO()
    np.save(file, value.astype(dtype, copy=False), allow_pickle=False)
    return file.getvalue()


def _as_npz(values: Mapping[str, Any]) -> bytes:
    """Not np.savez, which takes some names for its own arguments."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in values.items():
            archive.writestr(f"{name}.npy", _as_npy({name: value}))
    return file.getvalue()


def _as_json(values: Mapping[str, Any]) -> bytes:
    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return (value.astype(str) if value.dtype.kind in "Mm" else value).tolist()
        if isinstance(value, bytes | decimal.Decimal | datetime.time):
            return str(_as_text(value))
        raise UnsupportedError(f"JSON has no {type(value).__name__} values. Save them as .npz.")

    return json.dumps(values, default=plain).encode() + b"\n"


_ENCODERS: dict[str, Callable[[Mapping[str, Any]], bytes]] = {
    ".npy": _as_npy,
    ".npz": _as_npz,
    ".json": _as_json,
}
