"""The kinds of attribute that ops have: how each is written, and what is accepted on reading."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import MAX_RANK, FormatError
from headrace.formats.hr.arrays import ArrayReader, ArrayWriter, read_dtype, write_dtype
from headrace.formats.hr.records import checked, count, member, unexpected
from headrace.ir import sizes
from headrace.ir.dtypes import STRING, DType
from headrace.ir.sizes import Dim, Size
from headrace.ir.types import ListInfo, TensorType
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.state.storage import VariableStorage


class Writing:
    """What the nodes of one file share, gathered while they are written."""

    def __init__(self, named_sizes: Mapping[str, Size]) -> None:
        self.arrays = ArrayWriter()
        self.sizes: dict[Size, object] = {size: name for name, size in named_sizes.items()}
        self.storages: dict[VariableStorage, int] = {}
        self.variables: list[dict[str, Any]] = []
        self.name = ""  # for the arrays of the node at hand


class Reading:
    """The same, for nodes that are read. It adds to `named_sizes`."""

    def __init__(
        self, arrays: ArrayReader, variables: list[Any], named_sizes: dict[str, Size]
    ) -> None:
        self.arrays = arrays
        self.named_sizes = named_sizes
        self.unknowns: dict[int, Size] = {}
        self.storages = [_read_variable(record, arrays) for record in variables]


class Kind(NamedTuple):
    name: str
    write: Callable[[Any, Writing], Any]
    read: Callable[[Any, Reading], Any]
    field: str | None = None  # of the op, where the file calls the attribute otherwise
    omissible: bool = False  # whether None is written by leaving the attribute out


def _simple(name: str, write: Callable[[Any], Any], read: Callable[[Any], Any]) -> Kind:
    return Kind(name, lambda value, _: write(value), lambda value, _: read(value))


def _integer(name: str, low: int, high: int = 1 << 63) -> Kind:
    def read(value: object) -> int:
        if type(value) is not int or not low <= value < high:
            raise unexpected(value, f"an integer in {low}..{high - 1}")
        return value

    return _simple(name, int, read)


def choice(*words: str) -> Kind:
    def read(value: object) -> object:
        if value not in words:
            raise unexpected(value, " or ".join(words))
        return value

    return _simple(" or ".join(f'"{word}"' for word in words), str, read)


def optional(kind: Kind) -> Kind:
    return Kind(
        f"{kind.name} or null",
        lambda value, writing: None if value is None else kind.write(value, writing),
        lambda value, reading: None if value is None else kind.read(value, reading),
    )


def omissible(kind: Kind) -> Kind:
    """For an attribute that an op gained later, and that older files therefore lack."""
    return kind._replace(name=f"{kind.name} or absent", omissible=True)


def list_of(kind: Kind, name: str | None = None) -> Kind:
    return Kind(
        name or f"list of {kind.name}",
        lambda items, writing: [kind.write(item, writing) for item in items],
        lambda items, reading: tuple(kind.read(item, reading) for item in checked(items, list)),
    )


def _read_numeric_dtype(name: object) -> DType:
    if read_dtype(name) == STRING:
        raise unexpected(name, "a dtype of numbers")
    return read_dtype(name)


FLAG = _simple("bool", bool, lambda value: checked(value, bool))
TEXT = _simple("string", str, lambda value: checked(value, str))
INTEGER = _integer("int", -(1 << 63))
COUNT = _integer("int from 0", 0)
POSITIVE = _integer("int from 1", 1)
UNSIGNED = _integer("uint64", 0, 1 << 64)
INTEGERS = list_of(INTEGER)
DTYPE = _simple("dtype", write_dtype, read_dtype)
NUMERIC_DTYPE = _simple("numeric dtype", write_dtype, _read_numeric_dtype)
SHAPE = list_of(optional(COUNT), "shape")


def _write_size(size: Dim, writing: Writing) -> object:
    if not isinstance(size, Size):
        return int(size)
    return writing.sizes.setdefault(size, {"unknown": len(writing.sizes)})


def _read_size(value: object, reading: Reading) -> Dim:
    if isinstance(value, str):
        return reading.named_sizes.setdefault(value, sizes.unknown(value))
    if isinstance(value, dict):
        return reading.unknowns.setdefault(member(value, "unknown", int), sizes.unknown())
    return count(value)


SIZES = optional(list_of(Kind("size", _write_size, _read_size), "sizes"))


def _write_type(type: TensorType, writing: Writing) -> dict[str, Any]:
    record: dict[str, Any] = {"dtype": write_dtype(type.dtype)}
    if type.items is None:
        return {**record, "shape": SIZES.write(type.dims, writing)}
    info = type.items
    element = info.element and [size if isinstance(size, int) else None for size in info.element]
    return {**record, "list": {"shape": element, "growing": info.growing, "uniform": info.uniform}}


def _read_type(record: Any, reading: Reading) -> TensorType:
    dtype = read_dtype(member(record, "dtype", str))
    if "list" not in record:
        return TensorType(dtype, SIZES.read(record.get("shape"), reading))
    info = member(record, "list", dict)
    element = optional(SHAPE).read(info.get("shape"), reading)
    growing, uniform = (member(info, key, bool) for key in ("growing", "uniform"))
    return TensorType(dtype, None, items=ListInfo(None, element, False, growing, uniform))


TYPE = Kind("type", _write_type, _read_type)


def _write_window(sliding: WindowAttributes, writing: Writing) -> dict[str, Any]:
    padding = sliding.padding
    return {
        "strides": INTEGERS.write(sliding.strides, writing),
        "dilations": INTEGERS.write(sliding.dilations, writing),
        "padding": padding if padding == "same" else list_of(INTEGERS).write(padding, writing),
    }


def _read_window(record: Any, reading: Reading) -> WindowAttributes:
    strides, dilations = (
        list_of(POSITIVE).read(member(record, key, list), reading)
        for key in ("strides", "dilations")
    )
    if not 0 < len(strides) == len(dilations) < MAX_RANK:
        raise unexpected(record, "a stride and a dilation for each axis")
    if record.get("padding") == "same":
        return WindowAttributes(strides, dilations, "same")
    padding = list_of(list_of(COUNT)).read(member(record, "padding", list), reading)
    if [len(pair) for pair in padding] != [2] * len(strides):
        raise unexpected(padding, "a pair of widths for each axis")
    return WindowAttributes(strides, dilations, padding)


SLIDING = Kind("sliding", _write_window, _read_window)

ARRAY = Kind(
    "array",
    lambda array, writing: writing.arrays.reference(array, writing.name),
    lambda reference, reading: reading.arrays.read(reference),
)


def _write_storage(storage: VariableStorage, writing: Writing) -> int:
    if storage not in writing.storages:
        writing.storages[storage] = len(writing.variables)
        record = {
            "value": ARRAY.write(storage.value, writing),
            "trainable": bool(storage.trainable),
        }
        optional = {"unset": storage.unset, "settings": storage.settings or None}
        writing.variables.append(record | {key: x for key, x in optional.items() if x is not None})
    return writing.storages[storage]


def _read_variable(record: Any, arrays: ArrayReader) -> VariableStorage:
    array = arrays.read(member(record, "value", dict))
    unset = member(record, "unset", str) if "unset" in record else None
    storage = VariableStorage(array, member(record, "trainable", bool), unset=unset)
    storage.settings = member({"settings": {}, **record}, "settings", dict)
    return storage


def _read_storage(index: object, reading: Reading) -> VariableStorage:
    if count(index) >= len(reading.storages):
        raise FormatError(f"there is no variable number {index}.")
    return reading.storages[count(index)]


VARIABLE = Kind("variable", _write_storage, _read_storage)


def write_data(value: object, writing: Writing) -> object:
    """Plain data, such as a foreign op's attribute, in a form that keeps its Python types."""
    match value:
        case np.ndarray() | np.generic():
            tag = "array" if isinstance(value, np.ndarray) else "scalar"
            return {tag: writing.arrays.reference(np.asarray(value), f"{writing.name}#attribute")}
        case np.dtype():
            return {"dtype": write_dtype(value)}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case bytes():
            return {"bytes": value.hex()}
        case dict() if all(isinstance(key, str) for key in value):
            return {"dict": {key: write_data(item, writing) for key, item in value.items()}}
        case list():
            return {"list": [write_data(item, writing) for item in value]}
        case tuple() if type(value) is tuple:
            return [write_data(item, writing) for item in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise FormatError(f"a file holds only plain data as attributes, not {type(value).__name__}.")


def read_data(value: object, reading: Reading) -> object:
    match value:
        case list():
            return tuple(read_data(item, reading) for item in value)
        case {"array": reference}:
            return reading.arrays.read(reference)
        case {"scalar": reference}:
            return reading.arrays.read(reference)[()]
        case {"dtype": name}:
            return read_dtype(name)
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"dict": dict(items)}:
            return {key: read_data(item, reading) for key, item in items.items()}
        case {"list": list(items)}:
            return [read_data(item, reading) for item in items]
        case dict():
            raise unexpected(value, "plain data")
    return value


def _read_keywords(record: object, reading: Reading) -> dict[str, object]:
    return {key: read_data(value, reading) for key, value in checked(record, dict).items()}


def _write_keywords(values: Mapping[str, object], writing: Writing) -> dict[str, object]:
    return {key: write_data(value, writing) for key, value in values.items()}


KEYWORDS = Kind("keywords", _write_keywords, _read_keywords)
